"""The `Labeller`, which `lira label` serves."""

import logging
import os
import secrets
import threading
import weakref
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import torch

from lira_pl.classifier.model import Prediction
from lira_pl.encoders.names import canonical_name
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.labelling import finishing, opening, starting
from lira_pl.labelling.counts import LIKELIEST, Count, count_classes, require_countable
from lira_pl.labelling.evidence import Evidence, content_of
from lira_pl.labelling.intake import Intake
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.file import JOURNAL, Event, Journal, is_journal
from lira_pl.labelling.journal.record import Answer, WorkRecord
from lira_pl.labelling.learning.learner import Learner
from lira_pl.labelling.moves import Moves
from lira_pl.labelling.opening import Labels
from lira_pl.labelling.pile import Listing, Location, Pile, Progress, absolute
from lira_pl.labelling.snapshot import Snapshot
from lira_pl.labelling.status import Status
from lira_pl.sources.objects import image_inputs, is_dataset
from lira_pl.sources.search_index import Query, is_words
from lira_pl.storage.ledger import LEDGER
from lira_pl.storage.outputs import claim_output_folder
from lira_pl.storage.sorting import claim_new_subfolders

if TYPE_CHECKING:
    from lira_pl.labelling.web.notebook import Cells

log = logging.getLogger(__name__)

SHEET = "to_label.csv"


