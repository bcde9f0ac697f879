"""The half of `FewShotModule` that serves `Trainer.validate`, `test` and `predict`."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from statistics import harmonic_mean
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import move_data_to_device
from torch import Tensor
from torchmetrics import MetricCollection

from lira_pl.adapters import Adapter, Features, Task
from lira_pl.adapters.base import Scorer
from lira_pl.adapters.task import take
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.datamodules.query_sets import QuerySet
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device, exact_float32
from lira_pl.metrics import standard_metrics
from lira_pl.metrics.functional import Outcomes
from lira_pl.modules.workers import ATTRIBUTES_KEY, is_worker, report_back

log = logging.getLogger(__name__)

Labelled = tuple[Features, Tensor]

_NOT_PERCENT = ("nll", "brier", "aurc")
_DECIMALS = 8  # More would only show float rounding, as in 57.99999999999999.


def clock() -> float:
    """Seconds, once the GPU has finished what it was given."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


class ScoringModule(LightningModule):
    """Fits an adapter on the datamodule's episode, unless it is already, and scores queries."""

    _REPORTED: tuple[str, ...] = (
        *("results", "validated", "history", "fit_seconds", "_scoring_seconds"),
    )

    def __init__(self, adapter: Adapter, log_metrics: bool):
        super().__init__()
        self.adapter, self.log_metrics = adapter, log_metrics
        self.scoring_identity: dict[str, Any] = {}  # What is not the default in how it is scored.
        # Of the latest test or validation. A further query set's keys start with its name and a /.
        self.results: dict[str, float] = {}
        self.tested: list[tuple[dict[str, float], Outcomes]] = []  # The same, by query set.
        self.validated: dict[str, float] = {}  # Of `Trainer.validate`, until the weights change.
        self.history: list[dict[str, float]] = []  # Of `Trainer.fit`, by epoch.
        self.fit_seconds = 0.0
        self._scoring_seconds: dict[int, float] = {}  # By query set.
        self._metrics: dict[int, MetricCollection] = {}  # By query set.
        self._new_class_logits: Scorer | None = None
        self._predictions: list[Tensor] | None = None  # Kept only by a worker, to send back.

    @property
    def outcomes(self) -> Outcomes:
        """Each image's prediction, confidence and so on, in the first query set."""
        return self.tested[0][1]

    @property
    def predict_seconds(self) -> float:
        return sum(self._scoring_seconds.values())

    def seconds_on(self, index: int) -> float:
        """The part of `predict_seconds` that one query set took."""
        return self._scoring_seconds[index]

    def forward(self, queries: Features) -> Tensor:
        """Logits for Q × D features by set."""
        return self.adapter(queries)

    @property
    def data(self) -> FewShotDataModule | None:
        data = getattr(self.trainer, "datamodule", None)
        return data if isinstance(data, FewShotDataModule) else None

    @property
    def episode(self) -> str | None:
        """The episode that the adapter was fitted on. It is part of the adapter's state."""
        return getattr(self.adapter, "fitted_episode", None)

    @contextmanager
    def _fitting_on(self, data: FewShotDataModule) -> Iterator[Task]:
        device = adapter_device(self.trainer.strategy.root_device)
        with torch.inference_mode(False), exact_float32(device):
            task = data.task(device)
            start = clock()
            yield task if self.adapter.tunable else replace(task, validation=None)
        self.adapter.fitted_episode, self.history, self.validated = data.episode, [], {}
        self.fit_seconds = clock() - start

    def _begin_scoring(self) -> None:
        """Fit the adapter if need be. `setup` is too early, since a checkpoint loads after it."""
        if self.data and self.episode != self.data.episode:
            if self.history:
                log.warning(
                    "%s was trained on another episode, so it starts again on this one. To score "
                    "the trained weights, use a datamodule with the same arguments.",
                    type(self.adapter).__name__,
                )
            with self._fitting_on(self.data) as task:
                self.adapter.fit(task)
        elif not self.adapter.is_fitted:
            raise LiraError("The adapter is not fitted. Give the Trainer a FewShotDataModule.")
        elif not self.data and self.trainer.world_size > 1:
            raise LiraError("With several processes, give the Trainer a FewShotDataModule.")
        self.results, self.tested, self._metrics, self._scoring_seconds = {}, [], {}, {}
        self._new_class_logits = None

    on_validation_start = on_test_start = on_predict_start = _begin_scoring

    def _query_set(self, index: int) -> QuerySet | None:
        """What a dataloader holds. Validation has the same classes as the first of a test."""
        return self.data.sampler.query_sets["test"][index] if self.data else None

    def _new_metrics(self, classes: int) -> MetricCollection:
        """Under DDP every process sees all the logits, so there is nothing to merge."""
        return standard_metrics(sync_on_compute=False)

    def test_step(self, batch: Labelled, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Callbacks get the logits as the step's output."""
        queries, labels = batch
        logits = self._logits(queries, dataloader_idx)
        if dataloader_idx not in self._metrics:
            self._metrics[dataloader_idx] = self._new_metrics(logits.shape[1]).to(logits.device)
        self._metrics[dataloader_idx].update(logits, labels)
        return logits

    def validation_step(self, batch: Labelled, batch_idx: int = 0) -> Tensor:
        return self.test_step(batch, batch_idx)

    def predict_step(
        self, batch: Features | Labelled, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        """Images × classes probabilities."""
        queries = batch if isinstance(batch, Mapping) else batch[0]
        return self._logits(queries, dataloader_idx).softmax(1)

    def on_predict_batch_end(self, outputs: Any, *_: Any, **__: Any) -> None:
        if self._predictions is not None:
            self._predictions.append(move_data_to_device(outputs, "cpu"))

    def on_test_epoch_end(self) -> None:
        self._log_results("")

    def on_validation_epoch_end(self) -> None:
        self._log_results("val_")
        # During `fit`, the weights that are tested later may be those of another epoch.
        self.validated = self.results if self.trainer.state.fn == "validate" else {}

    def _log_results(self, prefix: str) -> None:
        """Compute and log the metrics, with the names and the units of results.csv."""
        for index, metrics in self._metrics.items():
            outcomes: Any = metrics["accuracy"].outcomes
            results = {
                name: round(float(value) * (1 if name in _NOT_PERCENT else 100), _DECIMALS)
                for name, value in metrics.compute().items()
            }
            self.tested.append((results, outcomes))
            queries = self._query_set(index)
            start = f"{queries.name if queries else index}/" if index else ""
            self.results |= {start + name: value for name, value in results.items()}
            if queries and queries.classes == "new":
                both = [one["accuracy"] for one, _ in self.tested]
                self.results["harmonic_mean"] = float(harmonic_mean(both))
            self._log_exactly({} if prefix else {f"{start}n_test": len(outcomes.correct)})
        self._log_exactly({prefix + name: value for name, value in self.results.items()})

    def _log_exactly(self, values: Mapping[str, float]) -> None:
        for name, value in values.items() if self.log_metrics else ():
            exact = torch.tensor(value, dtype=torch.float64, device=self.device)
            self.log(name, exact, sync_dist=self.trainer.world_size > 1)

    def _logits(self, queries: Features, index: int) -> Tensor:
        """Under DDP each process scores its share of the batch, and then they all have it whole."""
        start, ranks = clock(), self.trainer.world_size
        if ranks == 1:
            logits = self._own_logits(queries, index)
        else:
            rows = torch.arange(len(queries["original"])).tensor_split(ranks)[self.global_rank]
            own = self._own_logits(take(queries, rows), index) if len(rows) else None
            shares: list[Any] = [None] * ranks
            with torch.inference_mode(False):  # gloo writes into its buffers from another thread.
                torch.distributed.all_gather_object(shares, None if own is None else own.cpu())
            logits = torch.cat([share for share in shares if share is not None]).to(self.device)
        self._scoring_seconds[index] = self._scoring_seconds.get(index, 0) + clock() - start
        return logits

    def _own_logits(self, queries: Features, index: int) -> Tensor:
        """Among the query set's own classes. The others are masked before any softmax."""
        data, its = self.data, self._query_set(index)
        with exact_float32(self.device), self._own_precision():
            if data and its and its.classes == "new":
                classes, scorer = len(its.class_names), self._scorer_of_new_classes(data)
                return self.adapter.checked_logits(queries, classes, scorer)
            logits = self.adapter.checked_logits(queries, len(data.class_names) if data else None)
        return logits[:, its.columns] if its and its.columns else logits

    def _scorer_of_new_classes(self, data: FewShotDataModule) -> Scorer:
        if not self._new_class_logits:
            with torch.inference_mode(False), self.adapter.seeded(data.seed):
                task = data.task(adapter_device(self.trainer.strategy.root_device))
                task = replace(task, validation=None).clone()
                text = data.sampler.new_text.to(task.text.device, copy=True)
                self._new_class_logits = self.adapter.for_new_classes(task, text)
        return self._new_class_logits

    def _own_precision(self) -> AbstractContextManager:
        """Mixed precision is for a user's networks. It would only spoil a built-in method."""
        is_built_in = self.adapter.is_built_in()
        return torch.autocast(self.device.type, enabled=False) if is_built_in else nullcontext()

    def setup(self, stage: str) -> None:
        if self.trainer.precision in ("64-true", "16-true", "bf16-true"):
            raise LiraError(
                f"Adapters keep float32 features, and precision={self.trainer.precision!r} would "
                "convert them. Leave it out, or choose a mixed precision."
            )
        if is_worker(self.trainer):
            self._predictions = [] if stage == "predict" else None
            report_back(self.trainer, self._attributes, self._predictions)

    def _attributes(self) -> dict[str, Any]:
        """What a Trainer's call leaves on the module, as plain values and tensors."""
        found = {name: getattr(self, name) for name in self._REPORTED}
        return found | {"tested": [[results, [*seen]] for results, seen in self.tested]}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A worker's report comes this way too, and holds weights only after `Trainer.fit`."""
        if ATTRIBUTES_KEY not in state_dict:
            self.validated = {}
            return super().load_state_dict(state_dict, *args, **kwargs)
        weights = dict(state_dict)
        for name, value in weights.pop(ATTRIBUTES_KEY).items():
            setattr(self, name, value)
        self.tested = [(results, Outcomes(*seen)) for results, seen in self.tested]
        return super().load_state_dict(weights, *args, **kwargs) if weights else None

    def teardown(self, stage: str) -> None:
        self.adapter.eval()  # Lightning has put back the mode from before the adapter was fitted.
        self._new_class_logits = None  # A function cannot be pickled.

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A Trainer on a Mac chooses MPS, on which adapters cannot run."""
        args = tuple(adapter_device(x) if isinstance(x, torch.device) else x for x in args)
        return super().to(*args, **kwargs)
