"""What the page shows: the record as it is now, with the guesses of the latest fit.

An image goes by its row, and a class by its number, which it keeps when it is renamed.
"""

from dataclasses import asdict
from typing import Any

from lira_pl.classifier.decisions.decide import UNSURE
from lira_pl.labelling import review
from lira_pl.labelling.labeller import Labeller

ROUND, _ROUNDS_AHEAD = 10, 3  # The later rounds are shown only if a refit is slow.
_LIKELIEST = 3  # These classes come first in the search.

Json = dict[str, Any]


class Screen:
    """Making one fits the model, which may be slow. Its methods are quick."""

    def __init__(self, labeller: Labeller):
        self.record, self.pile, self.snapshot = labeller.record, labeller.pile, labeller.snapshot()
        snapshot, evidence = self.snapshot, self.snapshot.evidence
        self._queue = labeller.offer(snapshot, ROUND * _ROUNDS_AHEAD)
        self._names: dict[int, review.Name] = dict(
            zip(evidence.numbers, evidence.names, strict=True)
        )
        self._names |= {review.UNSURE: review.UNSURE, labeller.SKIP: labeller.SKIP}
        self._numbers = {name: number for number, name in self._names.items()}
        self._summary = self._summarise()

    @property
    def is_fresh(self) -> bool:
        return self.snapshot.evidence.revision == self.record.revision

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

    def waiting(self) -> list[int]:
        """The suggested rows that still need an answer."""
        return [row for row in self._queue if self.answer(row) is None or self._is_doubted(row)]

    def browse(self, number: int, other: int | None) -> list[int]:
        if number not in self._names or other not in (*self._names, None):
            return []
        second = None if other is None else self._names[other]
        return review.browse(self.snapshot, self._names[number], second)

    def answer(self, row: int) -> int | None:
        return self.record.answer(self.pile.digests[row])

    def card(self, row: int, browsing: bool) -> Json:
        snapshot, is_tested = self.snapshot, bool(self.snapshot.estimate)
        is_blind = snapshot.evidence.audit and not browsing  # A guess would sway the answer.
        likeliest = snapshot.assessment.probabilities[row].topk(_LIKELIEST).indices.tolist()
        return {
            "id": row,
            "name": self.pile.pictures[row].name,
            "guess": None if is_blind else snapshot.evidence.numbers[snapshot.guesses[row]],
            "likeliest": [] if is_blind else [snapshot.evidence.numbers[at] for at in likeliest],
            "confidence": float(snapshot.confidence[row]) if is_tested else None,
            "unsure": browsing and is_tested and int(snapshot.decisions[row]) == UNSURE,
            "answer": self.answer(row),
            "doubted": self._is_doubted(row),
        }

    def why(self, row: int) -> Json:
        likeliest, nearest = review.explain(self.snapshot, row)
        is_tested = bool(self.snapshot.estimate)
        cards = [self.card(one, browsing=False) for one in nearest]
        return {
            "likeliest": [(self._numbers[name], p if is_tested else None) for name, p in likeliest],
            "nearest": [card for card in cards if card["answer"] is not None],
        }

    def _is_doubted(self, row: int) -> bool:
        return (
            row in self.snapshot.doubted
            and self.answer(row) == self.snapshot.evidence.answers[row]
            and not self.record.replies[self.pile.digests[row]].confirmed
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
