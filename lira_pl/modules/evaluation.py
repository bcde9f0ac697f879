"""A fitted adapter under `Trainer.test`."""

import time

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from lira_pl.adapters import Adapter, Features
from lira_pl.metrics import standard_metrics
from lira_pl.metrics.functional import Outcomes


def clock() -> float:
    """Seconds, once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class AdapterModule(LightningModule):
    def __init__(self, adapter: Adapter, classes: int):
        super().__init__()
        self.adapter, self.classes = adapter, classes
        # Ranks run different episodes, so their metrics must not be merged.
        self.metrics = standard_metrics(sync_on_compute=False)
        self.predict_seconds = 0.0

    def forward(self, queries: Features) -> Tensor:
        return self.adapter.checked_logits(queries, self.classes)

    def on_test_start(self) -> None:
        self.metrics.reset()
        self.predict_seconds = 0.0

    def test_step(self, batch: tuple[Features, Tensor]) -> None:
        queries, labels = batch
        start = clock()
        logits = self(queries)
        self.predict_seconds += clock() - start
        self.metrics.update(logits, labels)

    @property
    def outcomes(self) -> Outcomes:
        return self.metrics["accuracy"].outcomes  # type: ignore[return-value]
