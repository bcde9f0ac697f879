"""Shift, base-to-new, uneven and noisy shots, and choosing on validation, from end to end."""

import shutil
from pathlib import Path
from statistics import fmean, harmonic_mean

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import Trainer
from PIL import Image

from lira_pl import FewShotDataModule, FewShotModule, create_adapter
from lira_pl.adapters.zero_shot import ZeroShot
from lira_pl.callbacks.result_files import ResultFiles
from lira_pl.datamodules.support import noisy_order, uneven_shots
from lira_pl.errors import LiraError
from lira_pl.report import drawing
from tests.helpers import REPOSITORY, World, rows, wandb_runs, write_bank

RESULTS = "runs/eval/results.csv"


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr(drawing, "draw", lambda chart: drawing.Drawn(b"pdf", b"png"))


@pytest.fixture
def lira(lira):
    """Every argument may hold several words."""
    return lambda *words, **options: lira(" ".join(words), **options)


def trainer(*callbacks):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    return Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)


def shifted_bank(path, order=(3, 0, 2), stranger=False):
    """Noisier images of some of the toy bank's classes, in another order and spelling."""
    world = World(noise=2.0)
    world.draw(500)
    features, labels = world.draw(20)
    places = np.array([order.index(c) if c in order else len(order) for c in labels.tolist()])
    kept = places < len(order) + stranger
    names = [f"Kind 0 {c}" for c in order] + ["stranger"] * stranger
    np.savez(
        path,
        class_names=names,
        text_features=world.text[: len(names)],
        train_features=features[kept] + 1,
        train_labels=places[kept],
        test_features=features[kept],
        test_labels=places[kept],
    )
    known = places < len(order)
    return features[known], labels[known]


def table(title):
    (path,) = Path("runs/eval/tables").glob(f"{title}.csv")
    return rows(path)


def test_a_shift_is_scored_by_name_among_its_own_classes_after_one_fit(lira, bank, monkeypatch):
    features, labels = shifted_bank("far.npz", stranger=True)
    fits, fit = [], ZeroShot.fit
    monkeypatch.setattr(ZeroShot, "fit", lambda *given: fits.append(fit(*given)))
    command = "eval --data toy.npz --methods zero-shot --shots 2 --seeds 1 --save-probabilities"
    assert "stranger" in lira(command, "--test-data far.npz toy.npz")
    own, far = rows(RESULTS)
    assert len(fits) == 1
    assert [(r["dataset"], r["test_dataset"]) for r in (own, far)] == [
        ("toy", "toy"),
        ("toy", "far"),
    ]
    unit = torch.nn.functional.normalize
    logits = 100 * unit(features) @ unit(World().text).T
    logits[:, 1] = -torch.inf
    assert float(far["nll"]) == pytest.approx(
        float(torch.nn.functional.cross_entropy(logits, labels)), 1e-3
    )
    assert far["n_test"] == "60"
    assert {row["test_dataset"] for row in rows("runs/eval/predictions.csv")} == {"toy", "far"}
    lira(command, "--out plain")
    assert rows("plain/results.csv")[0]["config_hash"] == own["config_hash"]
    lira("eval --config runs/eval/run.yaml --out again")
    assert [row["config_hash"] for row in rows("again/results.csv")] == [
        row["config_hash"] for row in (own, far)
    ]


def test_the_mean_under_shift_leaves_the_source_out(lira, bank):
    shifted_bank("far.npz")
    shifted_bank("near.npz", (0, 1, 2, 3))
    lira(
        "train --data toy.npz --test-data far.npz near.npz --shots 2 --seeds 1 --out runs/eval",
        "--methods tip lira-f:epochs=2",
    )
    tip = {r["test_dataset"]: float(r["accuracy"]) for r in rows(RESULTS) if r["method"] == "tip"}
    line = table("by-dataset-under-shift-accuracy")[0]
    assert list(line) == ["Method", "toy to far", "toy to near", "Mean"]
    assert float(line["Mean"]) == pytest.approx(fmean([tip["far"], tip["near"]]), abs=0.01)
    assert float(table("overall")[0]["Accuracy (%)"]) == pytest.approx(tip["toy"], abs=0.01)
    np.savez("far.npz", **dict(np.load("far.npz")), split="abroad")
    printed = lira("eval --data toy.npz --test-data far.npz --shots 2 --seeds 1 --methods tip")
    assert "split abroad" in printed
    assert "The split is abroad" in Path("runs/eval/tables.md").read_text()


