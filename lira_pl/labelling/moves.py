"""Images that a person has dragged to another sorted folder. Each is offered as an answer."""

from pathlib import Path
from typing import NamedTuple

from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer, Reply, WorkRecord
from lira_pl.labelling.pile import Pile
from lira_pl.storage import sorting


class _Found(NamedTuple):
    name: str | Answer  # Of its folder's class.
    digest: str  # As the sorted folder knows it, which is longer than the pile's.
    reply: Reply | None  # That the image had when its move was found.


class Moves:
    """A move stands until the person answers for its image, whether they agree with it or not."""

    def __init__(self, record: WorkRecord, pile: Pile):
        self._record, self._pile = record, pile
        self._found: dict[int, _Found] = {}  # By row.

    def look_in(self, folder: Path | None) -> None:
        moves = sorting.moved_images(folder, [*self._record.classes.values()]) if folder else []
        rows = {image: row for row, image in enumerate(self._pile.digests)} if moves else {}
        found, length = {}, len(self._pile.digests[0])
        for move in moves:
            if (row := rows.get(move.digest[:length])) is None or move.folder == sorting.UNSURE:
                continue
            is_unknown = move.folder == sorting.UNKNOWN
            name = Answer.NONE_OF_THESE if is_unknown else str(move.label or move.folder)
            found[row] = _Found(
                name, move.digest, self._record.replies.get(self._pile.digests[row])
            )
            if row in self._found and self._found[row].name == name:
                found[row] = self._found[row]
        self._found = found

    def offered(self) -> dict[int, int | str]:
        """By row, a class's number, or the name of a folder that the person has made."""
        offers: dict[int, int | str] = {}
        for row, (name, _, reply) in self._found.items():
            image = self._pile.digests[row]
            now_called = self._record.now_called(name) if isinstance(name, str) else name
            number = changes.find(self._record.classes, now_called)
            # Any answer makes a new reply, even one that repeats the last.
            is_open = self._record.replies.get(image) is reply
            if is_open and (number is None or number != self._record.answer(image)):
                offers[row] = name if number is None else number
        return offers

    def settle(self, folder: Path) -> None:
        """Let the sorting place the images that have been answered."""
        offered = self.offered()
        answered = {one.digest for row, one in self._found.items() if row not in offered}
        sorting.settle_moves(folder, answered)
