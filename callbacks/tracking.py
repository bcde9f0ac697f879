"""W&B runs that never prompt, never hang for long, and never fail the work that they mirror."""

import io
import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

import wandb
from PIL import Image

from lira_pl.errors import LiraError
from lira_pl.settings import Tracking

log = logging.getLogger(__name__)

# Nothing is sent but what we log: the console, the command line and git would all show paths.
_PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "private",
    "save_code": False,
    "x_disable_machine_info": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}
_PATIENCE: dict[str, Any] = {
    "init_timeout": 30,
    "finish_timeout": 120,
    "finish_timeout_raises": True,
}


class Tracker:
    def __init__(self, settings: Tracking, folder: Path):
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # Tables are staged here, so that the run's folder holds all that a sync needs.
        os.environ.setdefault("WANDB_DATA_DIR", str(folder.absolute() / "wandb"))
        self.settings, self.folder = settings, folder
        self.mode: Any = _mode(settings.wandb)
        self._kept_offline = False

    def start(self, name: str, job_type: str, config: dict[str, Any], group: str) -> wandb.Run:
        self.folder.mkdir(parents=True, exist_ok=True)
        settings = wandb.Settings(silent=True, **_PRIVATE, **_PATIENCE)
        wandb.setup(settings)
        run = wandb.init(
            project=self.settings.wandb_project,
            entity=self.settings.wandb_entity,
            dir=self.folder.absolute(),  # The W&B service may have another working directory.
            name=name,
            group=group,
            job_type=job_type,
            config=config,
            mode=self.mode,
            reinit="create_new",  # A run of the user's own is left alone.
            settings=settings,
        )
        self._kept_offline |= self.mode == "offline"
        if self.mode == "online":
            log.info("W&B: %s", run.url)
        return run

    def mirror(
        self,
        name: str,
        job_type: str,
        config: dict[str, Any],
        group: str,
        fill: Callable[[wandb.Run], None],
    ) -> bool:
        """Make one whole run, and say whether that worked. If online fails, go on offline."""
        while self.mode != "disabled":
            try:
                with self.start(name, job_type, config, group) as run:
                    fill(run)
                return True
            except Exception as error:  # The results are on disk, whatever has gone wrong here.
                self.mode = "offline" if self.mode == "online" else "disabled"
                log.warning("W&B failed, and is now %s. No result is lost. (%s)", self.mode, error)
        return False

    def print_sync_command(self) -> None:
        if self._kept_offline:
            runs = shlex.quote(str(self.folder / "wandb"))
            print(f"W&B is offline. To upload: wandb sync {runs}/offline-run-*")


def as_image(png: bytes) -> wandb.Image:
    return wandb.Image(Image.open(io.BytesIO(png)))


def _mode(asked: str) -> str:
    if asked == "auto" and os.environ.get("WANDB_MODE") in ("offline", "disabled", "dryrun"):
        return os.environ["WANDB_MODE"].replace("dryrun", "offline")
    if asked in ("offline", "disabled"):
        return asked
    if _logged_in():
        return "online"
    if asked == "online":
        raise LiraError("--wandb online needs a login. Run `wandb login`, or use --wandb offline.")
    return "offline"


def _logged_in() -> bool:
    try:
        wandb.setup(wandb.Settings(silent=True, **_PRIVATE))
        return wandb.login(prompt=False, verify=False)
    except Exception as error:  # Such as a malformed key.
        log.warning("W&B could not read your login: %s", error)
        return False
