"""Real offline runs, read back from their logs."""

import json
from pathlib import Path

import pytest
import wandb

from lira_pl.callbacks import tracking
from lira_pl.errors import LiraError
from lira_pl.settings import Tracking
from tests.helpers import rows, wandb_runs

pytestmark = pytest.mark.usefixtures("no_report")


def everything_logged(run):
    return run["raw"] + b"".join(
        file.read_bytes() for file in (run["folder"] / "files").rglob("*.json")
    )


def test_dashboard(lira, shapes, vit):
    command = (
        "eval --wandb auto --methods zero-shot lira:alpha=2 --shots 1 2 --data",
        shapes,
        "--backbone",
        vit,
    )
    assert "wandb sync runs/eval/wandb/offline-run-*" in lira(*command)
    lira(*command)  # Finished episodes are not logged twice.
    runs = {run["name"]: run for run in wandb_runs("runs")}
    group = f"shapes/{vit.name}"
    assert sorted(runs) == [f"{group}/lira alpha=2", f"{group}/zero-shot"]
    assert len(list(wandb_runs("runs"))) == 2
    run = runs[f"{group}/lira alpha=2"]
    assert (run["group"], run["host"]) == (group, "private")
    assert run["config"]["adapter"]["settings"]["alpha"] == 2
    for logged, summary in zip(run["history"], rows("runs/eval/summary.csv")[2:], strict=False):
        assert logged["shots"] == int(summary["shots"])
        for metric in ("accuracy", "ece", "aece", "nll", "sel95", "sel99"):
            assert run["axes"][metric] == "shots"
            assert logged[metric] == pytest.approx(float(summary[metric]))
            assert logged[f"standard_error/{metric}"] == pytest.approx(
                float(summary[f"{metric}_se"])
            )
    media = run["folder"] / "files/media"
    assert len(json.loads(next(media.glob("table/episodes*")).read_text())["data"]) == 6
    assert sorted(png.name.split("_")[0] for png in media.rglob("*.png")) == [
        "against",
        "reliability",
        "risk",
    ]
    assert all(
        private not in everything_logged(run)
        for private in (b"red4.png", bytes(shapes), bytes(vit))
    )


def test_mistakes_are_uploaded_only_when_asked_for(lira, shapes, vit):
    lira(
        "eval --wandb offline --wandb-mistakes --methods zero-shot --shots 1 --seeds 1 --data shapes --backbone",
        vit,
    )
    (run,) = wandb_runs("runs")
    assert b"shapes/test/" in everything_logged(run)


def test_training_curves(lira, bank):
    lira("train --wandb offline --methods lira-f:epochs=5 --shots 2 --seeds 1 2 --data", bank)
    (run,) = wandb_runs("runs")
    epochs = [row for row in run["history"] if "epoch" in row]
    assert len(epochs) == 5
    assert {f"training/{name}_K2" for name in ("loss", "gamma_clip", "gamma_llr", "alpha")} < set(
        epochs[0]
    )
    assert epochs[-1]["training/loss_K2"] < epochs[0]["training/loss_K2"]


def test_a_failure_online_goes_on_offline_and_loses_nothing(lira, bank, monkeypatch):
    modes = []

    def fail(mode, **_):
        modes.append(mode)
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(tracking, "_logged_in", lambda: True)
    monkeypatch.setattr(wandb, "init", fail)
    assert "W&B failed" in lira("eval --wandb online --shots 1 --data", bank)
    assert modes == ["online", "offline"]
    assert len(rows("runs/eval/results.csv")) == 9


@pytest.mark.parametrize(("logged_in", "mode"), [(True, "online"), (False, "offline")])
def test_auto_follows_the_login(monkeypatch, logged_in, mode):
    monkeypatch.setattr(tracking, "_logged_in", lambda: logged_in)
    assert tracking.Tracker(Tracking(), Path()).mode == "offline"  # WANDB_MODE is respected.
    monkeypatch.delenv("WANDB_MODE")
    assert tracking.Tracker(Tracking(), Path()).mode == mode


def test_online_without_a_login_does_not_prompt():
    with pytest.raises(LiraError, match="wandb login"):
        tracking.Tracker(Tracking(wandb="online"), Path())
