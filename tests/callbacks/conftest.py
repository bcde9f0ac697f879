"""Fixtures for watching and steering W&B."""

import pytest
import wandb

from lira_pl.callbacks import tracking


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
