"""LiRA-CLIP-F under `Trainer.fit`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader

from lira_pl.adapters import Task
from lira_pl.adapters.lira.fine_tuned import Batch, LiraF
from lira_pl.adapters.training import sgd, warm_cosine
from lira_pl.modules.evaluation import AdapterModule


class FusionModule(AdapterModule):
    """Its only parameter is δ, the logarithm of the three fusion scalars over θ*."""

    adapter: LiraF

    def __init__(self, adapter: LiraF, task: Task):
        super().__init__(adapter, task.classes)
        self.batches, self.images = adapter.begin(task), len(task.labels)
        self.delta = nn.Parameter(adapter.delta.clone())
        self.history: list[dict[str, float]] = []  # The loss and θ of each epoch.
        self._losses: list[Tensor] = []

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.batches, batch_size=None)  # type: ignore[arg-type]

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.adapter.loss(self.delta, batch, self.images)
        self._losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        loss = float(torch.stack(self._losses).mean())
        self.history.append({"loss": loss, **self.adapter.theta(self.delta)})
        self._losses.clear()

    def on_test_start(self) -> None:
        super().on_test_start()
        self.adapter.delta = self.delta.detach()

    def configure_optimizers(self) -> Any:
        adapter = self.adapter
        optimizer = sgd([self.delta], adapter.momentum, rate=1.0)
        schedule = warm_cosine(adapter.learning_rate, adapter.epochs)
        return [optimizer], [LambdaLR(optimizer, lambda epoch: schedule(epoch, 0))]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["history"] = self.history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.history = checkpoint["history"]
