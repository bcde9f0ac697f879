"""How a W&B run is started: its mode, its names, and what it takes from the environment."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb

from lira_pl.callbacks import tracking
from lira_pl.errors import LiraError
from tests.helpers import wandb_runs


def mirror(name="name", job_type="job", group="group", **settings):
    tracker = tracking.Tracker("out", "offline", **settings)
    assert tracker.mirror(name, job_type, {}, group, lambda _: None)


def test_the_environment_and_the_users_own_settings_are_left_as_they_were(environment, monkeypatch):
    monkeypatch.delenv("WANDB_DATA_DIR")
    environment(RUN_ID="theirs", CONSOLE="wrap")
    settings, variables = wandb.setup().settings.model_dump(), dict(os.environ)
    tracker = tracking.Tracker("out", "offline")
    tracker.mirror("a", "job", {}, "group", lambda run: run.log({"t": wandb.Table(["x"], [[1]])}))
    assert (wandb.setup().settings.model_dump(), dict(os.environ)) == (settings, variables)
    assert list(Path("out/wandb/artifacts/staging").iterdir())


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
    assert "at most 128 characters" in lira(
        "eval --wandb offline --wandb-project", project, status=1
    )


def test_variables_that_describe_one_run_are_ignored(environment, started):
    environment(RUN_ID="theirs", RESUME="must", NAME="theirs", DIR="theirs", USE_DOT_WANDB="true")
    mirror("a")
    mirror("b")
    assert len({"theirs", *(run.run_id for run in started)}) == 3
    assert not any(run.resume for run in started)
    assert sorted(run["name"] for run in wandb_runs("out/wandb")) == ["a", "b"]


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
