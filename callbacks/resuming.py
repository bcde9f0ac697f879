"""Stopping a `Trainer.fit` at once, and going on later from where it stopped."""

import logging
import signal
import time
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lira_pl.modules.processes import pass_on_sigterm

log = logging.getLogger(__name__)

_TRAINING_STATE = {"state_dict", "optimizer_states", "lr_schedulers", "loops", "epoch"}


class LastCheckpoint(ModelCheckpoint):
    """Keeps last.ckpt in a folder. `own_keys` are the entries that the module adds to it."""

    def __init__(self, folder: Path, own_keys: Collection[str] = (), **interval: Any):
        super().__init__(folder, "last", enable_version_counter=False, **interval)
        self.file, self.own_keys = folder / "last.ckpt", own_keys

    @property
    def resumable(self) -> Path | None:
        """The checkpoint, if it is there and whole. Otherwise training starts again."""
        if not self.file.exists():
            return None
        if self._is_whole():
            return self.file
        log.warning("%s is damaged or of an older kind, so training starts again.", self.file)
        return None

    def _is_whole(self) -> bool:
        try:
            with zipfile.ZipFile(self.file) as archive:
                if archive.testzip():  # torch itself does not verify the checksums.
                    return False
            checkpoint = torch.load(self.file, "cpu", weights_only=True)
            return checkpoint.keys() >= {*_TRAINING_STATE, *self.own_keys}
        except Exception:  # Damaged bytes can raise almost anything.
            return False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        super().on_train_start(trainer, module)
        # Lightning forgets this on resuming, and would save again in the middle of the next step.
        self._last_global_step_saved = trainer.global_step


class TimedCheckpoint(LastCheckpoint):
    """Saves at the end of an epoch, once `seconds` have passed. It is for a single process.

    Lightning's own interval of time saves in the middle of an epoch.
    """

    def __init__(self, folder: Path, own_keys: Collection[str], seconds: float):
        super().__init__(folder, own_keys, save_on_train_epoch_end=True)
        self.seconds, self._saved_at = seconds, time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if time.monotonic() - self._saved_at >= self.seconds:
            super().on_train_epoch_end(trainer, module)
            self._saved_at = time.monotonic()


class OwnSigterm(Callback):
    """Lightning's handler waits for the other ranks, which may be waiting for this one."""

    def __init__(self) -> None:
        self.handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        pass_on_sigterm(trainer.strategy, self.handler)
