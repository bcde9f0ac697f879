"""W&B runs that never prompt, never hang for long, and never fail the work that they mirror."""

import logging
import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import wandb

from lira_pl.errors import LiraError, printable
from lira_pl.storage.atomic import write_text
from lira_pl.storage.hashing import fingerprint

log = logging.getLogger(__name__)

# Nothing is sent but what we log: the console, the command line and git would all show paths.
_PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_code": True,
    "disable_git": True,
    "host": "private",
    "program": "lira",  # By default the script's path, which is sent even with metadata off.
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
_MODES = ("auto", "online", "offline", "disabled")
_ONE_RUN: dict[str, Any] = {
    "reinit": "create_new",  # A run of the user's own is left alone.
    "sagemaker_disable": True,  # It would add the host's name and the job's arguments.
    "use_dot_wandb": False,
}
# These would put all our runs into one, or into an older run.
_RESUMING, _IDENTIFYING = ("resume", "resume_from", "fork_from"), ("run_id", "sweep_id")
# The server refuses longer ones, and an offline run would find that out only when it is synced.
_LONGEST_NAME, _LONGEST_JOB_TYPE = 128, 64
_HASH_LENGTH = 6  # Enough to keep apart the names in one project.


class Tracker:
    """Starts runs whose local files go in `folder`. `mode` is what --wandb takes."""

    def __init__(
        self,
        folder: Path | str,
        mode: str = "auto",
        project: str | None = None,
        entity: str | None = None,
    ):
        if mode not in _MODES:
            raise LiraError(f"The W&B mode is {mode!r}. Choose from {', '.join(_MODES)}.")
        self.asked, self.folder, self.project, self.entity = mode, Path(folder), project, entity
        self.mode: Any = "disabled"
        self.sweep_is_waiting = False  # Whether a sweep's agent still expects a run from us.
        if self.asked == "disabled":
            return
        try:
            # What the user has set in the environment and in W&B's settings files.
            self._ambient = wandb.setup().settings
        except Exception as error:
            if self.asked == "online":
                raise LiraError(
                    f"W&B could not start ({error}). Mend that, or use --wandb disabled."
                ) from error
            log.warning("W&B could not start, and is disabled. (%s)", error)
            return
        self.mode = _mode(self.asked, self._ambient.mode)
        self.project = self.project or self._ambient.project or "lira-pl"
        self.entity = self.entity or self._ambient.entity
        self.sweep_is_waiting = bool(self._ambient.sweep_id)

    def start(
        self, name: str, job_type: str, config: dict[str, Any], group: str, joins_sweep: bool = True
    ) -> wandb.Run:
        """Always a new run, numbered if the name has been used.

        Resuming is not safe: logged steps cannot be changed, an offline run cannot see what it
        resumes, and the id of a deleted run is refused.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        namesakes = self.folder / "wandb/started" / fingerprint([name, self.project, self.entity])
        earlier = len(list(namesakes.glob("*")))
        number = f" ({earlier + 1})" if earlier else ""
        # A run of the user's own has taken the sweep's place already.
        in_sweep = joins_sweep and self.sweep_is_waiting and not wandb.run
        with _ignoring(self._ambient, _RESUMING if in_sweep else _RESUMING + _IDENTIFYING):
            run = wandb.init(
                project=self.project,
                entity=self.entity,
                dir=self.folder.absolute(),  # The W&B service may have another working directory.
                name=_shortened(name, _LONGEST_NAME - len(number)) + number,
                group=_shortened(group, _LONGEST_NAME),
                job_type=_shortened(job_type, _LONGEST_JOB_TYPE),
                config=config,
                mode=self.mode,
                settings=wandb.Settings(silent=True, **_PRIVATE, **_PATIENCE, **_ONE_RUN),
            )
        if in_sweep:
            self.sweep_is_waiting = False
        write_text(namesakes / run.id, "")
        if self.mode == "online":
            log.info("W&B: %s", run.url)
        return run

    def attempt(self, action: Callable[[], object]) -> bool:
        """Say whether it worked. If it fails online, it is done again offline."""
        while self.mode != "disabled":
            try:
                action()
                return True
            except Exception as error:  # The results are on disk, whatever has gone wrong here.
                self.mode = "offline" if self.mode == "online" else "disabled"
                log.warning("W&B failed, and is now %s. No result is lost. (%s)", self.mode, error)
        return False

    def mirror(
        self,
        name: str,
        job_type: str,
        config: dict[str, Any],
        group: str,
        fill: Callable[[wandb.Run], None],
        joins_sweep: bool = True,
    ) -> bool:
        """Make one whole run, and say whether that worked."""

        def whole_run() -> None:
            run, exit_code = self.start(name, job_type, config, group, joins_sweep), 1
            try:  # `with run` would print a traceback, even for Ctrl-C.
                fill(run)
                exit_code = 0
            finally:
                run.finish(exit_code)

        with _staging_in(self.folder.absolute() / "wandb"):
            return self.attempt(whole_run)

    def print_sync_command(self) -> None:
        runs = self.folder / "wandb"
        markers = (file.with_suffix(".wandb.synced") for file in runs.glob("offline-run-*/*.wandb"))
        if self.asked != "disabled" and not all(marker.exists() for marker in markers):
            pattern = f"{shlex.quote(str(runs))}/offline-run-*"
            print(f"There are offline W&B runs. To upload: wandb sync {printable(pattern)}")


@contextmanager
def _ignoring(ambient: wandb.Settings, names: tuple[str, ...]) -> Iterator[None]:
    """Start a run without these settings of the environment, which `wandb.init` cannot unset."""
    found = {name: getattr(ambient, name) for name in names}
    try:
        for name in names:
            setattr(ambient, name, None)
        yield
    finally:
        for name, value in found.items():
            setattr(ambient, name, value)


@contextmanager
def _staging_in(folder: Path) -> Iterator[None]:
    """Keep an offline run's tables beside it. W&B has only a variable for this, and no setting."""
    if "WANDB_DATA_DIR" in os.environ:
        yield
        return
    os.environ["WANDB_DATA_DIR"] = str(folder)
    try:
        yield
    finally:
        del os.environ["WANDB_DATA_DIR"]


def _shortened(text: str, longest: int) -> str:
    """At most so many bytes. A hash keeps apart the texts that start alike."""
    if len(text.encode()) <= longest:
        return text
    ending = f"~{fingerprint(text)[:_HASH_LENGTH]}"
    return text.encode()[: longest - len(ending)].decode(errors="ignore") + ending


def _mode(asked: str, ambient: str) -> str:
    if asked == "offline":
        return asked
    if ambient in ("offline", "dryrun", "disabled"):  # W&B then denies any login.
        if asked == "online":
            raise LiraError(
                f"--wandb online was asked for, but W&B is set to {ambient}. Unset WANDB_MODE, "
                "run `wandb online` and `wandb login`, or use --wandb offline."
            )
        return ambient.replace("dryrun", "offline")
    if _logged_in():
        return "online"
    if asked == "online":
        raise LiraError("--wandb online needs a login. Run `wandb login`, or use --wandb offline.")
    return "offline"


def _logged_in() -> bool:
    if wandb.run:  # Beside a run of the user's own, wandb.login always says no.
        return not (wandb.run.offline or wandb.run.disabled)
    try:
        return wandb.login(prompt=False, verify=False)
    except Exception as error:  # Such as a malformed key.
        log.warning("W&B could not read your login: %s", error)
        return False
