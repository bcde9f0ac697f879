"""The sorted pile at one moment: its status, its rows, and what to ask next."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, zip_longest

import torch
from torch import Tensor

from lira_pl.classifier.model import Decision, Prediction
from lira_pl.labelling.audit import Certificate
from lira_pl.labelling.evidence import Evidence
from lira_pl.labelling.journal.record import Answer, Forecast
from lira_pl.labelling.learning.learner import UNLABELLED, Learner
from lira_pl.labelling.pile import Pile

_MORE_LIKELY_THAN_NOT = 0.5  # No guess under this confidence is accepted.


@dataclass(frozen=True)
class Status:
    images: int  # Readable ones.
    unreadable: int
    labels: int  # Images of the pile that a person has labelled.
    accuracy: float  # The estimate for the whole pile, where a person's labels count as right.
    low: float  # The accuracy is under this about one time in ten,
    high: float  # and over this as often.
    target: float
    reached: bool  # By `low`, or during an audit by the certificate.
    done: bool  # It is reached and no answer looks wrong, or nothing is left to ask.
    certificate: Certificate | None  # During an audit.
    untested: int  # The target cannot be reached by `low` before this many more answers.

    def __str__(self) -> str:
        estimate = (
            f"With {self.labels} of {self.images} images labelled, about {self.accuracy:.1%} of "
            f"the pile is right (likely {self.low:.1%} to {self.high:.1%})."
        )
        return f"{estimate}\n{self.verdict}"

    @property
    def verdict(self) -> str:
        if self.certificate:
            return str(self.certificate)
        target = f"The target of {100 * self.target:g}%"
        if self.reached:
            return f"{target} has been reached."
        if self.low >= self.target:
            return f"{target} seems to be met. Answer {self.untested} more to test the estimate."
        return f"{target} has not been reached yet."


class Snapshot:
    def __init__(self, pile: Pile, learner: Learner, evidence: Evidence, target: float):
        self.pile, self.learner, self.evidence, self.target = pile, learner, evidence, target
        rows, audit = len(pile.pictures), evidence.audit
        self.labels = evidence.outcomes(evidence.answers, rows)
        self.labelled = self.labels != UNLABELLED
        # An audit certifies the guesses that it began with, so its answers teach nothing yet.
        frozen = evidence.outcomes(dict(enumerate(audit.guesses)) if audit else {}, rows)
        taught = self.labels.where(frozen == UNLABELLED, UNLABELLED)
        text_logits = pile.text_logits(evidence.classes)
        self.assessment = learner.assess(text_logits, taught, evidence.trials, self.labelled)
        self.guesses = frozen.where(frozen != UNLABELLED, self.assessment.guesses)
        self.confidence = self.assessment.probabilities.gather(1, self.guesses[:, None])[:, 0]
        self.outcomes = self.labels.where(self.labelled, self.guesses)
        suspects = [] if audit else self.assessment.suspects.tolist()
        self.doubted = [row for row in suspects if row not in evidence.confirmed]

    @cached_property
    def status(self) -> Status:
        audit, answers, size = self.evidence.audit, self.evidence.answers, self.pile.size
        certificate = audit.certificate(answers, self.target) if audit else None
        reached = certificate.passed if certificate else self.assessment.reaches(self.target)
        is_exhausted = sum(row < size for row in answers) == size or (audit and not self._draws(1))
        return Status(
            size,
            len(self.pile.listing) - size,
            int(self.labelled[:size].sum()),
            *self.assessment.estimate,
            self.target,
            reached,
            bool(reached or is_exhausted) and not self.doubted,
            certificate,
            self.assessment.trials_needed,
        )

    def suggest(self, count: int) -> list[int]:
        """Rows. An answer that looks wrong takes every other place."""
        if self.evidence.audit:
            return self._draws(count)
        skipped = torch.zeros_like(self.labelled)
        skipped[[row for row, one in self.evidence.answers.items() if one == Answer.SKIP]] = True
        fresh = self.learner.suggest(self.assessment, count, self.target, skipped)
        mixed = chain.from_iterable(zip_longest(self.doubted, fresh))
        return self._distinct((row for row in mixed if row is not None), count)

    def forecast(self, row: int) -> Forecast:
        guess, lead = int(self.guesses[row]), float(self.assessment.leads[row])
        return Forecast(self.evidence.numbers[guess], round(lead, 2), self.assessment.taught)

    def unchecked_guesses(self) -> list[int | None]:
        """For an audit: the record's number of each guess, and None for a labelled image."""
        pairs = zip(self.guesses.tolist(), self.labelled.tolist(), strict=True)
        guesses = [None if labelled else self.evidence.numbers[guess] for guess, labelled in pairs]
        return guesses[: self.pile.size]

    def results(self, top_k: int | None = None) -> Iterator[Prediction]:
        """In the order in which the pile was listed."""
        probabilities, names = self.assessment.probabilities, self.evidence.classes
        best = probabilities[:, :-1].topk(min(top_k or 1, len(names)))
        chances, likeliest = best.values.tolist(), best.indices.tolist()
        outcomes, confidence = self.outcomes.tolist(), self.confidence.tolist()
        # Log odds, so that an image is unknown above 0, as it is for `lira predict`.
        novelty = (probabilities[:, -1] / best.values[:, 0]).log().tolist()
        decisions = self._decisions()
        rows = {picture.name: row for row, picture in enumerate(self.pile.pictures)}
        for name in (picture.name for picture in self.pile.listing):
            if (row := rows.get(name)) is None:
                yield Prediction(
                    name, None, None, None, "unreadable", None, self.pile.unreadable[name]
                )
                continue
            top = [(names[at], p) for at, p in zip(likeliest[row], chances[row], strict=True)]
            predicted = [*names, None][outcomes[row]]
            answer = {"labelled": (predicted, 1.0), "unknown": top[0]}.get(
                decisions[row], (predicted, confidence[row])
            )
            yield Prediction(name, *answer, novelty[row], decisions[row], top if top_k else None)

    def _decisions(self) -> list[Decision]:
        unknown = self.outcomes == len(self.evidence.classes)
        guessed = ~(self.labelled | unknown)[: self.pile.size]
        threshold = _threshold(self.confidence[: self.pile.size][guessed], self.target)
        states = zip(
            self.labelled.tolist(),
            unknown.tolist(),
            (self.confidence >= threshold).tolist(),
            strict=True,
        )
        return [
            "labelled" if labelled else "unknown" if strange else "accept" if sure else "unsure"
            for labelled, strange, sure in states
        ]

    def _draws(self, count: int) -> list[int]:
        order = self.evidence.audit.order if self.evidence.audit else []
        return self._distinct((row for row in order if row not in self.evidence.answers), count)

    def _distinct(self, rows: Iterator[int], count: int) -> list[int]:
        """One answer serves all the exact copies of an image."""
        firsts: dict[str, int] = {}
        distinct = (row for row in rows if firsts.setdefault(self.pile.digests[row], row) == row)
        return list(islice(distinct, count))


def _threshold(confidence: Tensor, target: float) -> float:
    """The lowest at which the accepted guesses are still expected to meet the target."""
    ranked = confidence.double().sort(descending=True).values
    enough = ranked[ranked.cumsum(0) >= target * torch.arange(1, len(ranked) + 1)]
    return max(float(enough[-1]), _MORE_LIKELY_THAN_NOT) if len(enough) else math.inf
