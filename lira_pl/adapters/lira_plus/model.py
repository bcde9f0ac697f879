"""lira-plus, this project's own training-free adapter. docs/lira-plus.md describes it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, NamedTuple

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat
from torch import Tensor

from lira_pl.adapters.base import Adapter, Scorer, calibrated, learned, part
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.census import Census
from lira_pl.adapters.lira_plus.coefficients import (
    DOUBT,
    QUERIES_PER_TASK,
    REACH,
    CoefficientFit,
    Coefficients,
    ScoredTask,
    linear_prediction,
)
from lira_pl.adapters.lira_plus.correction import hedged, most_probable_factors
from lira_pl.adapters.lira_plus.evidence import DISTANCES, TaskEvidence
from lira_pl.adapters.lira_plus.reach import Reach
from lira_pl.adapters.task import Features, FeatureSet, Task, further_sets, take

# The decay was chosen by leaving datasets out. No task of a pool is shifted, so the reach is
# fixed, at two deviations: log 2 is 0.693.
FIT = CoefficientFit(
    "coefficients",
    promise_weight=5.0,
    decay=3e-4,
    steps=100,
    tolerance=1e-6,
    starts_level=True,
    fixed={REACH: {"constant": 0.693}},
)

_MOST_HELD_OUT_SCORES = 2_000_000  # Far more than a few weights need.
# So are this many held-out images, in all and for each class. Further folds are then left out.
_ENOUGH_HELD_OUT, _ENOUGH_FOR_A_CLASS = 4096, 32
# The deviation of a correction that can only flatten. Classes that overlap in one direction and
# are far apart in the others make the signal look better than it is.
_CAUTION = 0.5


def _checked(coefficients: Coefficients) -> Coefficients:
    streams, known = {*coefficients} - {DOUBT, REACH}, {*TaskEvidence.STREAMS}
    descriptors = {name for row in coefficients.values() for name in row}
    if not (streams and streams <= known and descriptors <= {*TaskEvidence.DESCRIPTORS}):
        raise ValueError(
            f"the streams are {', '.join(TaskEvidence.STREAMS)}, and each has a coefficient for "
            f"any of {', '.join(TaskEvidence.DESCRIPTORS)}"
        )
    return coefficients


class _HeldOutScores(NamedTuple):
    """Of the support images that some fold holds out."""

    parts: Tensor  # Weighted.
    rows: Tensor
    distances: Tensor  # Empty, unless the classes were located.


@dataclass(eq=False)
class LiraPlus(Adapter):
    """The task's description predicts each stream's weight, and cross-validation corrects that."""

    coefficients: Annotated[Coefficients, AfterValidator(_checked)] = calibrated("lira-plus")
    # The prior's deviations for the corrections to the log weights:
    weight_deviation: NonNegativeFloat = 0.2  # each stream's own,
    scale_deviation: NonNegativeFloat = 0.05  # the one that all streams share,
    set_deviation: NonNegativeFloat = 0.3  # and each feature set's own.
    folds: Literal[0] | Annotated[int, Field(ge=2)] = 4  # With 0 the weights stay as predicted.
    features: FeatureSet = "original"  # The set that stands for the backbone's own in the images.
    further_sets: list[FeatureSet] | None = None  # By default, all that the backbone gives.

    evidence: TaskEvidence = part(TaskEvidence)
    reach: Reach = part(Reach)  # It stays blank if the coefficients have no such row.
    correction: Tensor = learned()  # One factor for each part of each stream.
    doubt: float = learned()

    allows_empty_classes = True

    def fit(self, task: Task) -> None:
        census = Census.of(task)
        # A far query may simply be of a class that has no image to hold out.
        locate = bool(REACH in self.coefficients and self.folds and (census.counts > 1).all())
        self.evidence.fit(task, self.image_sets(task), locate)
        odds = self._predicted(DOUBT, self.evidence) if DOUBT in self.coefficients else 0.0
        self.doubt = odds / (1 + odds)
        held_out = self._held_out(task, locate)
        self.correction = self._cross_validated_factors(census, held_out)
        if held_out and locate and task.classes > 1:
            nll, deviations = self.evidence.names.nll, self._predicted(REACH, self.evidence)
            self.reach.fit(held_out.distances, held_out.rows, census, nll, deviations)

    def logits(self, queries: Features) -> Tensor:
        streams = self.evidence.streams(queries, self.reach.is_fitted)
        parts = self._weighted_parts(self.evidence, streams)
        logits = (self.correction[:, None, None] * parts).sum(0)
        if self.reach.is_fitted:
            logits = self.reach(logits, streams["zero_shot"][0], streams[DISTANCES])
        return hedged(logits, self.doubt)

    def for_new_classes(self, task: Task, text: Tensor) -> Scorer:
        """They are classes with no image. The base shots show what each name says of any image."""
        whole = type(self)(**self.settings)
        whole.fit(replace(task, text=torch.cat([task.text, text])))
        return lambda queries: whole(queries)[:, task.classes :]

    @classmethod
    def calibrate(
        cls, pool: Iterable[PoolTask], settings: Mapping[str, Any], **options: Any
    ) -> Entry:
        adapter = cls(**settings)
        return FIT([adapter.score(one) for one in pool])

    def score(self, one: PoolTask) -> ScoredTask:
        evidence = TaskEvidence()
        evidence.fit(one.task, self.image_sets(one.task))
        rows = torch.arange(QUERIES_PER_TASK) * len(one.labels) // QUERIES_PER_TASK
        streams = {s: x.sum(0) for s, x in evidence.streams(take(one.queries, rows)).items()}
        leads = ScoredTask.leads_of(streams, one.labels[rows])
        return ScoredTask(one.dataset, evidence.descriptors, leads)

    def image_sets(self, task: Task) -> list[FeatureSet]:
        further = further_sets(task.support) if self.further_sets is None else self.further_sets
        return list(dict.fromkeys([self.features, *further]))

    @property
    def required_sets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().required_sets, *(self.further_sets or ())]))

    @property
    def feature_sets(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.required_sets, *self.evidence.sets]))

    @property
    def _streams(self) -> list[str]:
        return [name for name in self.coefficients if name not in (DOUBT, REACH)]

    def _predicted(self, row: str, evidence: TaskEvidence) -> float:
        return math.exp(linear_prediction(self.coefficients[row], evidence.descriptors))

    def _weighted_parts(self, evidence: TaskEvidence, streams: Mapping[str, Tensor]) -> Tensor:
        """parts × Q × C, each times the predicted weight of its stream."""
        return torch.cat([streams[s] * self._predicted(s, evidence) for s in self._streams])

    def _held_out(self, task: Task, locate: bool = False) -> _HeldOutScores | None:
        stride = len(task.labels) * task.classes // _MOST_HELD_OUT_SCORES + 1
        enough = max(_ENOUGH_HELD_OUT, _ENOUGH_FOR_A_CLASS * task.classes)
        parts, rows, distances = [], [], [task.text.new_empty(0)]
        for smaller, held_out in task.folds(self.folds) if self.folds and len(task.labels) else ():
            evidence = type(self.evidence)()
            evidence.fit(smaller, self.image_sets(task), locate)
            rows.append(held_out[::stride])
            streams = evidence.streams(take(task.as_queries, rows[-1]), locate)
            parts.append(self._weighted_parts(evidence, streams))
            distances += [streams[DISTANCES]] if locate else []
            if stride * sum(map(len, rows)) >= enough:
                break
        if not rows:
            return None
        return _HeldOutScores(torch.cat(parts, 1), torch.cat(rows), torch.cat(distances))

    def _cross_validated_factors(self, census: Census, held_out: _HeldOutScores | None) -> Tensor:
        """A class with nothing held out could only lose, so it takes no part.

        The factors serve the small classes too, so the rows are weighted as a balanced support set
        whose classes each have the harmonic mean of the counts.
        """
        prior = self._prior().to(census.counts.device)
        if not held_out:
            return prior.new_ones(len(prior))
        parts, rows, _ = held_out
        labels, weights = census.labels[rows], census.weights[rows]
        counts = torch.zeros_like(census.counts).index_add_(0, labels, weights)
        weights = weights / (1 / counts.clamp(min=1)).mean() / counts[labels]
        labels = ((counts > 0).cumsum(0) - 1)[labels]
        return most_probable_factors(parts[:, :, counts > 0], labels, weights, prior, self.doubt)

    def _prior(self) -> Tensor:
        """parts × causes: how far a cause of one standard deviation moves each log weight."""
        blocks = []
        for name in self._streams:
            parts = len(self.evidence.sets) if name == "images" else 1
            alone = self.set_deviation * (parts > 1) * torch.eye(parts)
            blocks.append(torch.cat([torch.full((parts, 1), self.weight_deviation), alone], 1))
        separate = torch.block_diag(*blocks)
        shared = torch.tensor([self.scale_deviation, _CAUTION])
        return torch.cat([separate, shared.expand(len(separate), 2)], 1)
