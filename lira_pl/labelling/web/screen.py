"""What the page shows: the record as it is now, with the guesses of the latest fit.

A class goes by its number, which it keeps when it is renamed.
"""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from lira_pl.classifier.decisions.decide import UNSURE
from lira_pl.images.picture import Picture
from lira_pl.labelling import review
from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.work_folder import WorkFolder

ROUND, _ROUNDS_AHEAD = 10, 3  # The later rounds are shown only if a refit is slow.
_LIKELIEST = 3  # These classes come first in the search.

Json = dict[str, Any]


class Screen:
    """Making one fits the model, which may be slow. Its methods are quick."""

    def __init__(self, work: WorkFolder):
        self._work, self.record = work, work.record
        self.snapshot = work.snapshot(wait=False)
        self.pile = self.snapshot.pile
        snapshot, evidence = self.snapshot, self.snapshot.evidence
        self._queue = work.offer(snapshot, ROUND * _ROUNDS_AHEAD)
        self._names: dict[int, review.Name] = dict(
            zip(evidence.numbers, evidence.names, strict=True)
        )
        self._names |= {review.UNSURE: review.UNSURE, Answer.SKIP: Answer.SKIP}
        self._numbers = {name: number for number, name in self._names.items()}
        self._summary = self._summarise()

    @property
    def is_fresh(self) -> bool:
        return self._work.is_current(self.snapshot)

    def overview(self) -> Json:
        record = self.record
        return self._summary | {
            "revision": record.revision,
            "fresh": self.is_fresh,
            "classes": list(record.classes.items()),
            "merged": {number: record.current(number) for number in record.merged},
            "can_undo": bool(record.steps),
            "can_redo": bool(record.undone),
        }

    def waiting(self) -> list[Picture]:
        """The suggested images that still need an answer."""
        queue = self._pictures(self._queue)
        return [one for one in queue if self._settled(one) is None or self._is_doubted(one)]

    def browse(self, number: int, other: int | None) -> list[Picture]:
        if number not in self._names or other not in (*self._names, None):
            return []
        second = None if other is None else self._names[other]
        return self._pictures(review.browse(self.snapshot, self._names[number], second))

    def answer(self, picture: Picture) -> int | None:
        return self.record.answer(picture.digest)

    def holds(self, pictures: Iterable[Picture]) -> bool:
        return all(picture.digest in self.pile.firsts for picture in pictures)

    def card(self, picture: Picture, browsing: bool) -> Json:
        snapshot, is_tested = self.snapshot, bool(self.snapshot.estimate)
        row = self.pile.firsts[picture.digest]
        # In an audit, a guess would sway the answer.
        is_blind = not snapshot.has_guesses or (snapshot.evidence.audit and not browsing)
        ranked = snapshot.assessment.probabilities[row].argsort(descending=True)
        likeliest = ranked[:_LIKELIEST].tolist()
        return {
            "name": picture.name,
            "guess": None if is_blind else snapshot.evidence.numbers[snapshot.guesses[row]],
            "likeliest": [] if is_blind else [snapshot.evidence.numbers[at] for at in likeliest],
            "confidence": float(snapshot.confidence[row]) if is_tested else None,
            "unsure": browsing and is_tested and int(snapshot.decisions[row]) == UNSURE,
            "answer": self.answer(picture) if browsing else self._settled(picture),
            "doubted": self._is_doubted(picture),
        }

    def why(self, picture: Picture) -> tuple[list[tuple[int, float | None]], list[Picture]]:
        """The likeliest classes, and the nearest images that have an answer."""
        likeliest, nearest = review.explain(self.snapshot, self.pile.firsts[picture.digest])
        is_tested = bool(self.snapshot.estimate)
        return (
            [(self._numbers[name], chance if is_tested else None) for name, chance in likeliest],
            [one for one in self._pictures(nearest) if self.answer(one) is not None],
        )

    def _settled(self, picture: Picture) -> int | None:
        """An audit asks anew about an image that was only answered as a hit."""
        is_asked = self.snapshot.evidence.audit and self.record.is_unchecked(picture.digest)
        return None if is_asked else self.answer(picture)

    def _pictures(self, rows: Iterable[int]) -> list[Picture]:
        return [self.pile.pictures[row] for row in rows]

    def _is_doubted(self, picture: Picture) -> bool:
        return (
            (row := self.pile.firsts[picture.digest]) in self.snapshot.doubted
            and self.answer(picture) == self.snapshot.evidence.answers[row]
            and not self.record.replies[picture.digest].confirmed
        )

    def _summarise(self) -> Json:
        snapshot, status, numbers = self.snapshot, self.snapshot.status, self._numbers
        history = []
        if snapshot.estimate:
            earlier = sorted(self.record.period.history.items())
            history = [(labels, *one) for labels, one in earlier if labels < status.labels]
            history.append((status.labels, *snapshot.estimate))
        return {
            "status": asdict(status),
            "verdict": status.verdict,
            "history": history,
            "tallies": {numbers[one.name]: one._asdict() for one in review.tallies(snapshot)},
            "confused": [
                (numbers[first], numbers[second], round(images))
                for first, second, images in review.confusions(snapshot)
            ],
        }
