"""The record, read against the pile's rows: what the learner is given at one moment."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.labelling.audit import Audit
from lira_pl.labelling.journal.record import Answer, Record
from lira_pl.labelling.learning.estimate import Trials
from lira_pl.labelling.learning.learner import UNLABELLED
from lira_pl.labelling.pile import Pile
from lira_pl.storage.hashing import fingerprint


@dataclass(frozen=True)
class Evidence:
    """A copy, so that answers may go on arriving while the model is fitted."""

    revision: int
    classes: list[str]
    numbers: list[int]  # The record's number for each of the learner's outcomes.
    answers: dict[int, int]  # The record's number, by row.
    confirmed: set[int]  # Rows.
    trials: Trials
    audit: Audit | None

    @classmethod
    def of(cls, record: Record, pile: Pile) -> "Evidence":
        answered = [
            (row, image) for row, image in enumerate(pile.digests) if image in record.replies
        ]
        answers = {row: record.current(record.replies[image].answer) for row, image in answered}
        tested = {  # One for each group of near-copies.
            pile.groups[row]: (
                forecast.lead,
                record.current(forecast.guess) == answers[row],
                forecast.labels,
            )
            for row, image in answered
            if (forecast := record.trials.get(image)) and answers[row] != Answer.SKIP
        }
        return cls(
            record.revision,
            list(record.classes.values()),
            [*record.classes, Answer.NONE_OF_THESE],
            answers,
            {row for row, image in answered if record.replies[image].confirmed},
            Trials.of(list(tested.values())),
            _standing_audit(record, pile),
        )

    @property
    def names(self) -> list[str | Answer]:
        """Of the outcomes."""
        return [*self.classes, Answer.NONE_OF_THESE]

    def outcomes(self, numbers: Mapping[int, int | None], rows: int) -> Tensor:
        """Each row's outcome, where `numbers` gives it one."""
        place: dict[int | None, int] = {number: at for at, number in enumerate(self.numbers)}
        outcomes = torch.full((rows,), UNLABELLED)
        found = [place.get(number, UNLABELLED) for number in numbers.values()]
        outcomes[list(numbers)] = torch.tensor(found, dtype=torch.long)
        return outcomes


def content_of(pile: Pile) -> str:
    return fingerprint(pile.digests[: pile.size])


def _standing_audit(record: Record, pile: Pile) -> Audit | None:
    """An audit says nothing of another pile, or of guesses whose class has since been merged."""
    if not (stored := record.audit) or stored["pile"] != content_of(pile):
        return None
    if not set(stored["guesses"]) <= {*record.classes, Answer.NONE_OF_THESE, None}:
        return None
    return Audit(stored["guesses"], stored["seed"], stored["certainty"], record.audits)
