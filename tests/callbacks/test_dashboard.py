"""Real offline runs, read back from their logs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import wandb
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from lira_pl import FewShotDataModule, FewShotModule, create_adapter
from lira_pl.callbacks import tracking
from lira_pl.callbacks.dashboard import Dashboard
from lira_pl.modules.encoder_training import EncoderModule
from tests.helpers import rows, wandb_runs, write_bank

pytestmark = pytest.mark.usefixtures("no_report")

EVAL = "eval --methods zero-shot --seeds 1 --data toy.npz --wandb"
TRAIN = "train-encoder --data shapes --batch-size 6 --epochs 3 --checkpoint-steps 2 --out a.safetensors --wandb"


def method_runs(folder):
    return [run for run in wandb_runs(folder) if run["group"] != "comparison"]


def comparisons(folder):
    return [run for run in wandb_runs(folder) if run["group"] == "comparison"]


def names(folder):
    return sorted(run["name"] for run in method_runs(folder))


def media(run, pattern):
    (file,) = (run["folder"] / "files/media").glob(pattern)
    return json.loads(file.read_text())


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
    runs = {run["name"]: run for run in method_runs("runs")}
    group = f"shapes/{vit.name}"
    assert sorted(runs) == [f"{group}/lira alpha=2", f"{group}/zero-shot"]
    assert len(list(wandb_runs("runs"))) == 3
    run = runs[f"{group}/lira alpha=2"]
    assert (run["group"], run["host"]) == (group, "private")
    assert b"mean_accuracy" in run["raw"]
    assert run["config"]["adapter"]["settings"]["alpha"] == 2
    for logged, summary in zip(run["history"], rows("runs/eval/summary.csv")[2:], strict=False):
        assert logged["shots"] == int(summary["shots"])
        for metric in ("accuracy", "ece", "aece", "nll", "sel95", "sel99"):
            assert run["axes"][metric] == "shots"
            assert logged[metric] == pytest.approx(float(summary[metric]))
            assert logged[f"standard_error/{metric}"] == pytest.approx(
                float(summary[f"{metric}_se"])
            )
    assert len(media(run, "table/episodes*")["data"]) == 6
    risk = media(run, "table/**/risk_coverage*")
    assert risk["columns"] == ["coverage", "risk", "shots"]
    assert risk["data"][-1] == [
        100,
        pytest.approx(100 - run["history"][1]["accuracy"], abs=1e-3),
        "K = 2",
    ]
    assert run["raw"].count(b"wandb/line/v0") >= 2
    assert not list(Path("runs/eval/wandb").rglob("*.png"))
    for run in wandb_runs("runs"):
        for private in (b"red4.png", bytes(shapes), bytes(vit)):
            assert private not in everything_logged(run)


def test_one_run_overlays_the_methods_of_every_dataset(lira, bank):
    write_bank(Path("other.npz"), seed=1)
    lira("eval --wandb offline --methods zero-shot lira --shots 1 2 --data toy.npz other.npz")
    (run,) = comparisons("runs")
    assert run["name"] == "comparison/toy+other"
    summary = [
        r for r in rows("runs/eval/summary.csv") if (r["dataset"], r["method"]) == ("other", "lira")
    ]
    mean, error = (np.array([float(row[key]) for row in summary]) for key in ("nll", "nll_se"))
    *_, band, line = media(run, "plotly/other/nll_*")["data"]
    assert (line["name"], line["x"], line["line"]["color"]) == ("lira", [1, 2], "#0072b2")
    assert line["y"] == pytest.approx(mean, abs=1e-5)
    assert band["y"] == pytest.approx([*(mean + error), *(mean - error)[::-1]], abs=1e-5)
    for chart in ("reliability_K1", "risk_coverage_K2"):
        traces = media(run, f"plotly/toy/{chart}_*")["data"]
        assert [trace["name"] for trace in traces] == ["zero-shot", "lira"]
    assert len(media(run, "table/summary*")["data"]) == 8


def test_a_sweeps_trial_is_the_comparison_even_if_it_was_finished(lira, bank, environment, started):
    trial = {
        "max_test": {"value": 4},
        "shots": {"value": [1, 2]},
        "save_predictions": {"value": False},
    }
    Path("trial.yaml").write_text(json.dumps(trial))
    arguments = create_sweep_command_args({"args": trial})["args"]
    for run_id in ("first", "second"):
        environment(RUN_ID=run_id, SWEEP_ID="sweep", SWEEP_PARAM_PATH="trial.yaml")
        lira("eval --data toy.npz --methods lira --wandb offline", *arguments)
    assert [run.sweep_id or None for run in started] == [None, "sweep", "sweep"]
    assert [run.run_id for run in started[1:]] == ["first", "second"]
    results = rows("runs/eval/results.csv")
    assert {(row["shots"], row["n_test"]) for row in results} == {("1", "4"), ("2", "4")}
    for run in comparisons("runs"):
        assert run["config"]["max_test"] == 4
        assert run["history"][0]["mean_nll"] == pytest.approx(
            np.mean([float(r["nll"]) for r in results])
        )


def test_the_callback_works_beside_a_users_own_trainer_and_logger(bank):
    no_probes = wandb.Settings(
        x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True
    )
    logger = WandbLogger("theirs", Path("theirs").absolute(), settings=no_probes)
    dashboard = Dashboard(tracking.Tracker("ours", "offline"))
    for method in ("zero-shot", "lira"):
        trainer = Trainer(logger=logger, callbacks=[dashboard], accelerator="cpu")
        [metrics] = trainer.test(
            FewShotModule(create_adapter(method)), datamodule=FewShotDataModule(bank, shots=2)
        )
    assert not comparisons("ours")
    dashboard.compare()
    assert wandb.run is logger.experiment
    wandb.finish()
    assert names("ours") == ["toy/unknown/lira", "toy/unknown/zero-shot"]
    (run,) = comparisons("ours")
    assert media(run, "plotly/*/nll_*")["data"][1]["y"] == [pytest.approx(metrics["nll"], abs=1e-5)]
    (theirs,) = wandb_runs("theirs")
    assert len(theirs["history"]) == 2


def test_mistakes_are_uploaded_only_when_asked_for(lira, shapes, vit):
    lira(
        "eval --wandb offline --wandb-mistakes --methods zero-shot --shots 1 --seeds 1 --data shapes --backbone",
        vit,
    )
    (run,) = method_runs("runs")
    assert b"shapes/test/" in everything_logged(run)


def test_training_curves(lira, bank):
    lira("train --wandb offline --methods lira-f:epochs=5 --shots 2 --seeds 1 2 --data", bank)
    (run,) = method_runs("runs")
    epochs = [row for row in run["history"] if "epoch" in row]
    assert len(epochs) == 5
    assert {f"training/{name}_K2" for name in ("loss", "gamma_clip", "gamma_llr", "alpha")} < set(
        epochs[0]
    )
    assert epochs[-1]["training/loss_K2"] < epochs[0]["training/loss_K2"]


def test_a_failure_online_goes_on_offline(lira, bank, unreachable):
    printed = lira("eval --wandb online --methods zero-shot lira --shots 1 --data", bank)
    assert "W&B failed" in printed
    assert "wandb sync" in printed
    assert unreachable == ["online", "offline", "offline", "offline"]
    assert names("runs") == ["toy/unknown/lira", "toy/unknown/zero-shot"]


def test_a_failure_offline_loses_nothing(lira, bank, monkeypatch):
    monkeypatch.setattr(wandb, "init", None)
    assert "is now disabled" in lira("eval --wandb offline --shots 1 --data", bank)
    assert len(rows("runs/eval/results.csv")) == 9


def test_a_failure_while_logging_prints_no_traceback(lira, bank, monkeypatch):
    monkeypatch.setattr(wandb, "Table", None)
    printed = lira(EVAL, "offline", "--shots", 1)
    assert "W&B failed" in printed
    assert "Traceback" not in printed


def test_encoder_training_goes_on_offline(lira, shapes, vit, unreachable):
    lira(TRAIN, "online", "--backbone", vit)
    assert unreachable == ["online", "offline"]
    assert [len(run["history"]) for run in wandb_runs("a-training")] == [6]


def test_resumed_encoder_training_is_numbered_and_whole(lira, shapes, vit, monkeypatch):
    def stop(module, batch, index):
        if module.global_step == 3:
            raise OSError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(EncoderModule, "on_train_batch_start", stop)
        lira(TRAIN, "offline", "--backbone", vit, status=1)
    lira(TRAIN, "offline", "--backbone", vit)
    steps = {r["name"]: [row["_step"] for row in r["history"]] for r in wandb_runs("a-training")}
    name = f"{vit.name}/bottleneck"
    assert steps == {name: [1, 2, 3], f"{name} (2)": [1, 2, 3, 4, 5, 6]}


def test_more_shots_make_a_numbered_run(lira, bank):
    for shots in ([1], [1, 2], [1], [2, 1]):
        lira(EVAL, "offline", "--shots", *shots)
    assert {run["name"]: run["config"]["shots"] for run in method_runs("runs")} == {
        "toy/unknown/zero-shot": [1],
        "toy/unknown/zero-shot (2)": [1, 2],
    }


def test_an_offline_run_is_not_doubled_online(lira, bank, unreachable):
    lira(EVAL, "offline", "--shots", 1)
    assert "wandb sync" in lira(EVAL, "online", "--shots", 1)
    for log in Path("runs/eval/wandb").glob("offline-run-*/*.wandb"):
        Path(f"{log}.synced").touch()  # As `wandb sync` does.
    assert "wandb sync" not in lira(EVAL, "online", "--shots", 1)
    assert unreachable == ["offline", "offline"]
    shutil.rmtree("runs/eval/wandb")
    lira(EVAL, "offline", "--shots", 1)
    assert names("runs") == ["toy/unknown/zero-shot"]
