"""Adapters that have parameters and a loss, which Lightning's Trainer or `fit` can train."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from lira_pl.adapters.base import Adapter
from lira_pl.adapters.fitted import afresh
from lira_pl.adapters.task import Features, Task, take
from lira_pl.errors import LiraError

log = logging.getLogger(__name__)

# A LightningModule's hooks, which nothing calls on an adapter, and what an adapter writes instead.
_IN_PLACE_OF = {"training_step": "loss", "configure_optimizers": "optimizer"}

_TIMED_STEPS = 2  # After the first, which also loads things.
_LONG_SECONDS = 60  # A training that takes longer says so.


@dataclass(eq=False, repr=False)
class TrainableAdapter(Adapter):
    """Write `prepare` and `logits`. By default, AdamW then minimises the cross-entropy."""

    epochs: PositiveInt = 100
    batch_size: PositiveInt = 256
    learning_rate: PositiveFloat = 1e-3

    @abstractmethod
    def prepare(self, task: Task) -> None:
        """Do what needs no gradient, and create the parameters that depend on the task."""

    def epochs_for(self, task: Task) -> int:
        """The setting, unless a method's schedule depends on the task."""
        return self.epochs

    def training_batches(self, task: Task) -> Iterable[Any]:
        """What each epoch goes through. By default, every view of every image, shuffled."""
        features = {name: views.flatten(0, 1) for name, views in task.support.items()}
        labels = task.labels.repeat_interleave(task.support["original"].shape[1])

        def batch(rows: list[int]) -> tuple[Features, Tensor]:
            return take(features, labels.new_tensor(rows)), labels[rows]

        rows: Any = range(len(labels))
        return DataLoader(rows, self.batch_size, shuffle=True, collate_fn=batch)

    def loss(self, batch: Any) -> Tensor:
        features, labels = batch
        return F.cross_entropy(self.logits(features), labels)

    def optimizer(self) -> Optimizer:
        return torch.optim.AdamW(self.parameters(), self.learning_rate)

    def scheduler(self, optimizer: Optimizer, epochs: int) -> LRScheduler | None:
        """It is stepped after each epoch. A Trainer may choose other `epochs` than the setting."""
        return None

    def progress(self) -> dict[str, float]:
        """Values to log after each epoch, beside the loss."""
        return {}

    def fit(self, task: Task) -> None:
        with torch.inference_mode(False), torch.enable_grad():
            training = self.begin_training(task)
            optimizer = self.optimizer()
            scheduler = self.scheduler(optimizer, training.epochs)
            for epoch in range(training.epochs):
                training.run_epoch(epoch, optimizer)
                if scheduler:
                    scheduler.step()
        optimizer.zero_grad()
        self._enter_evaluation_mode()

    @afresh
    def begin_training(self, task: Task) -> "Training":
        """Start afresh, and do everything that comes before the first step."""
        for hook, ours in _IN_PLACE_OF.items():
            if hasattr(self, hook) and getattr(type(self), ours) is getattr(TrainableAdapter, ours):
                raise LiraError(
                    f"{type(self).__name__} is an adapter, so its `{hook}` would never be called. "
                    f"Write `{ours}` instead."
                )
        self._set_up(task)
        self.to(task.text.device)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise LiraError(
                f"{type(self).__name__} has nothing to train. In `prepare`, give it a torch "
                "module or an nn.Parameter."
            )
        learning = [module for module in self.modules() if module.training]
        batches = self.training_batches(task)
        return Training(self, batches, task.seed, learning, self.epochs_for(task))

    def _set_up(self, task: Task) -> None:
        self.prepare(task)

    def _before_step(self) -> None:
        pass

    def _build_networks(self, task: Task) -> None:
        self.begin_training(task)


class DivisibleBatch:
    """A batch that is read only when its step comes, so that each process can read a part."""

    def __init__(self, rows: Tensor, read: Callable[[Tensor], Any]):
        self.rows, self.read = rows, read

    def part(self, rank: int, ranks: int) -> tuple[Any, float]:
        """With the weight that makes the mean of the parts' losses the whole batch's loss.

        A process that is left no row takes one of no weight, since DDP waits for its gradients.
        """
        own = self.rows[rank::ranks]
        return self.read(own if len(own) else self.rows[:1]), ranks * len(own) / len(self.rows)


@dataclass
class Training:
    """One adapter's training on one task.

    Each epoch and step has its own seed, so a resumed run takes the very same steps.
    """

    adapter: TrainableAdapter
    source: Iterable[Any]
    seed: int
    learning: list[nn.Module]  # The modules that the adapter has not put in evaluation mode.
    epochs: int
    rank: int = 0
    ranks: int = 1
    _started: list[float] = field(default_factory=list)  # When each of the first steps did.

    def batches(self, epoch: int) -> list[Any]:
        with self.adapter.seeded(hash((self.seed, epoch)) % 2**32):
            batches = list(self.source)
        if isinstance(self.source, Iterator):
            self.source = batches  # A generator would be empty in the next epoch.
        return batches

    def enter_training_mode(self) -> None:
        for module in self.learning:
            module.training = True

    def loss(self, batch: Any, epoch: int, step: int) -> Tensor:
        self.adapter._before_step()
        with self.adapter.seeded(hash((self.seed, epoch, step)) % 2**32):
            if not isinstance(batch, DivisibleBatch):
                return self.adapter.loss(batch)
            self._forecast(epoch, step)
            part, weight = batch.part(self.rank, self.ranks)
            return weight * self.adapter.loss(part)

    def _forecast(self, epoch: int, step: int) -> None:
        if len(self._started) > _TIMED_STEPS + 1:
            return
        self._started.append(perf_counter())
        if len(self._started) > _TIMED_STEPS + 1 and not self.rank:
            left = (self.epochs - epoch) * len(self.batches(epoch)) - step
            seconds = left * (self._started[-1] - self._started[1]) / _TIMED_STEPS
            if seconds >= _LONG_SECONDS:
                name = type(self.adapter).__name__
                log.warning(
                    "%s has %d steps to go, which will take %s.", name, left, about(seconds)
                )

    def run_epoch(self, epoch: int, optimizer: Optimizer, counting: Any = None) -> list[Tensor]:
        """Take a step on each batch, and return the losses.

        `counting` is Lightning's wrapper of the optimizer. It is slower, so it takes only the first
        step, and the Trainer counts the epoch as one.
        """
        self.enter_training_mode()
        losses: list[Tensor] = []
        parameters = [one for group in optimizer.param_groups for one in group["params"]]

        def find_gradients(batch: Any, step: int) -> Any:
            for parameter in parameters:  # `zero_grad` takes longer than a small adapter's loss.
                parameter.grad = None
            loss = self.loss(batch, epoch, step)
            loss.backward()
            losses.append(loss.detach())
            return loss

        for step, batch in enumerate(self.batches(epoch)):
            stepper = counting if counting and not step else optimizer
            stepper.step(partial(find_gradients, batch, step))  # L-BFGS calls it many times.
        return losses


def about(seconds: float) -> str:
    """A forecast, in the largest unit of which it has at least two."""
    units = {"days": 86400, "hours": 3600, "minutes": 60}
    unit = next((name for name, length in units.items() if seconds >= 2 * length), "seconds")
    return f"about {max(2, round(seconds / units.get(unit, 1)))} {unit}"
