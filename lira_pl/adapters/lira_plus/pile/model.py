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
from lira_pl.adapters.lira_plus.coefficients import (
    DOUBT,
    CoefficientFit,
    Coefficients,
    ScoredTask,
    linear_prediction,
)
from lira_pl.adapters.lira_plus.correction import hedged
from lira_pl.adapters.lira_plus.model import LiraPlus
from lira_pl.adapters.lira_plus.pile.drawing import with_a_pile
from lira_pl.adapters.lira_plus.pile.evidence import DESCRIPTORS, PileEvidence
from lira_pl.adapters.task import Features, Task, require_sets

STREAMS = ("own", "neighbours", "evening", "shares")
TERMS = (*STREAMS, DOUBT)  # The rows of the coefficients.


def by_trust(terms: Tensor, trust: Tensor | float) -> Tensor:
    """Of … × TERMS, the first becomes w^trust and the others w·trust. At 0 the pile is ignored."""
    return torch.cat([terms[..., :1] ** trust, trust * terms[..., 1:]], -1)


# The promise's weight and the decay were chosen by leaving datasets out.
PILE_FIT = CoefficientFit(
    "pile_coefficients", promise_weight=1.2, decay=2e-3, steps=60, tolerance=1e-5, scaled=by_trust
)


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
    pile_terms: Tensor = learned()  # The streams' weights, and then the doubt.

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
        exponents = task.text.new_tensor(
            [linear_prediction(r, self.pile.descriptors) for r in rows]
        )
        terms = torch.cat([exponents[:-1].exp(), exponents[-1:].sigmoid()])
        self.pile_terms = by_trust(terms, self.pile.trust)

    def logits(self, queries: Features) -> Tensor:
        if not self.pile.is_fitted:
            return super().logits(queries)
        streams = torch.stack([*self.pile_streams(queries).values()])
        return hedged((self.pile_terms[:-1, None, None] * streams).sum(0), self.pile_terms[-1])

    def pile_streams(self, queries: Features) -> dict[str, Tensor]:
        """The `STREAMS`, each Q × C, before their weights."""
        own = super().logits(queries)
        return {"own": own} | self.pile.streams(queries, own)

    @classmethod
    def calibrate(
        cls, pool: Iterable[PoolTask], settings: Mapping[str, Any], **options: Any
    ) -> Entry:
        blank = cls(**settings, pile_coefficients={term: {} for term in TERMS})
        return PILE_FIT(blank.score_with_piles(pool))

    def score_with_piles(self, pool: Iterable[PoolTask]) -> list[ScoredTask]:
        """What the fit of `pile_coefficients` needs to know. It does not depend on them."""
        generator, scored = torch.Generator().manual_seed(0), []
        for whole in pool:
            _, one = with_a_pile(whole, generator)
            self.fit(one.task)
            leads = ScoredTask.leads_of(self.pile_streams(one.queries), one.labels)
            scored.append(ScoredTask(one.dataset, self.pile.descriptors, leads, self.pile.trust))
        return scored
