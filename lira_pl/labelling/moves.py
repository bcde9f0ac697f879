"""Images that a person has dragged to another sorted folder. Each is offered as an answer."""

from pathlib import Path
from typing import NamedTuple

from lira_pl.images.picture import DIGEST_LENGTH, Picture
from lira_pl.labelling.intake import Intake
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer, Reply, WorkRecord
from lira_pl.storage import sorting


class _Found(NamedTuple):
    name: str | Answer  # Of its folder's class.
    digest: str  # As the sorted folder knows it, which is longer than the pile's.
    reply: Reply | None  # That the image had when its move was found.


class Moves:
    """A move stands until the person answers for its image, whether they agree with it or not."""

    def __init__(self, record: WorkRecord, intake: Intake):
        self._record, self._intake = record, intake
        self._found: dict[Picture, _Found] = {}

    def look_in(self, folder: Path | None) -> None:
        moves = sorting.moved_images(folder, [*self._record.classes.values()]) if folder else []
        by_image = {
            one.digest[:DIGEST_LENGTH]: one for one in moves if one.folder != sorting.UNSURE
        }
        self._intake.include(images=by_image)
        found, pile = {}, self._intake.pile
        for image, move in by_image.items():
            if image not in pile.firsts:
                continue
            picture, is_unknown = pile.pictures[pile.firsts[image]], move.folder == sorting.UNKNOWN
            name = Answer.NONE_OF_THESE if is_unknown else str(move.label or move.folder)
            found[picture] = _Found(name, move.digest, self._record.replies.get(image))
            if picture in self._found and self._found[picture].name == name:
                found[picture] = self._found[picture]
        self._found = found

    def offered(self) -> dict[Picture, int | str]:
        """For each, a class's number, or the name of a folder that the person has made."""
        offers: dict[Picture, int | str] = {}
        for picture, (name, _, reply) in self._found.items():
            image = picture.digest
            now_called = self._record.now_called(name) if isinstance(name, str) else name
            number = changes.find(self._record.classes, now_called)
            # Any answer makes a new reply, even one that repeats the last.
            is_open = self._record.replies.get(image) is reply
            if is_open and (number is None or number != self._record.answer(image)):
                offers[picture] = name if number is None else number
        return offers

    def settle(self, folder: Path) -> None:
        """Let the sorting place the images that have been answered."""
        offered = self.offered()
        answered = {one.digest for picture, one in self._found.items() if picture not in offered}
        sorting.settle_moves(folder, answered)