class Labeller:
    """Sorts a pile of images at a known accuracy, and asks for as few labels as will do.

    `pile` is any images that `predict` takes. List the `classes`, give the `labels` that you
    already have, or name each class in the first answer that needs it. Every answer is saved in the
    work folder `out`, and a later `Labeller` there resumes. `target_accuracy` is 0.95 and
    `backbone` is siglip2+dinov2 unless you say otherwise. The other keywords are those of
    `lira label`: `sample_size`, `cache`, `accelerator`, `precision`, `framing`, `value_range`,
    `bands`, `exclude`, `layout`, `encoding`, and a manifest's columns, such as `path_column`.

    `by` names a column of the layout or manifest, by which `finish` also gives counts.csv.

    `model` is the file of an earlier classifier to start from. It gives the classes, the backbone
    and the prompts, and the new classifier serves its images too.

    The first questions come from a random sample, while a thread encodes more of the pile.
    """

    NONE_OF_THESE, SKIP = Answer.NONE_OF_THESE, Answer.SKIP

    def __init__(
        self,
        pile: Location | Sequence[Location],
        classes: Sequence[str] | None = None,
        *,
        labels: Labels | None = None,
        model: Location | None = None,
        template: str | Sequence[str] | None = None,
        target_accuracy: float | None = None,
        out: Location = "labelling",
        backbone: Location | None = None,
        by: str | None = None,
        progress: Progress | None = None,
        **options: Any,
    ):
        is_one = isinstance(pile, str | os.PathLike) or is_dataset(pile)
        given: list[Any] = [pile] if is_one else list(pile)  # type: ignore[arg-type]
        inputs = list(image_inputs(pile if is_one else given))
        paths = [one for one in given if isinstance(one, str | os.PathLike)]
        self._out = Path(out).expanduser().absolute()
        self._as_given = {absolute(one): one for one in paths}
        read = [
            *(one for one in inputs if isinstance(one, Path)),
            Path(labels).expanduser() if isinstance(labels, str | os.PathLike) else None,
        ]
        names = (JOURNAL, SHEET, *finishing.FILES)
        earlier = starting.model_path(model)

        def is_ours(file: Path) -> bool:  # The model is copied before anything replaces it.
            return is_journal(file) or starting.is_same_file(earlier, file)

        claim_output_folder(self.out, (*names, starting.COPY), is_ours=is_ours, inputs=read)
        options |= {"template": template, "target_accuracy": target_accuracy, "by": by}
        options |= {"backbone": backbone and canonical_name(os.fspath(backbone))}
        # A thread takes the intake's turn before `_fitting`, and that before `_answering`.
        self._answering, self._fitting = threading.RLock(), threading.RLock()
        self._snapshot: Snapshot | None = None
        self.record, self._journal = WorkRecord(), Journal(self.out)
        try:
            self._open(inputs, classes, labels, earlier, options, progress)
        except BaseException:
            self.close()
            raise

    @property
    def out(self) -> Path:
        """The work folder, as seen from the working directory, which may have changed."""
        here = Path.cwd()
        return self._out.relative_to(here) if self._out.is_relative_to(here) else self._out

    @property
    def pile(self) -> Pile:
        """A larger one takes its place as more images are encoded."""
        return self.intake.pile

    @property
    def classes(self) -> list[str]:
        with self._answering:
            return list(self.record.classes.values())

    @property
    def by(self) -> str | None:
        """The column that was last given for the counts, for as long as the pile has it."""
        column = self.record.settings.get("by")
        return column if column in self.pile.table.columns else None

    @property
    def sorted_folder(self) -> Path | None:
        """The folder that was last sorted into, for as long as it exists."""
        folder = (self.out / last["folder"]).resolve() if (last := self.record.sorting) else None
        return folder if folder and (folder / LEDGER).exists() else None

    @property
    def sorts_copies(self) -> bool:
        """Unless the pile was last sorted with links."""
        return self.record.sorting["copy"] if self.record.sorting else True

    def suggest(self, count: int = 10) -> list[Any]:
        """The paths that are most worth labelling next. During an audit, its random draws.

        A path whose answer looks wrong comes once more. Give the same answer to stand by it.
        """
        if not isinstance(count, int) or count < 1:
            raise LiraError(f"The number of suggestions is {count!r}. Ask for one or more.")
        snapshot = self.snapshot()
        return [self.path(snapshot.pile.pictures[row]) for row in self.offer(snapshot, count)]

    def search(self, query: Query, count: int = 30) -> list[Any]:
        """The paths that best fit some words, or are most like a path's image or a PIL image.

        It waits until the whole pile has been encoded. Answers to the hits teach the model and do
        not test it. They may be given in bulk, so `suggest` asks about some of them again.
        """
        self.intake.grow(None, wait=True)
        is_path = isinstance(query, str | os.PathLike) and not is_words(query)
        own = self.pile.picture(Path(query)) if is_path else None  # type: ignore[arg-type]
        with self.intake.turn():
            hits = self.pile.find(Path(own.name) if own else query, count)
        self.note_hits(hits, unprompted=False)
        return [self.path(picture) for picture in hits]

    def note_hits(self, hits: Sequence[Picture], unprompted: bool) -> None:
        """`unprompted` says whether the answers to them will be marked so."""
        with self._answering:
            record = self.record
            noted = record.hits if unprompted else record.new_hits.difference(record.offers)
            if images := [one.digest for one in hits if one.digest not in noted]:
                self._commit({"event": "hits", "images": images, "unprompted": unprompted})

    def label(self, answers: Mapping[Any, str | Answer], *, unprompted: bool = False) -> None:
        """Save an answer for each path: a class, a new class, `NONE_OF_THESE` or `SKIP`.

        Set `unprompted` if you picked the images after seeing their guesses, as when you correct
        errors. They then teach the model, but are no fair test of it. Hits of `search` never are.
        """
        if not hasattr(answers, "items"):
            raise LiraError('Give each answer with its path, as in {"a.jpg": "cat"}.')
        self.intake.include(pictures=[self.picture(path) for path in answers])
        pictures = {self.picture(path): answer for path, answer in answers.items()}
        given = [changes.Given(one.digest, one.name, answer) for one, answer in pictures.items()]
        with self._answering:
            if given:
                event = changes.answers(self.record, given, "chose" if unprompted else "offered")
                self._commit(event, added := event["new_classes"])
                if added:
                    log.warning("These answers have made a new class: %s", listed(added))

    def add_class(self, name: str) -> None:
        with self._answering:
            self._commit(changes.add(self.record, name), [name])

    def rename_class(self, name: str, to: str) -> None:
        with self._answering:
            self._commit(changes.rename(self.record, name, to), [to])

    def merge_classes(self, name: str, into: str) -> None:
        with self._answering:
            self._commit(changes.merge(self.record, name, into))

    def delete_class(self, name: str) -> None:
        """Delete a class that no image is labelled with."""
        with self._answering:
            self._commit(changes.delete(self.record, name))

    def undo(self) -> list[Any]:
        """Take back the last answers or change of classes. Return the paths that it affects."""
        return [self.path(picture) for picture in self.reverse("undo")]

    def redo(self) -> list[Any]:
        """Bring back what `undo` last took back. Return the paths that it affects."""
        return [self.path(picture) for picture in self.reverse("redo")]

    def reverse(self, kind: Literal["undo", "redo"], place: int = -1) -> list[Picture]:
        """For the step at this place in the record's `steps` or `undone`. Return its images."""
        with self._answering:
            steps = self.record.steps if kind == "undo" else self.record.undone
            if not steps or not changes.can_reverse(steps, place):
                raise LiraError(f"There is nothing to {kind}.")
            images = steps[place].replies
            self._commit({"event": kind, "place": place})
        pictures = {one.digest: one for one in self.pile.pictures if one.digest in images}
        return [pictures[image] for image in images if image in pictures]

    def start_audit(self, certainty: float = 0.95) -> None:
        """Freeze the guesses, and have `suggest` draw at random until they are certified.

        It waits until the whole pile has been encoded.
        """
        if not 0 < certainty < 1:
            raise LiraError(f"certainty is {certainty!r}. Give a fraction under 1, such as 0.95.")
        self.snapshot().require_guesses()
        self.intake.grow(None, wait=True)
        self.snapshot()  # The long fit, for which no answer must wait.
        with self._fitting, self._answering:
            if not (snapshot := self.snapshot()).evidence.audit:
                if snapshot.evidence.lapsed:
                    log.warning("%s A new audit begins.", snapshot.evidence.lapsed)
                frozen = {"pile": content_of(self.pile), "guesses": snapshot.unchecked_guesses()}
                seed = secrets.randbits(32)
                self._commit({"event": "audit", "seed": seed, "certainty": certainty, **frozen})

    def end_audit(self) -> None:
        """Give up the audit and any certificate, and let the model learn from its answers."""
        if self.record.audit:
            self._commit({"event": "end_audit"})

    def status(self) -> Status:
        return self.snapshot().status

    def show(self, *, public_url: str | None = None, port: int = 0, height: int = 720) -> None:
        """Put the page in a notebook's cell, and return at once. It runs until `close`.

        On a remote machine, `public_url` is the address that leads your browser to `port`, such as
        "https://hub.example.org/user/ann/proxy/{port}/". `height` is in pixels.
        """
        self._journal.require_open()
        self._cells.show(port, public_url, height)

    def results(self, top_k: int | None = None) -> list[Prediction]:
        """The rows of `lira predict`. A person's answer has the decision `labelled`."""
        return self._sort(top_k)[1]

    def counts(self, by: str | None = None) -> list[Count]:
        """The images in each class with a 95% interval, in all or for each value of a column."""
        require_countable(self.pile.table, by)
        snapshot, results = self._sort(LIKELIEST) if self.pile.rest else (self.snapshot(), [])
        return count_classes(snapshot, by, results)

    def finish(self, sort_into: Location | None = None, copy: bool = True) -> finishing.Written:
        """Write the predictions, the labels and a classifier, and perhaps sort copies or links."""
        self._journal.require_open()
        snapshot, results = self._sort(LIKELIEST)
        with self._journal.kept_open():
            with self._answering:
                answered = set(self.record.replies)
            absent = len(answered - set(self.pile.digests))
            if absent - self.record.absent > opening.SLIGHT_CHANGE * len(answered):
                finishing.keep_earlier(self.out, absent)
            digests = finishing.write_tables(snapshot, results, self.out, self.record.tables)
            finishing.write_counts(snapshot, results, self.by, self.out)
            self._commit({"event": "tables", "digests": digests, "absent": absent})
            folder = Path(sort_into).expanduser() if sort_into else None
            if self.sorted_folder:
                self.moves.settle(self.sorted_folder)
            written = finishing.sort_and_save(snapshot, results, self.out, folder, copy)
            if folder:  # Relative, so that a copy of the project sorts into its own folder.
                place = finishing.path_from(self.out, absolute(folder))
                self._commit({"event": "sorting", "folder": place, "copy": bool(copy)})
        self.moves.look_in(self.sorted_folder)
        return written

    def snapshot(self, wait: bool = True) -> Snapshot:
        """The pile as the answers so far sort it. Other threads may answer during the fit.

        Without `wait`, it makes do with the images that have been encoded so far.
        """
        answered = map(self.record.replies.__contains__, self.pile.digests[: self.pile.listed])
        self.intake.keep_pace(sum(answered), wait)
        with self._fitting:
            self._complete_the_period()
            if not self._snapshot or not self.is_current(self._snapshot):
                with self._answering:
                    evidence = Evidence.of(self.record, pile := self.pile)
                learner, target = self._learner_of(pile), self.record.settings["target_accuracy"]
                rehearsal = self._start and self._start.rehearsal(pile, evidence.successors)
                self._snapshot = Snapshot(pile, learner, evidence, target, rehearsal)
            return self._snapshot

    def is_current(self, snapshot: Snapshot) -> bool:
        return snapshot.pile is self.pile and snapshot.evidence.revision == self.record.revision

    def unchanging(self) -> AbstractContextManager[object]:
        """Other threads' answers wait meanwhile. Do not fit inside it."""
        return self._answering

    def offer(self, snapshot: Snapshot, count: int) -> list[int]:
        """The rows to suggest. Their guesses are recorded, for the answers to test."""
        rows = snapshot.suggest(count)
        offers = {snapshot.pile.digests[row]: snapshot.forecast(row) for row in rows}
        if snapshot.has_guesses and not offers.items() <= self.record.offers.items():
            status = snapshot.status
            tested = None if status.untested else [status.accuracy, status.low, status.high]
            event = {"event": "offers", "offers": offers, "labels": status.labels}
            self._commit(event | {"tested": tested})
        return rows

    def picture(self, path: Location) -> Picture:
        if not (picture := self.pile.picture(path)):
            raise LiraError(
                f"{listed([path])} is not a readable image of the pile. Use the paths that "
                "`suggest` and `results` give."
            )
        return picture

    def path(self, picture: Picture) -> Any:
        """A `Path`, or the very item by which a list named the image."""
        return self._as_given.get(self.pile.place(picture.name), Path(picture.name))

    def close(self) -> None:
        """End the page of `show` and any encoding, and let another process use the work folder."""
        self._journal.close()
        if hasattr(self, "intake"):
            self.intake.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _cells(self) -> "Cells":
        from lira_pl.labelling.web.notebook import Cells  # The server is slow to import.

        return self._journal.on_close.enter_context(closing(Cells(self)))

    def _open(
        self,
        inputs: list[Any],
        classes: Sequence[str] | None,
        labels: Labels | None,
        model: Path | None,
        options: dict[str, Any],
        progress: Progress | None,
    ) -> None:
        """Nothing is recorded until all has gone well, so a mistyped argument leaves no trace."""
        self._journal.replay(self.record.apply)
        start = self._start = starting.StartingModel.open(model, self.record, self.out)
        reader, settings = opening.open_reader(self.record, options, start)
        if self.sorted_folder:
            claim_new_subfolders(self.sorted_folder)
        listing, brought = Listing(inputs, reader), opening.read_labels(labels, reader)
        require_countable(listing.table, options["by"])
        examples, journal = opening.examples(self.record, brought), weakref.ref(self._journal)

        def is_open() -> bool:  # The background must not keep a forgotten Labeller's folder locked.
            return bool((held := journal()) and held.is_open)

        self.intake = Intake(listing, examples, settings["sample_size"], progress, is_open)
        if self.record.periods:
            opening.check_same_pile(self.record, self.intake.read_digests(), self.out)
        begun = start.begun(self.record) if start else self.record
        added, dropped = opening.class_changes(begun, classes)
        opening.check_names(begun, added, brought, reader)
        self.intake.start({*self.record.replies, *self.record.offers}, bool(self.record.audit))
        self._complete_the_period()
        if (digests := self.intake.digests) is None:
            self._commit(opening.first_period(self.pile))
        else:
            if period := opening.period_change(self.record, settings, digests):
                self._commit(period)
            if change := opening.pile_change(self.record, digests):
                self._commit(change)
        if settings != self.record.settings:
            self._commit({"event": "settings", **settings})
        if start and start.event:
            self._commit(start.event)
        if added:
            self._commit(changes.new_classes(added, "brought"))
        if dropped:
            self._commit({"event": "drop", "numbers": dropped})
        if (event := opening.new_labels(self.record, brought, self.pile))["answers"]:
            self._commit(event)
        self.moves = Moves(self.record, self.intake)
        self.moves.look_in(self.sorted_folder)

    def _complete_the_period(self) -> None:
        is_due = self.record.period.files and self._journal.is_open
        digests = self.intake.digests if is_due else None
        if digests and (event := opening.completion(self.record, digests, len(self.pile.table))):
            self._commit(event)

    def _learner_of(self, pile: Pile) -> Learner:
        if (earlier := self._snapshot) and earlier.pile is pile:
            return earlier.learner
        added = torch.tensor(opening.added_since_the_trials(self.record, pile))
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

    def _sort(self, top_k: int | None = None) -> tuple[Snapshot, list[Prediction]]:
        """The whole pile, once what is left of it has been read. Others may refit meanwhile."""
        self.snapshot(wait=False).require_guesses()
        with self.intake.turn() as progress:
            self.intake.read_the_rest()
            return (snapshot := self.snapshot()), snapshot.results(top_k, progress)

    def _commit(self, event: Event, names: Sequence[str] = ()) -> None:
        """`names` are encoded first: a prompt that the backbone refuses would stop every run."""
        if names:
            self.pile.text(names)
        with self._answering:
            self._journal.append(event)
            self.record.apply(event)
