"""Each step's loss, in a CSV file and in W&B."""

from pathlib import Path
from typing import Any

import wandb
from lightning.pytorch import Callback, LightningModule, Trainer

from lira_pl.callbacks.tracking import Tracker
from lira_pl.errors import LiraError
from lira_pl.storage.spreadsheets import write_csv


class LossCurve(Callback):
    def __init__(self, file: Path, tracker: Tracker, name: str, config: dict[str, Any]):
        self.file, self.tracker, self.name, self.config = file, tracker, name, config
        self.steps: list[dict[str, float]] = []
        self._sums: dict[str, Any] = {}
        self._run: wandb.Run | None = None
        self._sent = 0

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            if self.steps:
                print(f"Resuming after step {len(self.steps)}.")
            self.tracker.attempt(self._send)

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, *_: Any
    ) -> None:
        for name, value in outputs.items():
            # Lightning has already divided the loss by the number of batches in a step.
            share = 1 if name == "loss" else trainer.accumulate_grad_batches
            self._sums[name] = self._sums.get(name, 0) + value / share
        if trainer.global_step == len(self.steps):
            return
        step = {name: float(trainer.strategy.reduce(total)) for name, total in self._sums.items()}
        if not step["loss"] < float("inf"):
            raise LiraError("The loss is not finite. Lower --learning-rate, or use float32.")
        self.steps.append({"step": trainer.global_step, **step})
        self._sums = {}
        trainer.progress_bar_metrics.update(step)
        if trainer.is_global_zero:
            self.tracker.attempt(self._send)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.is_global_zero:
            write_csv(self.file, [self.steps[0], *(step.values() for step in self.steps)])
            self.tracker.attempt(lambda: self._send(exit_code=0))

    def on_exception(self, trainer: Trainer, module: LightningModule, error: BaseException) -> None:
        if self._run:
            self.tracker.attempt(lambda: self._send(exit_code=1))

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.steps = state_dict["steps"]

    def _send(self, exit_code: int | None = None) -> None:
        """Log the new steps. A new run, after resuming or a failure, gets the whole curve."""
        if self._run is None:
            self._run = self.tracker.start(self.name, "train-encoder", self.config, "train-encoder")
            self._sent = 0
        run = self._run
        try:
            for step in self.steps[self._sent :]:
                run.log({k: v for k, v in step.items() if k != "step"}, step=int(step["step"]))
            self._sent = len(self.steps)
        except Exception:
            exit_code = 1  # A run that fails is not used again.
            raise
        finally:
            if exit_code is not None:
                self._run = None
                run.finish(exit_code)
