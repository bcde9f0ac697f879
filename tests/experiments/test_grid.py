"""`lira eval` and `lira train`: which episodes run, and what happens when they are stopped."""

import shutil
import signal
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import yaml

from lira_pl.adapters.zero_shot import ZeroShot
from tests.helpers import picture, rows, run, write_bank

pytestmark = pytest.mark.usefixtures("no_report")
RESULTS = "runs/eval/results.csv"


def test_a_rerun_skips_and_a_change_neither_reuses_nor_destroys(lira, bank):
    command = "eval --shots 2 --seeds 1 --data toy.npz --methods"
    lira(command, "lira")
    first = rows(RESULTS)
    lira(command, "lira")
    assert rows(RESULTS) == first  # The times too.
    lira(command, "lira:kappa0=1")
    write_bank(bank, train=9)
    shutil.rmtree("runs/eval/episodes")
    lira(command, "lira")
    results = rows(RESULTS)
    assert results[:1] == first
    assert [row["variant"] for row in results] == ["", "kappa0=1", ""]
    assert len({row["config_hash"] for row in results}) == len(rows("runs/eval/summary.csv")) == 3


def test_an_edited_image_is_a_new_setting(lira, shapes, vit):
    for index in (30, 31):
        picture("red", index).save(shapes / "train/red/red0.png")
        lira("eval --shots 4 --seeds 1 --methods lira --data", shapes, "--backbone", vit)
    assert len(rows(RESULTS)) == 2


def test_images_and_their_bank_give_the_same_results(lira, shapes, vit):
    lira("embed --views 2 --out shapes.npz --data shapes --backbone", vit)
    lira("eval --shots 1 4 --seeds 2 --views 2 --out images --data shapes --backbone", vit)
    lira("eval --shots 1 4 --seeds 2 --out bank --data shapes.npz")
    assert [row["nll"] for row in rows("bank/results.csv")] == [
        row["nll"] for row in rows("images/results.csv")
    ]
    assert "it has 2" in lira("eval --protocol clap --data shapes.npz", status=1)
    assert "not of RN50" in lira("eval --backbone RN50 --data shapes.npz", status=1)


def test_only_the_images_that_episodes_need_are_encoded(lira, shapes, vit):
    lira("eval --shots 1 2 --seeds 1 --cache cache --data shapes --backbone", vit)
    assert (
        sum(len(np.load(shard)["keys"]) for shard in Path("cache/images").rglob("*.npz")) == 6 + 9
    )


def test_a_second_run_loads_no_model_and_decodes_no_image(lira, shapes, vit):
    lira("eval --shots 1 --seeds 1 --data shapes --backbone", vit)
    script = (
        "import sys, PIL.Image; PIL.Image.open = None; from lira_pl.cli import main; "
        "assert main(sys.argv[1:]) == 0; assert 'open_clip' not in sys.modules"
    )
    options = ["--shots", "1", "--seeds", "1", "--out", "again", "--wandb", "disabled"]
    run(sys.executable, "-c", script, "eval", "--data", shapes, "--backbone", vit, *options)
    assert Path("again/report.html").exists()


def test_unreadable_images_are_all_listed_or_skipped(lira, shapes, vit):
    for name in ("train/red/red0.png", "test/red/red4.png", "test/blue/blue4.png"):
        (shapes / name).write_bytes(name.encode())
    command = "eval --shots 4 --seeds 1 --methods lira --cache cache --data shapes --backbone"
    printed = lira(command, vit, status=1)
    assert all(
        name in printed for name in ("red0.png", "red4.png", "blue4.png", "--skip-unreadable")
    )
    assert list(Path("cache/images").rglob("*.npz"))
    printed = lira(command, vit, "--skip-unreadable")
    assert "Skipped 3" in printed
    assert "red (3)" in printed
    assert [(row["n_support"], row["n_test"]) for row in rows(RESULTS)] == [("11", "7")]


def test_tuning_reads_the_validation_split_and_never_a_test_label(lira, bank):
    command = "eval --tuning validation --methods lira tip --shots 4 --seeds 1 --save-predictions --data toy.npz --out"
    lira(command, "before")
    assert [row["tuning"] for row in rows("before/results.csv")] == ["none", "validation"]
    write_bank(bank, test_labels=np.zeros(100, int))
    lira(command, "after")
    assert [r["confidence"] for r in rows("after/predictions.csv")] == [
        r["confidence"] for r in rows("before/predictions.csv")
    ]
    write_bank(bank, val_features=None)
    assert "has none" in lira(command, "without", status=1)


def test_force_runs_finished_episodes_again(lira, bank, monkeypatch):
    command = "eval --data toy.npz --methods zero-shot --shots 1 --seeds 1"
    lira(command, "--save-predictions")
    logits = ZeroShot.logits
    monkeypatch.setattr(ZeroShot, "logits", lambda self, queries: -logits(self, queries))
    lira(command)
    [before] = rows(RESULTS)
    lira(command, "--force")
    [after] = rows(RESULTS)
    assert float(after["accuracy"]) < float(before["accuracy"])
    assert not list(Path().rglob("*.predictions.csv"))
    assert not yaml.safe_load(Path("runs/eval/run.yaml").read_text())["force"]


def test_train_does_not_take_over_what_eval_fitted(lira, bank):
    for command in ("eval", "train"):
        lira(f"{command} --data toy.npz --methods lira-f:epochs=3 --shots 2 --seeds 1 --out both")
    assert len(list(Path("both").rglob("last.ckpt"))) == 1


def test_logits_of_the_wrong_shape_are_refused(lira, bank, monkeypatch):
    monkeypatch.setattr(ZeroShot, "logits", lambda self, queries: queries["original"])
    assert "of shape [100, 48]" in lira("eval --data toy.npz --methods zero-shot", status=1)


def test_sigterm_during_an_episode_is_not_a_success(lira, bank, monkeypatch):
    monkeypatch.setattr(ZeroShot, "logits", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert "Terminated" in lira("eval --data toy.npz --methods zero-shot", status=143)


def test_finished_episodes_do_not_pile_up_in_memory(lira, bank, monkeypatch):
    adapters, alive, fit = weakref.WeakSet(), [], ZeroShot.fit

    def counted(self, task):
        alive.append(len(adapters))
        adapters.add(self)
        fit(self, task)

    monkeypatch.setattr(ZeroShot, "fit", counted)
    monkeypatch.setattr("lira_pl.experiments.grid._SECONDS_PER_COLLECTION", 0)
    lira("eval --data toy.npz --methods zero-shot")
    assert len(alive) == 12
    assert max(alive) <= 1


def test_ctrl_c_during_an_episode_says_so(lira, bank, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(ZeroShot, "logits", interrupt)
    assert "Interrupted" in lira("eval --data toy.npz --methods zero-shot", status=130)
