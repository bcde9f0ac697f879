"""lira-plus, this project's own training-free adapter. docs/lira-plus.md describes it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import torch
from pydantic import AfterValidator, Field, NonNegativeFloat
from torch import Tensor

from lira_pl.adapters.base import Adapter, calibrated, learned
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.coefficients import DOUBT, ScoredTask, fit_coefficients
from lira_pl.adapters.lira_plus.correction import hedged, most_probable_factors
from lira_pl.adapters.lira_plus.evidence import Evidence
from lira_pl.adapters.lira_plus.first_version import FirstEvidence
from lira_pl.adapters.lira_plus.objective import Coefficients, linear_prediction
from lira_pl.adapters.task import Features, FeatureSet, Task, further_sets, take

_MOST_HELD_OUT_SCORES = 2_000_000  # Far more than a few weights need.
_FEW_IMAGES = 10  # With more support images, `scale_doubt` falls in proportion.

AnyEvidence = Evidence | FirstEvidence


def _evidence_for(coefficients: Coefficients) -> type[AnyEvidence]:
    """The coefficients name their streams, so those of the first version still select it."""
    streams = {*coefficients} - {DOUBT}
    descriptors = {name for row in coefficients.values() for name in row}
    for kind in (Evidence, FirstEvidence):
        if streams and streams <= {*kind.STREAMS} and descriptors <= {*kind.DESCRIPTORS}:
            return kind
    raise ValueError(
        f"the streams are {', '.join(Evidence.STREAMS)}, and each has a coefficient for any of "
        + ", ".join(Evidence.DESCRIPTORS)
    )


def _checked(coefficients: Coefficients) -> Coefficients:
    _evidence_for(coefficients)
    return coefficients


@dataclass(eq=False)
class LiraPlus(Adapter):
    """The task's description predicts each stream's weight, and cross-validation corrects that."""

    coefficients: Annotated[Coefficients, AfterValidator(_checked)] = calibrated("lira-plus")
    # The prior's deviations for the corrections to the log weights:
    weight_deviation: NonNegativeFloat = 0.2  # each stream's own,
    scale_deviation: NonNegativeFloat = 0.05  # the one that all streams share,
    set_deviation: NonNegativeFloat = 0.3  # and each feature set's own.
    scale_doubt: Annotated[float, Field(ge=0, lt=1)] = 0.4  # If no coefficients predict it.
    folds: Literal[0] | Annotated[int, Field(ge=2)] = 4  # With 0 the weights stay as predicted.
    features: FeatureSet = "original"  # The set that stands for the backbone's own in the images.
    further_sets: list[FeatureSet] | None = None  # By default, all that the backbone gives.

    evidence: AnyEvidence = field(init=False, repr=False)
    correction: Tensor = learned()  # One factor for each part of each stream.
    doubt: float = learned()

    allows_empty_classes = True

    def __post_init__(self) -> None:
        self.evidence = _evidence_for(self.coefficients)()

    def fit(self, task: Task) -> None:
        self.evidence.fit(task, self.image_sets(task))
        self.doubt = self._doubt(len(task.labels))
        self.correction = self._cross_validated_factors(task)

    def logits(self, queries: Features) -> Tensor:
        parts = self._weighted_parts(self.evidence, queries)
        return hedged((self.correction[:, None, None] * parts).sum(0), self.doubt)

    @classmethod
    def calibrate(
        cls, pool: Iterable[PoolTask], settings: Mapping[str, Any], **options: Any
    ) -> Entry:
        adapter = cls(**settings)
        return fit_coefficients([adapter.score(one) for one in pool])

    def score(self, one: PoolTask) -> ScoredTask:
        """All that the fit of the coefficients needs to know about a task of the pool."""
        evidence = Evidence()
        evidence.fit(one.task, self.image_sets(one.task))
        return ScoredTask.of(one, evidence)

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
        return [name for name in self.coefficients if name != DOUBT]

    def _predicted(self, row: str, evidence: AnyEvidence) -> float:
        return math.exp(linear_prediction(self.coefficients[row], evidence.descriptors))

    def _doubt(self, images: int) -> float:
        if DOUBT not in self.coefficients:
            return self.scale_doubt * _FEW_IMAGES / max(images, _FEW_IMAGES)
        odds = self._predicted(DOUBT, self.evidence)
        return odds / (1 + odds)

    def _weighted_parts(self, evidence: AnyEvidence, queries: Features) -> Tensor:
        """parts × Q × C, each times the predicted weight of its stream."""
        streams = evidence.streams(queries)
        return torch.cat([streams[s] * self._predicted(s, evidence) for s in self._streams])

    def _cross_validated_factors(self, task: Task) -> Tensor:
        prior = self._prior().to(task.text.device)
        stride = len(task.labels) * task.classes // _MOST_HELD_OUT_SCORES + 1
        parts, rows = [], []
        for smaller, held_out in task.folds(self.folds) if self.folds and len(task.labels) else ():
            evidence = type(self.evidence)()
            evidence.fit(smaller, self.image_sets(task))
            rows.append(held_out[::stride])
            parts.append(self._weighted_parts(evidence, take(task.as_queries, rows[-1])))
        if not rows:
            return prior.new_ones(len(prior))
        tried, weights = self.evidence.trial(task, torch.cat(rows))
        labels = (tried.cumsum(0) - 1)[task.labels[torch.cat(rows)]]
        # Coefficients that predict no doubt were fitted without one, so they are corrected so too.
        doubt = self.doubt if DOUBT in self.coefficients else 0
        return most_probable_factors(
            torch.cat(parts, 1)[:, :, tried], labels, weights, prior, doubt
        )

    def _prior(self) -> Tensor:
        """parts × causes: how far a cause of one standard deviation moves each log weight."""
        blocks = []
        for name in self._streams:
            parts = len(self.evidence.sets) if name == "images" else 1
            together = self.weight_deviation * (name not in self.evidence.UNTESTABLE)
            alone = self.set_deviation * (parts > 1) * torch.eye(parts)
            blocks.append(torch.cat([torch.full((parts, 1), float(together)), alone], 1))
        separate = torch.block_diag(*blocks)
        shared = torch.tensor([self.scale_deviation, self.evidence.CAUTION])
        return torch.cat([separate, shared.expand(len(separate), 2)], 1)