def test_a_folder_is_tested_whole_but_for_the_training_images(lira, shapes, vit):
    for name in ("red", "blue"):
        (folder := Path("other/shapes", name)).mkdir(parents=True)
        for index in range(3):
            noise = np.random.default_rng([index, len(name)]).integers(
                0, 255, (44, 60, 3), np.uint8
            )
            Image.fromarray(noise).save(folder / f"{index}.png")
    shutil.copy(shapes / "train/red/red0.png", "other/shapes/red/copy.png")
    command = f"eval --data shapes --backbone {vit} --methods lira --shots 1 --seeds 1 --test-data"
    assert "copy.png" in lira(command, "other/shapes")
    assert [(row["test_dataset"], row["n_test"]) for row in rows(RESULTS)][1] == ("shapes (2)", "6")
    assert "prove nothing" in lira(command, "shapes/train", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--test-data other.npz", "fewer than two classes"),
        ("--test-data narrow.npz", "other features"),
        ("--test-data far.npz --base-to-new", "separate protocols"),
        ("--test-data far.npz --unlabelled test", "separate protocols"),
        ("--imbalance 0.1", "imbalance"),
        ("--label-noise 10", "label"),
        ("--objective acuracy", "acuracy"),
    ],
)
def test_mistakes_are_refused_before_any_episode(lira, bank, flags, message):
    write_bank("other.npz", seed=1)
    shifted_bank("far.npz")
    arrays = dict(np.load("far.npz"))
    np.savez("narrow.npz", **{k: v[:, :8] if v.ndim == 2 else v for k, v in arrays.items()})
    assert message in lira("eval --data toy.npz", flags, status=1)
    assert not Path("runs/eval/episodes").exists()


def test_base_to_new_halves_the_classes_and_says_when_zero_shot_stands_in(lira):
    write_bank("five.npz", classes=5)
    lira(
        "eval --data five.npz --base-to-new --methods zero-shot tip gda lira-plus --shots 4 --seeds 1"
    )
    found = {(row["method"], row["classes"]): row for row in rows(RESULTS)}
    base, new = found["tip", "base"], found["tip", "new"]
    assert (base["n_support"], base["n_test"], new["n_test"]) == ("12", "75", "50")
    assert new["nll"] == found["zero-shot", "new"]["nll"] != found["gda", "new"]["nll"]
    lines = table("base-to-new-on-five")
    assert [line["Method"] for line in lines] == ["zero-shot", "tip ‡", "gda", "lira-plus"]
    expected = harmonic_mean([float(base["accuracy"]), float(new["accuracy"])])
    assert float(lines[1]["Harmonic mean"]) == pytest.approx(expected, abs=0.01)
    assert r"\ddag" in Path("runs/eval/tables.tex").read_text()
    write_bank("three.npz", classes=3)
    assert "each half" in lira("eval --data three.npz --base-to-new", status=1)


def test_gda_scores_new_classes_by_its_authors_formula():
    world = World(classes=6)
    task, queries = World(classes=3).task(16, views=10), world.draw(2)[0]
    (gda := create_adapter("gda", alpha=0.5, exponent=0)).fit(task)
    x, text, q = (
        torch.nn.functional.normalize(one).double().numpy()
        for one in (task.support["original"].flatten(0, 1), world.text[3:], queries)
    )
    nearest = [x[np.argsort(-x @ t)[:64]] for t in text]
    means = np.array([(own.sum(0) + 16 * t) / 80 for own, t in zip(nearest, text, strict=True)])
    scatters = [(own - t).T @ (own - t) for own, t in zip(nearest, text, strict=True)]
    precision = np.mean([48 * np.linalg.inv(s + s.trace() / 63 * np.eye(48)) for s in scatters], 0)
    gaussian = q @ precision @ means.T - np.diag(means @ precision @ means.T) / 2
    expected = torch.tensor(100 * q @ text.T + 0.5 * gaussian).log_softmax(1)
    logits = gda.for_new_classes(task, world.text[3:, None])({"original": queries})
    torch.testing.assert_close(logits.log_softmax(1).double(), expected, atol=1e-3, rtol=1e-4)


