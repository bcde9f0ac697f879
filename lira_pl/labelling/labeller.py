"""The `Labeller`, which `lira label` serves."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from lira_pl.classifier.model import Prediction
from lira_pl.encoders.names import canonical_name
from lira_pl.errors import LiraError, listed
from lira_pl.images.picture import Picture
from lira_pl.labelling import finishing
from lira_pl.labelling.counts import LIKELIEST, Count, count_classes, require_countable
from lira_pl.labelling.journal import changes
from lira_pl.labelling.journal.record import Answer
from lira_pl.labelling.opening import Labels, open_work_folder
from lira_pl.labelling.pile import absolute
from lira_pl.labelling.progress import StageProgress
from lira_pl.labelling.status import Status
from lira_pl.sources.listing import PathLike
from lira_pl.sources.objects import image_inputs, is_dataset
from lira_pl.sources.search_index import Query, is_words

if TYPE_CHECKING:
    from lira_pl.labelling.web.notebook import NotebookPage

log = logging.getLogger(__name__)


class Labeller:
    """Sorts a pile of images at a known accuracy, and asks for as few labels as will do.

    `pile` is any images that `predict` takes. List the `classes`, give the `labels` that you
    already have, or name each class in the first answer that needs it. Every answer is saved in the
    work folder `out`, and a later `Labeller` there resumes. `target_accuracy` is 0.95 and
    `backbone` is siglip2+dinov2 unless you say otherwise. The other keywords are those of
    `lira label`: `sample_size`, `cache`, `accelerator`, `precision`, `framing`, `value_range`,
    `bands`, `exclude`, `layout`, `encoding`, and a manifest's columns, such as `path_column`.

    `by` names a column of the layout or manifest, by which `finish` also gives counts.csv.

    `model` is the file of an earlier classifier to start from. It gives the classes, the target,
    the backbone and the prompts, and the new classifier serves its images too.

    The first questions come from a random sample, while a thread encodes more of the pile.
    """

    NONE_OF_THESE, SKIP = Answer.NONE_OF_THESE, Answer.SKIP

    def __init__(
        self,
        pile: PathLike | Sequence[PathLike],
        classes: Sequence[str] | None = None,
        *,
        labels: Labels | None = None,
        model: PathLike | None = None,
        template: str | Sequence[str] | None = None,
        target_accuracy: float | None = None,
        out: PathLike = "labelling",
        backbone: PathLike | None = None,
        by: str | None = None,
        progress: StageProgress | None = None,
        **options: Any,
    ):
        is_one = isinstance(pile, str | os.PathLike) or is_dataset(pile)
        given: list[Any] = [pile] if is_one else list(pile)  # type: ignore[arg-type]
        inputs = list(image_inputs(pile if is_one else given))
        paths = [one for one in given if isinstance(one, str | os.PathLike)]
        self._as_given = {absolute(one): one for one in paths}
        options |= {"template": template, "target_accuracy": target_accuracy, "by": by}
        options |= {"backbone": backbone and canonical_name(os.fspath(backbone))}
        self.work = open_work_folder(out, inputs, classes, labels, model, options, progress)

    @property
    def out(self) -> Path:
        """The work folder, as seen from the working directory."""
        return self.work.path

    @property
    def classes(self) -> list[str]:
        with self.work.unchanging():
            return list(self.work.record.classes.values())

    def suggest(self, count: int = 10) -> list[Any]:
        """The paths that are most worth labelling next. During an audit, its random draws.

        A path whose answer looks wrong comes once more. Give the same answer to stand by it.
        """
        if not isinstance(count, Integral) or count < 1:
            raise LiraError(f"The number of suggestions is {count!r}. Ask for one or more.")
        snapshot = self.work.snapshot()
        rows = self.work.offer(snapshot, int(count))
        return [self._path(snapshot.pile.pictures[row]) for row in rows]

    def search(self, query: Query, count: int = 30) -> list[Any]:
        """The paths that best fit some words, or are most like a path's image or a PIL image.

        It waits until the whole pile has been encoded. Answers to the hits teach the model and do
        not test it. They may be given in bulk, so `suggest` asks about some of them again.
        """
        self.work.intake.grow(None, wait=True)
        is_path = isinstance(query, str | os.PathLike) and not is_words(query)
        own = self.work.pile.picture(Path(query)) if is_path else None  # type: ignore[arg-type]
        with self.work.intake.turn():
            hits = self.work.pile.find(Path(own.name) if own else query, count)
        self.work.note_hits(hits, unprompted=False)
        return [self._path(picture) for picture in hits]

    def label(self, answers: Mapping[Any, str | Answer], *, unprompted: bool = False) -> None:
        """Save an answer for each path: a class, a new class, `NONE_OF_THESE` or `SKIP`.

        Set `unprompted` if you picked the images after seeing their guesses, as when you correct
        errors. They then teach the model, but are no fair test of it. Hits of `search` never are.
        """
        if not hasattr(answers, "items"):
            raise LiraError('Give each answer with its path, as in {"a.jpg": "cat"}.')
        self.work.intake.include(pictures=[self._picture(path) for path in answers])
        pictures = {self._picture(path): answer for path, answer in answers.items()}
        given = [changes.Given(one.digest, one.name, answer) for one, answer in pictures.items()]
        if not given:
            return
        with self.work.unchanging():
            event = changes.answers(self.work.record, given, "chose" if unprompted else "offered")
            self.work.commit(event, added := event["new_classes"])
        if added:
            log.warning("These answers have made a new class: %s", listed(added))

    def add_class(self, name: str) -> None:
        with self.work.unchanging():
            self.work.commit(changes.add(self.work.record, name), [name])

    def rename_class(self, name: str, to: str) -> None:
        with self.work.unchanging():
            self.work.commit(changes.rename(self.work.record, name, to), [to])

    def merge_classes(self, name: str, into: str) -> None:
        with self.work.unchanging():
            self.work.commit(changes.merge(self.work.record, name, into))

    def delete_class(self, name: str) -> None:
        """Delete a class that no image is labelled with."""
        with self.work.unchanging():
            self.work.commit(changes.delete(self.work.record, name))

    def undo(self) -> list[Any]:
        """Take back the last answers or change of classes. Return the paths that it affects."""
        return [self._path(picture) for picture in self.work.reverse("undo")]

    def redo(self) -> list[Any]:
        """Bring back what `undo` last took back. Return the paths that it affects."""
        return [self._path(picture) for picture in self.work.reverse("redo")]

    def start_audit(self, certainty: float = 0.95) -> None:
        """Freeze the guesses, and have `suggest` draw at random until they are certified.

        It waits until the whole pile has been encoded.
        """
        if not 0 < certainty < 1:
            raise LiraError(f"certainty is {certainty!r}. Give a fraction under 1, such as 0.95.")
        self.work.start_audit(certainty)

    def end_audit(self) -> None:
        """Give up the audit and any certificate, and let the model learn from its answers."""
        if self.work.record.audit:
            self.work.commit({"event": "end_audit"})

    def status(self) -> Status:
        return self.work.snapshot().status

    def show(self, *, public_url: str | None = None, port: int = 0, height: int = 720) -> None:
        """Put the page in a notebook's cell, and return at once. It runs until `close`.

        On a remote machine, `public_url` is the address that leads your browser to `port`, such as
        "https://hub.example.org/user/ann/proxy/{port}/". `height` is in pixels.
        """
        self.work.journal.require_open()
        self._page.show(port, public_url, height)

    def results(self, top_k: int | None = None) -> list[Prediction]:
        """The rows of `lira predict`. A person's answer has the decision `labelled`."""
        return self.work.sort(top_k)[1]

    def counts(self, by: str | None = None) -> list[Count]:
        """The images in each class with a 95% interval, in all or for each value of a column."""
        require_countable(self.work.pile.table, by)
        if not self.work.pile.rest:
            return count_classes(self.work.snapshot(), by)
        snapshot, results = self.work.sort(LIKELIEST)
        return count_classes(snapshot, by, results)

    def finish(self, sort_into: PathLike | None = None, copy: bool = True) -> finishing.Written:
        """Write the predictions, the labels and a classifier, and perhaps sort copies or links."""
        folder = Path(sort_into).expanduser() if sort_into else None
        return finishing.finish(self.work, folder, copy)

    def close(self) -> None:
        """End the page of `show` and any encoding, and let another process use the work folder."""
        self.work.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _page(self) -> "NotebookPage":
        from lira_pl.labelling.web.notebook import NotebookPage  # The server is slow to import.

        return self.work.journal.on_close.enter_context(closing(NotebookPage(self)))

    def _picture(self, path: PathLike) -> Picture:
        if not (picture := self.work.pile.picture(path)):
            raise LiraError(
                f"{listed([path])} is not a readable image of the pile. Use the paths that "
                "`suggest` and `results` give."
            )
        return picture

    def _path(self, picture: Picture) -> Any:
        """A `Path`, or the very item by which a list named the image."""
        return self._as_given.get(self.work.pile.place(picture.name), Path(picture.name))
