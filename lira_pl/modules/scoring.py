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

from lira_pl.adapters import Adapter, Features, Task, TowerAdapter
from lira_pl.adapters.base import Scorer
from lira_pl.adapters.calibrators import PostHoc
from lira_pl.adapters.recipes import Recipe
from lira_pl.adapters.task import copied, take
from lira_pl.adapters.zero_shot import leaves_new_classes_to_zero_shot
from lira_pl.datamodules.few_shot import FewShotDataModule
from lira_pl.datamodules.query_sets import QuerySet
from lira_pl.errors import LiraError
from lira_pl.hardware import adapter_device, exact_float32
from lira_pl.metrics.functional import Outcomes
from lira_pl.modules.measuring import Measures, ScoringOptions
from lira_pl.modules.workers import ATTRIBUTES_KEY, is_worker, report_back
from lira_pl.storage.hashing import fingerprint

log = logging.getLogger(__name__)

Labelled = tuple[Features, Tensor]

_DRAWS_SEED = 2**32 - 1  # Unlike an episode's, so that the queries' draws are not the support's.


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

    def __init__(self, adapter: Adapter, log_metrics: bool, options: ScoringOptions):
        super().__init__()
        self.adapter, self.log_metrics = adapter, log_metrics
        self.options, self.scoring_identity = options, options.identity
        # A method with `prediction_sets` makes its own, and needs no folds for them.
        self._has_own_sets = hasattr(adapter, "prediction_sets")
        if self._has_own_sets and options.coverage and options.set_score != "lac":
            raise LiraError(
                f"{type(adapter).__name__} makes its own sets, so leave out --set-score for it."
            )
        wants_scores = options.coverage and not self._has_own_sets
        self.post_hoc = PostHoc(options.calibrator, options.set_score if wants_scores else None)
        self._draws = torch.Generator()  # For APS.
        # Of the latest test or validation. A further query set's keys start with its name and a /.
        self.results: dict[str, float] = {}
        self.tested: list[tuple[dict[str, float], Outcomes]] = []  # The same, by query set.
        self.validated: dict[str, float] = {}  # Of `Trainer.validate`, until the weights change.
        self.history: list[dict[str, float]] = []  # Of `Trainer.fit`, by epoch.
        self.fit_seconds = 0.0
        self._scoring_seconds: dict[int, float] = {}  # By query set.
        self._metrics: dict[int, Measures] = {}  # By query set.
        self._new_class_logits: Scorer | None = None
        # By dataloader. They are kept only by a worker, to send back.
        self._predictions: dict[int, list[Tensor]] | None = None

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
        """Calibrated logits for Q × D features by set."""
        return self.post_hoc(self.adapter(queries), queries)

    def predict_set(self, queries: Features, coverage: float) -> Tensor:
        """Q × C booleans, once a module that was given a `coverage` has been fitted or tested."""
        if coverage not in self.options.coverage:
            raise LiraError(f"Give the FewShotModule coverage=[{coverage}], and fit or test it.")
        with torch.no_grad():
            return self._sets(queries, self(queries))[self.options.coverage.index(coverage)]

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
        if self.data and isinstance(self.adapter, TowerAdapter):
            raw: Any = self.data.source.raw_inputs
            self.adapter.attach(raw.towers)  # A checkpoint does not hold them.
        self._calibrate()
        self._draws.manual_seed(_DRAWS_SEED)
        self._metrics, self._scoring_seconds = {}, {}
        self._new_class_logits = None

    on_validation_start = on_test_start = on_predict_start = _begin_scoring

    def _recipe_of_folds(self, data: FewShotDataModule) -> Recipe:
        raise NotImplementedError

    def _calibrate(self) -> None:
        """Fit the calibrator and the sets' scores, unless they are of this episode already."""
        post_hoc, data = self.post_hoc, self.data
        if not (post_hoc.is_needed and data):
            return
        recipe = self._recipe_of_folds(data)
        made_for = fingerprint([data.episode, recipe.settings.get("epochs")])
        if post_hoc.is_ready and post_hoc.made_for == made_for:
            return
        device, start = adapter_device(self.trainer.strategy.root_device), clock()
        with torch.inference_mode(False), exact_float32(device), self._own_precision():
            task = data.task(device)
            task = task if self.adapter.tunable else replace(task, validation=None)
            post_hoc.fit(recipe.build, task, made_for)
        self.fit_seconds += clock() - start

    def _query_set(self, index: int) -> QuerySet | None:
        """What a dataloader holds. Validation has the same classes as the first of a test."""
        return self.data.sampler.query_sets["test"][index] if self.data else None

    def test_step(self, batch: Labelled, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Callbacks get the logits as the step's output."""
        queries, labels = batch
        logits = self._logits(queries, dataloader_idx)
        if dataloader_idx not in self._metrics:
            self._metrics[dataloader_idx] = Measures(self.options, logits.shape[1], logits.device)
        sets = self._sets(queries, logits, self._query_set(dataloader_idx))
        self._metrics[dataloader_idx].update(logits, labels, sets)
        return logits

    def _sets(self, queries: Features, logits: Tensor, its: QuerySet | None = None) -> list[Tensor]:
        """For each coverage. New classes have no shots, and so no sets."""
        if not (levels := self.options.coverage) or (its and its.classes == "new"):
            return []
        kept = its.columns if its and its.columns else slice(None)
        if self._has_own_sets:
            adapter: Any = self.adapter
            with exact_float32(self.device), self._own_precision(), adapter.seeded(0):
                return [adapter.prediction_sets(copied(queries), at)[:, kept] for at in levels]
        scores = self.post_hoc.scores_of(logits, self._draws)
        return [scores <= self.post_hoc.thresholds(level)[kept] for level in levels]

    def validation_step(self, batch: Labelled, batch_idx: int = 0) -> Tensor:
        return self.test_step(batch, batch_idx)

    def predict_step(
        self, batch: Features | Labelled, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        """Images × classes probabilities."""
        queries = batch if isinstance(batch, Mapping) else batch[0]
        return self._logits(queries, dataloader_idx).softmax(1)

    def on_predict_batch_end(
        self, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._predictions is not None:
            on_cpu = move_data_to_device(outputs, "cpu")
            self._predictions.setdefault(dataloader_idx, []).append(on_cpu)

    def on_test_epoch_end(self) -> None:
        self._log_results("")

    def on_validation_epoch_end(self) -> None:
        self._log_results("val_")
        # During `fit`, the weights that are tested later may be those of another epoch.
        self.validated = self.results if self.trainer.state.fn == "validate" else {}

    def _log_results(self, prefix: str) -> None:
        """Compute and log the metrics, with the names and the units of results.csv."""
        self.results, self.tested = {}, []
        for index, metrics in self._metrics.items():
            results, outcomes = metrics.results(), metrics.outcomes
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
            logits = self.post_hoc(logits, queries)
        return logits[:, its.columns] if its and its.columns else logits

    def _scorer_of_new_classes(self, data: FewShotDataModule) -> Scorer:
        if not self._new_class_logits:
            with torch.inference_mode(False), self.adapter.seeded(data.seed):
                task = data.task(adapter_device(self.trainer.strategy.root_device))
                new_names = data.source.class_names[task.classes :]
                raw = task.raw and replace(task.raw, new_class_names=new_names)
                task = replace(task, validation=None, raw=raw).clone()
                text = data.sampler.new_text.to(task.text.device, copy=True)
                clip = Adapter.for_new_classes(self.adapter, task, text)
                own = self.adapter.for_new_classes(task, text)
            # The method's temperature would not suit the zero-shot logits that stand in for it.
            stands_in = leaves_new_classes_to_zero_shot(type(self.adapter))
            self._new_class_logits = own if stands_in else lambda x: self.post_hoc(own(x), x, clip)
        return self._new_class_logits

    def _own_precision(self) -> AbstractContextManager:
        """Mixed precision is for towers and a user's networks. It would spoil other methods."""
        is_exact = self.adapter.is_built_in() and not isinstance(self.adapter, TowerAdapter)
        return torch.autocast(self.device.type, enabled=False) if is_exact else nullcontext()

    def setup(self, stage: str) -> None:
        if self.trainer.precision in ("64-true", "16-true", "bf16-true"):
            raise LiraError(
                f"Adapters keep float32 features, and precision={self.trainer.precision!r} would "
                "convert them. Leave it out, or choose a mixed precision."
            )
        if is_worker(self.trainer):
            self._predictions = {} if stage == "predict" else None
            report_back(self.trainer, self._report, self._predictions)

    def _report(self) -> dict[str, Any]:
        """What a Trainer's call leaves on the module, as plain values and tensors."""
        found = {name: getattr(self, name) for name in self._REPORTED}
        found["tested"] = [[results, [*seen]] for results, seen in self.tested]
        return self.state_dict() | {ATTRIBUTES_KEY: found}

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        """A worker's report comes this way too."""
        if ATTRIBUTES_KEY not in state_dict:
            self.validated = {}
            return super().load_state_dict(state_dict, *args, **kwargs)
        weights = dict(state_dict)
        for name, value in weights.pop(ATTRIBUTES_KEY).items():
            setattr(self, name, value)
        self.tested = [(results, Outcomes(*seen)) for results, seen in self.tested]
        return super().load_state_dict(weights, *args, **kwargs)

    def teardown(self, stage: str) -> None:
        self.adapter.eval()  # Lightning has put back the mode from before the adapter was fitted.
        self._new_class_logits = None  # A function cannot be pickled.

    def __getstate__(self) -> dict[str, Any]:
        """`ddp_spawn` pickles the module, and torch cannot send a generator to a new process."""
        return super().__getstate__() | {"_draws": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_draws": torch.Generator()})

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A Trainer on a Mac chooses MPS, on which adapters cannot run."""
        args = tuple(adapter_device(x) if isinstance(x, torch.device) else x for x in args)
        return super().to(*args, **kwargs)
