"""An open work folder, which a `Labeller`, its page and its sheet share between their threads."""

import logging
import secrets
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import torch

from lira_pl.classifier.model import Prediction
from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture
from lira_pl.labelling import periods
from lira_pl.labelling.evidence import Evidence, content_of
from lira_pl.labelling.intake import Intake
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import Event, Journal
from lira_pl.labelling.journal.record import WorkRecord
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.moves import Moves
from lira_pl.labelling.pile import Pile
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.storage.ledger import LEDGER

if TYPE_CHECKING:
    from lira_pl.labelling.starting import StartingModel

log = logging.getLogger(__name__)


class WorkFolder:
    """It keeps the `journal` on disk, the `record` in memory and the latest fit in step."""

    def __init__(
        self,
        path: Path,
        journal: Journal,
        record: WorkRecord,
        intake: Intake,
        start: "StartingModel | None",
    ):
        self._path, self.journal, self.record = path.absolute(), journal, record
        self.intake, self.moves, self.start = intake, Moves(record, intake), start
        # A thread takes the intake's turn before `_fitting`, and that before `_answering`.
        self._answering, self._fitting = threading.RLock(), threading.RLock()
        self._snapshot: Snapshot | None = None

    @property
    def path(self) -> Path:
        return as_seen_from_here(self._path)

    @property
    def pile(self) -> Pile:
        """A larger one takes its place as more images are encoded."""
        return self.intake.pile

    @property
    def by(self) -> str | None:
        """The column that was last given for the counts, for as long as the pile has it."""
        column = self.record.settings.get("by")
        return column if column in self.pile.table.columns else None

    @property
    def sorted_folder(self) -> Path | None:
        return last_sorted_folder(self.path, self.record)

    @property
    def sorts_copies(self) -> bool:
        """Unless the pile was last sorted with links."""
        return self.record.sorting["copy"] if self.record.sorting else True

    def unchanging(self) -> AbstractContextManager[object]:
        """Other threads' answers wait meanwhile. Do not fit inside it."""
        return self._answering

    def commit(self, event: Event, names: Sequence[str] = ()) -> None:
        """`names` are encoded first: a prompt that the backbone refuses would stop every run."""
        if names:
            self.pile.text(names)
        with self._answering:
            self.journal.append(event)
            self.record.apply(event)

    def snapshot(self, wait: bool = True) -> Snapshot:
        """The pile as the answers so far sort it. Other threads may answer during the fit.

        Without `wait`, it makes do with the images that have been encoded so far.
        """
        answered = map(self.record.replies.__contains__, self.pile.digests[: self.pile.listed])
        self.intake.keep_pace(sum(answered), wait)
        with self._fitting:
            self.complete_the_period()
            if not self._snapshot or not self.is_current(self._snapshot):
                with self._answering:
                    evidence = Evidence.of(self.record, pile := self.pile)
                learner, target = self._learner_of(pile), self.record.settings["target_accuracy"]
                rehearsal = self.start and self.start.rehearsal(pile, evidence.successors)
                self._snapshot = Snapshot(pile, learner, evidence, target, rehearsal)
            return self._snapshot

    def is_current(self, snapshot: Snapshot) -> bool:
        return snapshot.pile is self.pile and snapshot.evidence.revision == self.record.revision

    def sort(self, top_k: int | None = None) -> tuple[Snapshot, list[Prediction]]:
        """The whole pile, once what is left of it has been read. Others may refit meanwhile."""
        self.snapshot(wait=False).require_guesses()
        with self.intake.turn() as progress:
            self.intake.read_the_rest()
            with self._answering:
                answered = set(self.record.replies)
            self.intake.include(images=answered)  # Their copies are known only now.
            return (snapshot := self.snapshot()), snapshot.results(top_k, progress)

    def offer(self, snapshot: Snapshot, count: int) -> list[int]:
        """The rows to suggest. Their guesses are recorded, for the answers to test."""
        rows = snapshot.suggest(count)
        offers = {snapshot.pile.digests[row]: snapshot.forecast(row) for row in rows}
        if snapshot.has_guesses and not offers.items() <= self.record.offers.items():
            status = snapshot.status
            tested = None if status.untested else [status.accuracy, status.low, status.high]
            event = {"event": "offers", "offers": offers, "labels": status.labels}
            self.commit(event | {"tested": tested})
        return rows

    def note_hits(self, hits: Sequence[Picture], unprompted: bool) -> None:
        """Record what a search has shown. `unprompted` says how the answers will be marked."""
        with self._answering:
            record = self.record
            noted = record.hits if unprompted else record.new_hits.difference(record.offers)
            if images := [one.digest for one in hits if one.digest not in noted]:
                self.commit({"event": "hits", "images": images, "unprompted": unprompted})

    def reverse(self, kind: Literal["undo", "redo"], place: int = -1) -> list[Picture]:
        """Undo or redo the step at this place in `steps` or `undone`. Return its images."""
        with self._answering:
            steps = self.record.steps if kind == "undo" else self.record.undone
            if not steps or not changes.can_reverse(steps, place):
                raise LiraError(f"There is nothing to {kind}.")
            images = steps[place].replies
            self.commit({"event": kind, "place": place})
        pictures = {one.digest: one for one in self.pile.pictures if one.digest in images}
        return [pictures[image] for image in images if image in pictures]

    def start_audit(self, certainty: float) -> None:
        self.snapshot().require_guesses()
        self.intake.grow(None, wait=True)
        self.snapshot()  # The long fit, for which no answer must wait.
        with self._fitting, self._answering:
            if not (snapshot := self.snapshot()).evidence.audit:
                if snapshot.evidence.lapsed:
                    log.warning("%s A new audit begins.", snapshot.evidence.lapsed)
                frozen = {"pile": content_of(self.pile), "guesses": snapshot.unchecked_guesses()}
                seed = secrets.randbits(32)
                self.commit({"event": "audit", "seed": seed, "certainty": certainty, **frozen})

    def complete_the_period(self) -> None:
        """Once every file has been read, record those that the first sample left out."""
        is_due = self.record.period.files and self.journal.is_open
        digests = self.intake.digests if is_due else None
        if digests and (event := periods.completion(self.record, digests, len(self.pile.table))):
            self.commit(event)

    def close(self) -> None:
        self.journal.close()
        self.intake.join()

    def _learner_of(self, pile: Pile) -> Learner:
        if (earlier := self._snapshot) and earlier.pile is pile:
            return earlier.learner
        added = torch.tensor(periods.added_since_the_trials(self.record, pile))
        if earlier and earlier.pile.is_first_look:  # It was too small to show every region.
            added[:] = True
        groups, copies = map(torch.from_numpy, (pile.groups, pile.copies))
        return Learner(
            *(pile.features, groups, pile.size),
            copies=copies,
            added=added,
            beyond=len(pile.rest),
            is_first_look=pile.is_first_look,
        )


def last_sorted_folder(work_folder: Path, record: WorkRecord) -> Path | None:
    """The folder that was last sorted into, for as long as it exists."""
    folder = (work_folder / record.sorting["folder"]).resolve() if record.sorting else None
    return folder if folder and (folder / LEDGER).exists() else None


def as_seen_from_here(path: Path) -> Path:
    """An absolute path, shortened if it is in the working directory, which may have changed."""
    here = Path.cwd()
    return path.relative_to(here) if path.is_relative_to(here) else path
