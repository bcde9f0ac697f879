"""What the page asks of a `Labeller`. Each public coroutine answers one address under api/."""

import asyncio
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from pydantic import BaseModel, NonNegativeInt, StrictStr

from lira_pl.errors import LiraError
from lira_pl.labelling import review
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.labeller import Labeller
from lira_pl.labelling.snapshot import Snapshot

_ROUND, _ROUNDS_AHEAD = 10, 3  # The later rounds are shown only if a refit is slow.
_PATIENCE = 1.0  # Seconds to wait for a refit, before going on with the model as it was.
_BROWSED_AT_ONCE = 60

Json = dict[str, Any]
Name = Answer | StrictStr


class _Answered(BaseModel):
    id: NonNegativeInt
    answer: Name


class Page:
    """A refit runs in a thread of its own, so no answer ever waits for one."""

    def __init__(self, labeller: Labeller):
        self.labeller, self.pile, self.record = labeller, labeller.pile, labeller.record
        self._snapshot, self._queue = self._fit()
        self._refit: asyncio.Task[None] | None = None

    async def overview(self) -> Json:
        return self._overview(await self._latest())

    async def round(self) -> Json:
        snapshot = await self._latest()
        if len(self._waiting()) < _ROUND:
            snapshot = await self._latest(insist=True)
        cards = [self._card(row) for row in self._waiting()[:_ROUND]]
        return {"overview": self._overview(snapshot), "cards": cards}

    async def browse(self, name: Name, other: Name | None, more_than: NonNegativeInt) -> Json:
        snapshot = await self._latest()
        rows = review.browse(snapshot, name, other)
        cards = [self._card(row, browsing=True) for row in rows[: more_than + _BROWSED_AT_ONCE]]
        return {"overview": self._overview(snapshot), "cards": cards, "images": len(rows)}

    async def why(self, id: int) -> Json:
        likeliest, nearest = review.explain(self._snapshot, self.checked(id))
        cards = [self._card(row) for row in nearest]
        return {"likeliest": likeliest, "nearest": [c for c in cards if c["answer"] is not None]}

    async def answers(self, answers: list[_Answered], unprompted: bool) -> Json:
        given = {self.labeller.path(self.checked(one.id)): one.answer for one in answers}
        self.labeller.label(given, unprompted=unprompted)
        return self._change([one.id for one in answers], unprompted)

    async def confirm(self, answers: list[_Answered]) -> Json:
        """A tab that is out of date overrules no answer, and brings back no former class."""
        names = [*self.labeller.classes, Answer.NONE_OF_THESE]
        standing = [
            one
            for one in answers
            if one.answer in names and self._answer_name(self.checked(one.id)) in (None, one.answer)
        ]
        await self.answers(standing, unprompted=False)
        return self._change([self.checked(one.id) for one in answers])

    async def undo(self) -> Json:
        rows = [self.pile.row(path) for path in self.labeller.undo()]
        if self._has_other_classes():
            await self._latest(insist=True)
        return self._change(rows)

    async def add_class(self, name: StrictStr) -> Json:
        self.labeller.add_class(name)
        return self._change([])

    async def rename(self, name: StrictStr, to: StrictStr) -> Json:
        self.labeller.rename_class(name, to)
        return {"name": self.record.name(changes.class_number(self.record, to))}

    async def merge(self, name: StrictStr, to: StrictStr) -> Json:
        self.labeller.merge_classes(name, to)
        return {"name": to}

    async def audit(self) -> Json:
        return await self._then_refit(self.labeller.start_audit)

    async def end_audit(self) -> Json:
        return await self._then_refit(self.labeller.end_audit)

    async def finish(self, sort_into: StrictStr, copy: bool) -> Json:
        written = await asyncio.to_thread(self.labeller.finish, sort_into.strip(), copy)
        summary = f"{written.status}\n\n{written}"
        return {"summary": summary, "files": [file.name for file in written.files]}

    def checked(self, row: int) -> int:
        if not 0 <= row < len(self.pile.pictures):
            raise LiraError(f"The pile has no image {row}. Reload the page.")
        return row

    def _fit(self) -> tuple[Snapshot, list[int]]:
        snapshot = self.labeller.snapshot()
        return snapshot, self.labeller.offer(snapshot, _ROUND * _ROUNDS_AHEAD)

    async def _latest(self, insist: bool = False) -> Snapshot:
        if not self._is_fresh():
            if not self._refit or self._refit.done():
                self._refit = asyncio.create_task(self._catch_up())
            await asyncio.wait(
                [self._refit], timeout=None if insist or self._has_other_classes() else _PATIENCE
            )
            if self._refit.done():
                self._refit.result()
        return self._snapshot

    async def _catch_up(self) -> None:
        while not self._is_fresh():
            self._snapshot, self._queue = await asyncio.to_thread(self._fit)

    async def _then_refit(self, change: Callable[[], None]) -> Json:
        await asyncio.to_thread(change)
        await self._latest(insist=True)
        return {}

    def _is_fresh(self) -> bool:
        return self._snapshot.evidence.revision == self.record.revision

    def _has_other_classes(self) -> bool:
        """Whether the model could guess a class that is no longer there."""
        return not set(self._snapshot.evidence.classes) <= set(self.labeller.classes)

    def _waiting(self) -> list[int]:
        return [row for row in self._queue if self._answer(row) is None or self._is_doubted(row)]

    def _answer(self, row: int) -> int | None:
        return self.record.answer(self.pile.digests[row])

    def _answer_name(self, row: int) -> Name | None:
        return None if (answer := self._answer(row)) is None else self.record.name(answer)

    def _is_doubted(self, row: int) -> bool:
        if (
            row not in self._snapshot.doubted
            or self._answer(row) != self._snapshot.evidence.answers[row]
        ):
            return False
        return not self.record.replies[self.pile.digests[row]].confirmed

    def _card(self, row: int, browsing: bool = False) -> Json:
        snapshot = self._snapshot
        is_blind = snapshot.evidence.audit and not browsing  # A guess would sway the answer.
        return {
            "id": row,
            "name": self.pile.pictures[row].name,
            "guess": None if is_blind else snapshot.evidence.names[snapshot.guesses[row]],
            "confidence": float(snapshot.confidence[row]),
            "answer": self._answer_name(row),
            "doubted": self._is_doubted(row),
        }

    def _change(self, rows: list[int], browsing: bool = False) -> Json:
        cards = [self._card(row, browsing) for row in rows]
        return {
            "classes": self.labeller.classes,
            "can_undo": bool(self.record.steps),
            "cards": cards,
        }

    def _overview(self, snapshot: Snapshot) -> Json:
        status = snapshot.status
        earlier = {
            n: one for n, one in dict(self.record.period.history).items() if n < status.labels
        }
        history = sorted((earlier | {status.labels: list(snapshot.assessment.estimate)}).items())
        return self._change([]) | {
            "status": asdict(status),
            "verdict": status.verdict,
            "history": [
                dict(zip(("labels", "accuracy", "low", "high"), (n, *one), strict=True))
                for n, one in history
            ],
            "tallies": [tally._asdict() for tally in review.tallies(snapshot)],
            "confused": [pair._asdict() for pair in review.confusions(snapshot)],
            "left": bool(self._waiting()),
            "fresh": self._is_fresh(),
        }
