"""Real offline runs, read back from their logs."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import wandb
from lightning import Trainer
from lightning.pytorch.loggers import WandbLogger
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from lira_pl import FewShotDataModule, FewShotModule, create_adapter
from lira_pl.callbacks import tracking
from lira_pl.callbacks.dashboard import Dashboard
from lira_pl.errors import LiraError
from lira_pl.modules.encoder_training import EncoderModule
from tests.helpers import rows, wandb_runs, write_bank

pytestmark = pytest.mark.usefixtures("no_report")

EVAL = "eval --methods zero-shot --seeds 1 --data toy.npz --wandb"
TRAIN = "train-encoder --data shapes --batch-size 6 --epochs 3 --checkpoint-steps 2 --out a.safetensors --wandb"


@pytest.fixture
def environment(monkeypatch):
    """W&B reads its variables once, so it starts afresh."""

    def change(**variables):
        wandb.teardown()
        for name, value in variables.items():
            monkeypatch.setenv(f"WANDB_{name}", value)

    yield change
    wandb.teardown()


@pytest.fixture
def started(monkeypatch):
    """The settings that each run ended up with."""
    found, init = [], wandb.init

    def spy(**options):
        run = init(**options)
        found.append(run.settings)
        return run

    monkeypatch.setattr(wandb, "init", spy)
    return found


@pytest.fixture
def unreachable(monkeypatch):
    """Logged in, with no route to the server. Gives the modes that were tried."""
    modes, init = [], wandb.init

    def offline_only(mode, **options):
        modes.append(mode)
        if mode != "offline":
            raise wandb.errors.CommError("no route")
        return init(mode=mode, **options)

    monkeypatch.setattr(tracking, "_mode", lambda asked, _: asked)
    monkeypatch.setattr(wandb, "init", offline_only)
    return modes


def mirror(name="name", job_type="job", group="group", **settings):
    tracker = tracking.Tracker("out", "offline", **settings)
    assert tracker.mirror(name, job_type, {}, group, lambda _: None)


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
    *_, band, line = media(run, "plotly/other-unknown/nll_*")["data"]
    assert (line["name"], line["x"], line["line"]["color"]) == ("lira", [1, 2], "#0072b2")
    assert line["y"] == pytest.approx(mean, abs=1e-5)
    assert band["y"] == pytest.approx([*(mean + error), *(mean - error)[::-1]], abs=1e-5)
    for chart in ("reliability_K1", "risk_coverage_K2"):
        traces = media(run, f"plotly/toy-unknown/{chart}_*")["data"]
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


def test_the_environment_and_the_users_own_settings_are_left_as_they_were(environment, monkeypatch):
    monkeypatch.delenv("WANDB_DATA_DIR")
    environment(RUN_ID="theirs", CONSOLE="wrap")
    settings, variables = wandb.setup().settings.model_dump(), dict(os.environ)
    tracker = tracking.Tracker("out", "offline")
    tracker.mirror("a", "job", {}, "group", lambda run: run.log({"t": wandb.Table(["x"], [[1]])}))
    assert (wandb.setup().settings.model_dump(), dict(os.environ)) == (settings, variables)
    assert list(Path("out/wandb/artifacts/staging").iterdir())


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


def test_long_names_fit_and_stay_apart(started):
    for end in "aab":
        mirror("é" * 100 + end, "package." * 9, "g" * 129)
    assert len({run.run_name for run in started}) == 3
    assert started[1].run_name.endswith(" (2)")
    assert all(120 < len(run.run_name.encode()) <= 128 for run in started)
    assert (len(started[0].run_group), len(started[0].run_job_type)) == (128, 64)


def test_the_scripts_path_is_not_sent(started):
    mirror()
    assert started[0].program == "lira"


def test_the_project_comes_from_the_flag_then_the_environment(environment, started):
    mirror()
    environment(PROJECT="theirs", ENTITY="team")
    mirror()
    mirror(project="ours", entity="me")
    assert [(run.project, run.entity or None) for run in started] == [
        ("lira-pl", None),
        ("theirs", "team"),
        ("ours", "me"),
    ]


@pytest.mark.parametrize("project", ["team/project", "p" * 129])
def test_a_bad_project_is_refused_at_once(lira, project):
    assert "at most 128 characters" in lira(EVAL, "offline", "--wandb-project", project, status=1)


def test_variables_that_describe_one_run_are_ignored(environment, started):
    environment(RUN_ID="theirs", RESUME="must", NAME="theirs", DIR="theirs", USE_DOT_WANDB="true")
    mirror("a")
    mirror("b")
    assert len({"theirs", *(run.run_id for run in started)}) == 3
    assert not any(run.resume for run in started)
    assert names("out/wandb") == ["a", "b"]


def test_only_the_first_run_is_the_sweeps(environment, started):
    environment(RUN_ID="trial", SWEEP_ID="sweep", PROJECT="theirs")
    tracker = tracking.Tracker("out", "offline")
    for name in "ab":
        tracker.mirror(name, "job", {}, "group", lambda _: None)
    first, second = started
    assert (first.run_id, first.sweep_id, first.project) == ("trial", "sweep", "theirs")
    assert second.run_id != "trial"
    assert (second.sweep_id or None, second.project) == (None, "theirs")


def test_sagemaker_does_not_rename_the_group(environment, started, monkeypatch):
    environment()
    monkeypatch.setenv("SM_TRAINING_ENV", "{}")
    monkeypatch.setenv("TRAINING_JOB_NAME", "theirs")
    mirror()
    assert started[0].run_group == "group"


def pretend(monkeypatch, mode, logged_in):
    """W&B's answers about its mode and the login, without starting it."""
    ambient = SimpleNamespace(mode=mode, project=None, entity=None, sweep_id=None)
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=ambient))
    monkeypatch.setattr(wandb, "login", lambda prompt, verify: logged_in and not (prompt or verify))


@pytest.mark.parametrize(
    ("ambient", "logged_in", "mode"),
    [
        ("online", True, "online"),
        ("online", False, "offline"),
        ("offline", True, "offline"),
        ("dryrun", True, "offline"),
        ("disabled", True, "disabled"),
    ],
)
def test_auto_follows_the_mode_and_the_login(monkeypatch, ambient, logged_in, mode):
    pretend(monkeypatch, ambient, logged_in)
    assert tracking.Tracker("out").mode == mode


def test_an_online_run_of_the_users_own_is_a_login(monkeypatch):
    pretend(monkeypatch, "online", False)
    monkeypatch.setattr(wandb, "run", SimpleNamespace(offline=False, disabled=False))
    assert tracking.Tracker("out").mode == "online"


@pytest.mark.parametrize(("ambient", "cause"), [("online", "a login"), ("offline", "WANDB_MODE")])
def test_online_says_why_it_cannot_be(monkeypatch, ambient, cause):
    pretend(monkeypatch, ambient, False)
    with pytest.raises(LiraError, match=cause):
        tracking.Tracker("out", "online")


def test_a_setup_that_fails_stops_only_online(monkeypatch):
    def fail():
        raise wandb.errors.UsageError("Invalid project name")

    monkeypatch.setattr(wandb, "setup", fail)
    assert tracking.Tracker("out").mode == "disabled"
    with pytest.raises(LiraError, match="Invalid project name"):
        tracking.Tracker("out", "online")
