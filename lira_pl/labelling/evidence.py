"""The record, read against the pile's rows: what the learner is given at one moment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lira_pl.labelling.audit import Audit
from lira_pl.labelling.journal.record import Answer, WorkRecord
from lira_pl.labelling.learning.estimate import Trials
from lira_pl.labelling.learning.learner import SKIPPED, UNLABELLED
from lira_pl.labelling.learning.suspects import Agreements
from lira_pl.labelling.pile import Pile
from lira_pl.storage.hashing import fingerprint


@dataclass(frozen=True)
class Evidence:
    """A copy, so that answers may go on arriving while the model is fitted."""

    revision: int
    classes: list[str]
    numbers: list[int]  # The record's number for each of the learner's outcomes.
    answers: dict[int, int]  # The record's number, by row.
    checked: dict[int, int]  # Without those that were only given to hits. An audit takes these.
    taught: dict[int, int]  # An audit certifies the guesses as they were, so its answers wait.
    confirmed: set[int]  # Rows.
    trials: Trials
    agreements: Agreements
    found: Agreements  # The answers to hits, which agreed with a query.
    predating: dict[int, list[int]]  # By outcome, the rows that were answered before it existed.
    quiet_trials: int | None  # Since the last class was met. None if the classes were listed.
    successors: list[int]  # The outcome that each class of a starting model has become, or -1.
    audit: Audit | None
    lapsed: str | None  # Why the record's audit no longer stands.

    @classmethod
    def of(cls, record: WorkRecord, pile: Pile) -> "Evidence":
        answered = [
            (row, image) for row, image in enumerate(pile.digests) if image in record.replies
        ]
        answers = {row: record.current(record.replies[image].answer) for row, image in answered}
        unchecked = {row: image for row, image in answered if record.is_unchecked(image)}
        checked = {row: answer for row, answer in answers.items() if row not in unchecked}
        firsts = {row: record.current(record.replies[one].first) for row, one in unchecked.items()}
        tested = {  # One for each set of copies. A skip leaves its guess unconfirmed, so wrong.
            image: (
                forecast.lead,
                record.current(forecast.guess) == firsts.get(row, answers[row]),
                forecast.labels,
                pile.groups[row],
            )
            for row, image in answered
            if (forecast := record.trials.get(image))
            # With no names given, a guess could not be right before its class was met.
            and (record.has_names or answers[row] <= forecast.newest)
        }
        newest = max(record.classes, default=0)
        quiet_trials = sum(record.trials[image].newest >= newest for image in tested)
        audit, lapsed = _audit(record, pile, answers, checked)
        taught = dict(answers)
        for row in audit.order if audit else ():
            taught.pop(row, None)
            if (earlier := record.audited_answers.get(pile.digests[row])) is not None:
                taught[row] = record.current(earlier)
        return cls(
            record.revision,
            list(record.classes.values()),
            [*record.classes, Answer.NONE_OF_THESE],
            answers,
            checked,
            taught,
            {row for row, image in answered if record.replies[image].confirmed},
            Trials.of(list(tested.values())),
            _agreements(record, pile, taught),
            _found(record, pile, taught),
            _predating(record, pile, taught),
            None if record.has_names else quiet_trials,
            _successors(record),
            audit,
            lapsed,
        )

    @property
    def names(self) -> list[str | Answer]:
        """Of the outcomes."""
        return [*self.classes, Answer.NONE_OF_THESE]

    def outcomes(self, numbers: Mapping[int, int | None], rows: int) -> Tensor:
        """Each row's outcome, or SKIPPED, where `numbers` gives it one."""
        place: dict[int | None, int] = {number: at for at, number in enumerate(self.numbers)}
        place[Answer.SKIP] = SKIPPED
        outcomes = torch.full((rows,), UNLABELLED)
        found = [place.get(number, UNLABELLED) for number in numbers.values()]
        outcomes[list(numbers)] = torch.tensor(found, dtype=torch.long)
        return outcomes


def content_of(pile: Pile) -> str:
    return fingerprint(pile.digests[: pile.size])


def _agreements(record: WorkRecord, pile: Pile, taught: Mapping[int, int]) -> Agreements:
    return Agreements.of(
        (row, taught[row] != record.current(reply.first), reply.confirmed)
        for image, row in _distinct(pile, taught).items()
        if taught[row] != Answer.SKIP
        and not record.is_unchecked(image)
        and (forecast := record.trials.get(image))
        and record.current(forecast.guess) == record.current((reply := record.replies[image]).first)
    )


def _found(record: WorkRecord, pile: Pile, taught: Mapping[int, int]) -> Agreements:
    replies = ((row, record.replies[image]) for image, row in _distinct(pile, taught).items())
    return Agreements.of(
        (row, record.current(one.answer) != record.current(one.as_a_hit), one.origin != "found")
        for row, one in replies
        if one.as_a_hit is not None and one.answer != Answer.SKIP
    )


def _distinct(pile: Pile, rows: Iterable[int]) -> dict[str, int]:
    """Copies count once."""
    return {pile.digests[row]: row for row in sorted(rows, reverse=True)}


def _predating(record: WorkRecord, pile: Pile, taught: Mapping[int, int]) -> dict[int, list[int]]:
    known = {row: record.replies[pile.digests[row]].classes for row in taught}
    oldest = min(known.values(), default=record.next_number)
    return {
        outcome: [row for row, classes in known.items() if classes <= number]
        for outcome, number in enumerate(record.classes)
        if number >= oldest
    }


def _successors(record: WorkRecord) -> list[int]:
    outcomes = {number: at for at, number in enumerate(record.classes)}
    first = range(len(record.start["classes"]) if record.start else 0)
    return [outcomes.get(record.current(number), -1) for number in first]


def _audit(
    record: WorkRecord, pile: Pile, answers: Mapping[int, int], checked: Mapping[int, int]
) -> tuple[Audit | None, str | None]:
    """The record's audit, or else why it no longer stands."""
    if not (stored := record.audit):
        return None, None
    if stored["pile"] != content_of(pile):
        return _lapsed("images have been added to the pile, removed or edited")
    if not set(guesses := stored["guesses"]) <= {*record.classes, Answer.NONE_OF_THESE, None}:
        return _lapsed("a class has been merged or removed")
    withdrawn = sum(
        record.answer(image) != record.current(record.audited_answers[image])
        for image, guess in zip(pile.digests, guesses, strict=False)
        if guess is None
    )
    # An answer in bulk may have spoiled a right guess.
    overruled = [
        row
        for row, guess in enumerate(guesses)
        if guess is not None and row not in checked and answers.get(row, guess) != guess
    ]
    audit = Audit(guesses, stored["seed"], stored["certainty"], record.audits, withdrawn, overruled)
    # A sheet's new class is added first, and answers a draw next. That is an error like any other.
    drawn = {answers[row] for row in audit.sample(checked)}
    if record.classes.keys() - record.audited_classes - drawn:
        return _lapsed("a class has been added, to which earlier answers may belong")
    if audit.is_refuted(checked):
        return _lapsed("you have corrected or skipped more guesses than its draws allow for")
    return audit, None


def _lapsed(cause: str) -> tuple[None, str]:
    return None, f"The audit and any certificate no longer hold, because {cause}."
