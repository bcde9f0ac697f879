import sys
from pathlib import Path

import pytest
from PIL import Image

from benchmarks import (
    counts,
    fixed_camera,
    labelling,
    labelling_classifier,
    labelling_speed,
    labelling_weights,
    next_month,
)
from tests.helpers import rows, write_bank


@pytest.fixture
def main(monkeypatch, capsys):
    def main(module, arguments):
        monkeypatch.setattr(sys, "argv", ["benchmark", *arguments.split()])
        module.main()
        return capsys.readouterr().out

    write_bank("one.npz", test=10)
    write_bank("two.npz", test=10, seed=1)
    return main


def test_every_case_ends_at_a_sorted_pile(main):
    main(labelling, "one.npz two.npz --seeds 1 --out runs.csv")
    runs = rows("runs.csv")
    assert {run["case"] for run in runs} == set(labelling.CASES)
    assert all(float(run["accuracy"]) > 0.9 for run in runs if run["reached"] == "1.0")
    assert all(run["reached"] == "1.0" for run in runs if run["case"] == "even")


def test_the_saved_classifier_agrees_with_the_labeller(main):
    write_bank("large.npz", test=40)
    _, same_class, *_ = main(labelling_classifier, "large.npz --seeds 1").split("\n")[-2].split()
    assert float(same_class) >= 99


@pytest.mark.parametrize(("sample", "when"), [(1, "stop"), (0.6, "classified")])
def test_the_intervals_of_the_counts_hold(main, sample, when):
    write_bank("large.npz", test=40)
    printed = main(counts, f"large.npz --seeds 1 --cases even --sample {sample}")
    held = next(line for line in printed.split("\n") if line.startswith(when)).split()[2:6]
    assert min(map(float, held)) > 0.9


def test_next_month_is_measured_on_parts_and_on_pairs(main):
    printed = main(next_month, "one.npz two.npz --seeds 1 --cases adapted foreign rare chain")
    assert printed.count("chain") == 2
    assert "unseen after" in main(next_month, "one.npz one.npz --seeds 1 --pair")


def test_the_fixed_camera_writes_its_share_of_animals(main):
    Image.effect_noise((64, 48), 40).save("scene.png")
    main(fixed_camera, "scene.png frames --frames 10")
    assert [len(list(Path("frames", name).iterdir())) for name in ("animal", "empty")] == [2, 8]


def test_the_weights_and_the_speed_are_printed(main):
    assert "'margin': " in main(labelling_weights, "one.npz two.npz --seeds 1")
    assert "A round with 20 labels" in main(labelling_speed, "100 --labels 20")
