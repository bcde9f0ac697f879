"""lira-plus-pile: lira-plus, corrected by the neighbours that an image has in a pile."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import torch
from pydantic import AfterValidator
from torch import Tensor

from lira_pl.adapters.base import calibrated, learned, part
from lira_pl.adapters.calibration import PoolTask
from lira_pl.adapters.constants import Entry
from lira_pl.adapters.lira_plus.model import LiraPlus
from lira_pl.adapters.lira_plus.objective import Coefficients, linear_prediction
from lira_pl.adapters.lira_plus.pile.calibration import ScoredTask, fit_coefficients
from lira_pl.adapters.lira_plus.pile.drawing import with_a_pile
from lira_pl.adapters.lira_plus.pile.evidence import DESCRIPTORS, PileEvidence
from lira_pl.adapters.lira_plus.pile.fusion import STREAMS, TERMS, fused, term_values
from lira_pl.adapters.task import Features, Task, require_sets


def _checked(coefficients: Coefficients) -> Coefficients:
    used = {name for row in coefficients.values() for name in row}
    if {*coefficients} != {*TERMS} or not used <= {*DESCRIPTORS}:
        raise ValueError(
            f"each of {', '.join(TERMS)} has a coefficient for any of {', '.join(DESCRIPTORS)}"
        )
    return coefficients


@dataclass(eq=False)
class LiraPlusPile(LiraPlus):
    """It takes every setting of lira-plus. With no unlabelled image, it is lira-plus."""

    pile_coefficients: Annotated[Coefficients, AfterValidator(_checked)] = calibrated(
        "lira-plus-pile"
    )

    pile: PileEvidence = part(PileEvidence)
    pile_terms: Tensor = learned()

    learns_from_unlabelled = True

    def fit(self, task: Task) -> None:
        super().fit(task)
        if task.unlabelled and task.has_unlabelled:
            self.fit_pile(task, task.unlabelled)

    def fit_pile(self, task: Task, pile: Features) -> None:
        """Learn from this pile in place of any other. The adapter is already fitted on `task`."""
        require_sets(pile, self.feature_sets, "Learning from unlabelled images")
        self.pile.fit(task, {name: pile[name] for name in self.feature_sets}, super().logits)
        rows = (self.pile_coefficients[term] for term in TERMS)
        exponents = [linear_prediction(row, self.pile.descriptors) for row in rows]
        self.pile_terms = term_values(task.text.new_tensor(exponents), self.pile.trust)

    def logits(self, queries: Features) -> Tensor:
        if not self.pile.is_fitted:
            return super().logits(queries)
        return fused(self.pile_streams(queries), self.pile_terms)

    def pile_streams(self, queries: Features) -> Tensor:
        """STREAMS × Q × C, before their weights."""
        own = super().logits(queries)
        streams = {"own": own} | self.pile.streams(queries, own)
        return torch.stack([streams[name] for name in STREAMS])

    @classmethod
    def calibrate(
        cls, pool: Iterable[PoolTask], settings: Mapping[str, Any], **options: Any
    ) -> Entry:
        blank = cls(**settings, pile_coefficients={term: {} for term in TERMS})
        return fit_coefficients(blank.score_with_piles(pool))

    def score_with_piles(self, pool: Iterable[PoolTask]) -> list[ScoredTask]:
        """What the fit of `pile_coefficients` needs to know. It does not depend on them."""
        generator, scored = torch.Generator().manual_seed(0), []
        for whole in pool:
            _, one = with_a_pile(whole, generator)
            self.fit(one.task)
            streams, labels = self.pile_streams(one.queries).cpu(), one.labels.cpu()
            scored.append(
                ScoredTask(one.dataset, self.pile.descriptors, self.pile.trust, streams, labels)
            )
        return scored