def test_the_lightning_classes_give_the_commands_rows(lira, bank):
    shifted_bank("far.npz")
    for flags, keywords, key in [
        (
            "--test-data far.npz --label-noise 0.5",
            {"test_data": ["far.npz"], "label_noise": 0.5},
            "far/nll",
        ),
        ("--base-to-new --imbalance 4", {"base_to_new": True, "imbalance": 4}, "new/nll"),
    ]:
        lira("eval --data toy.npz --methods gda --shots 4 --seeds 1", flags)
        module, data = FewShotModule("gda"), FewShotDataModule("toy.npz", **keywords)
        logged, *_ = trainer(ResultFiles("own")).test(module, datamodule=data, verbose=False)
        assert logged[key] == module.results[key] == float(rows(RESULTS)[-1]["nll"])
        assert len(trainer().predict(module, datamodule=data)) == 2
    assert "harmonic_mean" in logged
    ours, theirs = (
        [(row["config_hash"], row["nll"]) for row in rows(path)]
        for path in (RESULTS, "own/results.csv")
    )
    assert ours == theirs
    with pytest.raises(LiraError, match="list"):
        FewShotDataModule("toy.npz", test_data=data.source)


def test_uneven_shots_are_nested_and_drawn_afresh_for_each_seed(bank):
    assert sorted(uneven_shots(5, 16, 16, seed=1)) == [1, 2, 4, 8, 16]
    sampler = FewShotDataModule("toy.npz", shots=8, imbalance=8).sampler
    counts = {tuple(sampler.task(8, seed).counts.tolist()) for seed in range(6)}
    assert len(counts) > 2
    assert {tuple(sorted(one)) for one in counts} == {(1, 2, 4, 8)}
    assert set(sampler.support_rows(4, 1)) < set(sampler.support_rows(8, 1))


@pytest.mark.parametrize("shots", [1, 4, 16])
def test_label_noise_has_the_share_asked_for_and_empties_no_class(shots):
    labels = np.arange(10).repeat(shots)
    drawn = np.array([labels[noisy_order(labels, 0.1, seed)] for seed in range(400)])
    assert (drawn != labels).mean() == pytest.approx(0.1, abs=0.015)
    assert (np.sort(drawn) == labels).all()


def test_an_images_place_does_not_tell_its_true_class(bank):
    clean, noisy = (FewShotDataModule("toy.npz", label_noise=x).task() for x in (0, 0.5))
    assert noisy.labels.equal(clean.labels)
    moved = (noisy.support["original"] != clean.support["original"]).flatten(1).any(1)
    assert moved.sum() == 8


def test_a_target_is_not_tested_on_the_images_that_tune_a_method(bank):
    arrays = dict(np.load("toy.npz"))
    both = {
        f"test_{part}": np.concatenate([arrays[f"val_{part}"], arrays[f"test_{part}"]])
        for part in ("features", "labels")
    }
    np.savez("both.npz", **arrays | both | {"val_features": arrays["val_features"] + 1})
    data = FewShotDataModule("toy.npz", test_data=["both.npz"])
    assert data.sampler.query_sets["test"][1].rows.tolist() == [*range(100, 200)]


def test_zero_shot_is_calibrated_on_new_classes_unless_it_stands_in(lira, bank):
    lira(
        "eval --data toy.npz --base-to-new --methods zero-shot tip --shots 4 --seeds 1",
        "--calibrators none temperature --max-test 80",
    )
    new = [row["nll"] for row in rows(RESULTS) if row["classes"] == "new"]
    assert new[1] != new[0] == new[2] == new[3]
    assert table("base-to-new-on-toy-*test80*")


def test_any_measured_column_can_be_the_objective(lira, bank):
    command = "eval --data toy.npz --methods tip tip:alpha=3 --shots 2 --seeds 1 --objective ece15"
    assert "ece15" in lira(command, status=1)
    lira(command, "--bins 15")
    assert "Validation ECE (%), 15 bins" in table("toy-chosen-on-validation")[0]
    lira(command, "--bins 15 20 --imbalance 2")
    assert all(table("toy-chosen-on-validation")[0].values())  # No column of the other run.


def test_no_table_ranks_two_settings_together(lira, bank):
    for flags in ("", "--imbalance 4", "--label-noise 0.25"):
        lira("eval --data toy.npz --methods tip lira --shots 4 --seeds 1", flags)
    results = rows(RESULTS)
    assert len({row["nll"] for row in results}) == 6
    for at, title in enumerate(["overall", "overall-imbalance-4", "overall-label-noise-0-25"]):
        shown = [float(line["NLL"]) for line in table(title)]
        assert shown == pytest.approx([float(r["nll"]) for r in results[2 * at :][:2]], abs=1e-3)


def test_a_sweep_is_chosen_on_validation_whatever_the_test_labels(lira, bank):
    Path("sweep.yaml").write_text(
        "methods: [zero-shot, {name: tip, sweep: {alpha: [0.01, 1, 30]}}]"
    )
    arrays, chosen = dict(np.load("toy.npz")), []
    for labels in (arrays["test_labels"], (arrays["test_labels"] + 1) % 4):
        np.savez("toy.npz", **arrays | {"test_labels": labels})
        shutil.rmtree("runs", ignore_errors=True)
        lira("eval --config sweep.yaml --data toy.npz --shots 4 --seeds 1 --objective nll")
        best = min(rows(RESULTS)[1:], key=lambda row: float(row["val_nll"]))
        (line,) = table("toy-chosen-on-validation")
        assert line["Chosen"] == f"tip {best['variant']}"
        assert float(line["NLL"]) == pytest.approx(float(best["nll"]), abs=1e-3)
        chosen.append(line["Chosen"])
    assert chosen[0] == chosen[1]
    points = rows("runs/eval/figures/toy-tip-alpha.csv")
    assert [float(point["alpha"]) for point in points] == [0.01, 1, 30] * 2
    lira("report runs/eval --objective nll --out merged")
    assert rows("merged/tables/toy-chosen-on-validation.csv") == [line]
    lira("report merged --objective nll --out twice")
    assert rows("twice/results.csv") == rows(RESULTS)


def test_episodes_that_were_finished_alone_are_validated_when_they_join_a_sweep(lira, bank):
    command = "eval --data toy.npz --shots 4 --seeds 1 --methods tip"
    lira(command)
    (alone,) = rows(RESULTS)
    assert "val_accuracy" not in alone
    lira(command, "tip:alpha=3")
    assert rows(RESULTS)[0]["config_hash"] == alone["config_hash"]
    assert table("toy-chosen-on-validation")[0]["Out of"] == "2"


def test_the_protocols_reach_wandb(lira, bank):
    shifted_bank("far.npz")
    command = "eval --data toy.npz --shots 2 --seeds 1 --wandb offline --methods tip tip:alpha=3"
    lira(command, "--test-data far.npz --out shift")
    lira(command, "--base-to-new --out halves")
    runs = {run["name"]: run for run in wandb_runs("shift")}
    assert "toy/unknown/under shift/far/tip" in runs
    logged = runs["comparison/toy"]["history"][0]
    results = rows("shift/results.csv")
    for key, column, name in [
        ("mean_val_accuracy", "val_accuracy", "toy"),
        ("mean_accuracy", "accuracy", "toy"),
        ("shift_mean_accuracy", "accuracy", "far"),
    ]:
        own = [float(row[column]) for row in results if row["test_dataset"] == name]
        assert logged[key] == pytest.approx(fmean(own))
    assert any("chosen_on_validation" in key for key in logged)
    (comparison,) = [run for run in wandb_runs("halves") if run["name"] == "comparison/toy"]
    assert 0 < comparison["history"][0]["mean_harmonic_mean"] <= 100


def test_the_stored_folder_of_format_3_opens_whole(lira):
    stored = REPOSITORY / "tests/stored/v3/results"
    lira(f"report {stored} --out runs/eval")
    for name in ("results.csv", "per_class.csv"):
        for now, then in zip(rows(f"runs/eval/{name}"), rows(stored / name), strict=True):
            assert then.items() <= now.items()
    assert len(table("base-to-new-on-toy-imbalance-2")) == 2
    assert table("toy-imbalance-2-new-classes-chosen-on-validation")


def test_a_column_of_notes_is_not_taken_for_a_metric(lira, bank):
    lira(command := "eval --data toy.npz --shots 1 --seeds 1 --methods zero-shot")
    header, line = Path(RESULTS).read_text().splitlines()
    Path(RESULTS).write_text(f"{header},notes\n{line},keep this\n")
    assert "notes" in lira(command, status=1)


def test_a_dataframe_can_be_shifted_to(shapes, vit):
    def frame(split):
        paths = sorted(shapes.glob(f"{split}/*/*.png"))
        return pd.DataFrame(
            {"path": map(str, paths), "label": [path.parent.name for path in paths]}
        )

    data = FewShotDataModule(frame("train"), test_data=[frame("test")], backbone=vit, shots=1)
    assert len(data.test_dataloader()[1].labels) == 9
