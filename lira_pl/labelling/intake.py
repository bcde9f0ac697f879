"""Reading a large pile while the person answers: ever larger random samples, and then the rest."""

import hashlib
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch

from lira_pl.errors import LiraError
from lira_pl.images.picture import Picture, report_unreadable
from lira_pl.labelling.pile import Listing, Pile, absolute
from lira_pl.labelling.progress import ENCODING, StageProgress, progress_bar

FIRST_SAMPLE = 250  # Images. They are encoded before the first question.
_NEARLY_ALL = 2 / 3  # A sample of this share of the pile would save too little.
_IMAGES_AN_ANSWER = 5  # The sample doubles before the questions use up its hard images.
_EARLY_ANSWERS = 30  # Until there are so many, no question waits for the sample to grow.
_AT_ONCE = 2048  # Images of the rest. It bounds the memory of their features.


class _StoppedError(Exception):
    """Ends the background's work. What it has encoded is in the cache."""


class Intake:
    """`pile` is the largest sample that has been encoded. A thread goes on to `sample_size`.

    That thread then runs the cheapest encoder on the rest. Whoever cannot do without something
    takes its `turn`, and does the work in the open. Both end early once `is_wanted` says no.
    """

    def __init__(
        self,
        listing: Listing,
        examples: Collection[Path],
        sample_size: int,
        progress: StageProgress | None,
        is_wanted: Callable[[], bool],
    ):
        self.listing, self._progress, self._is_wanted = listing, progress, is_wanted
        self.doing: tuple[str, int, int] | None = None  # As `StageProgress` takes it.
        self.failure: Exception | None = None  # Of the background.
        self._order, self._sizes = _random_order(listing), _sizes(sample_size, len(listing.table))
        self._enough = self._goal = self._at_least(sample_size)
        self._further = {row for one in examples if (row := listing.find(one)) is not None}
        outside = (path for path in examples if listing.find(path) is None)
        self._outside = [Picture(absolute(path), path, listing.rules) for path in outside]
        self._unreadable: dict[str, str] = {}
        self._digests: list[str | None] | None = None
        self._size = self._rest_read = 0
        self._turns, self._stop = threading.RLock(), threading.Event()
        self._encoders = threading.RLock()  # Held by the background, or by a turn.
        self._thread: threading.Thread | None = None
        self._cores = torch.get_num_threads()

    def start(self, images: Collection[str], is_whole: bool) -> None:
        """Make the first `pile`. It holds the images with these digests, wherever they fall."""
        sizes = self._sizes[-1:] if is_whole else self._sizes
        size = max([sizes[0], *takewhile(self._is_cached, sizes)])
        self._further |= self._rows_of(images)
        with self.turn() as progress:
            self._study(size, progress)

    @property
    def digests(self) -> set[str] | None:
        """Of the whole pile, once all its files have been read."""
        if self._size == len(self._order):
            return set(self.pile.digests[: self.pile.size])
        return None if self._digests is None else set(filter(None, self._digests))

    def read_digests(self) -> set[str]:
        if self._digests is None:
            with self.turn() as progress:
                self._hash(progress)
        return set(filter(None, self._digests or ()))

    def keep_pace(self, answers: int, wait: bool) -> None:
        """Have the sample suit this many answers. Without `wait`, the background sees to that."""
        size = max(self._enough, self._at_least(_IMAGES_AN_ANSWER * answers))
        self.grow(size, wait and answers >= _EARLY_ANSWERS)

    def grow(self, size: int | None, wait: bool) -> None:
        """To a sample of this size, or to the whole pile. Without `wait`, it waits for no turn."""
        size = len(self._order) if size is None else size
        if wait and size > self._size:
            with self.turn() as progress:
                self._study(max(size, self._size), progress)
        elif size > max(self._goal, self._size):
            self._goal = size
            self._resume()
        elif self.failure and self._goal > self._size:
            raise self.failure

    def include(self, images: Collection[str] = (), pictures: Iterable[Picture] = ()) -> None:
        """Study these pictures of the pile too, and every copy of the images with these digests."""
        if not self.pile.rest:
            return
        places = {self.listing.place(one.name) for one in pictures} & self.listing.rows.keys()
        rows = {self.listing.rows[place] for place in places} | self._rows_of(images)
        if rows.difference(self._further, self._order[: self._size].tolist()):
            with self.turn() as progress:
                self._further |= rows
                self._study(self._size, progress)

    def read_the_rest(self) -> None:
        """Do what is left before the whole pile can be sorted."""
        self.grow(self._enough, wait=True)
        if self.pile.rest:
            with self.turn() as progress:
                self._read_the_rest(progress)

    @contextmanager
    def turn(self) -> Iterator[StageProgress]:
        """The encoders, with the background paused. Yields where to report the progress."""
        was_wanted = self._is_wanted()

        def require_wanted() -> None:
            if was_wanted and not self._is_wanted():
                raise LiraError("The labelling was stopped before the whole pile had been read.")

        def report(stage: str, done: int, total: int) -> None:
            require_wanted()
            self._report(self._progress or bar, stage, done, total)

        with self._turns, progress_bar() as bar:
            was_paused = self._stop.is_set()
            try:
                self._stop.set()
                with self._encoders:
                    require_wanted()
                    torch.set_num_threads(self._cores)  # A thread begun during encoding has one.
                    yield report
            finally:
                self.doing = None
                if not was_paused:
                    self._stop.clear()
                    self._resume()

    def join(self) -> None:
        """Wait for the background, which ends after its present batch once it is not wanted."""
        if self._thread:
            self._thread.join()

    def _resume(self) -> None:
        if 0 < self._size < len(self._order) and self._is_wanted():
            thread = threading.Thread(target=self._work, name="lira-pl intake")
            thread.start()
            self._thread = thread

    def _work(self) -> None:
        def unless_the_sample_must_grow(*_: object) -> None:
            self._give_way()
            if self._goal > self._size:  # Whoever raised the goal has started another thread.
                raise _StoppedError

        with self._encoders:
            try:
                self._give_way()
                torch.set_num_threads(self._cores)
                for size in self._sizes:
                    if self._size < size <= self._goal:
                        self._study(size, partial(self._report, self._give_way))
                if self.pile.rest:
                    self._read_the_rest(partial(self._report, unless_the_sample_must_grow))
            except _StoppedError:
                pass
            except Exception as error:
                self.failure = error
            finally:
                self.doing = None

    def _give_way(self, *_: object) -> None:
        if self._stop.is_set() or not self._is_wanted() or not threading.main_thread().is_alive():
            raise _StoppedError

    def _report(self, to: StageProgress, stage: str, done: int, total: int) -> None:
        self.doing = stage, done, total
        to(stage, done, total)

    def _study(self, size: int, progress: StageProgress) -> None:
        sample = self._order[:size]
        further = np.setdiff1d(np.array([*self._further], np.int64), sample)
        self.pile = Pile(
            self.listing,
            (sample, further),
            self._outside,
            self._unreadable,
            progress,
            is_first_look=size < self._enough,
        )
        self._size, self._unreadable, self.failure = size, self.pile.unreadable, None

    def _read_the_rest(self, progress: StageProgress) -> None:
        self._hash(progress)
        extractor, total = self.listing.reader.extractor, len(self._order)
        sets = extractor.cheapest and extractor.cheapest.sets
        while (start := max(self._rest_read, self._size)) < total:
            some = self.listing.table.take(self._order[start : start + _AT_ONCE])
            report = partial(_report_from, progress, start, total)
            reasons = some.by_path(some.encoded(extractor, sets=sets, progress=report)[1])
            report_unreadable(
                {name: why for name, why in reasons.items() if name not in self._unreadable}, True
            )
            self._unreadable, self._rest_read = self._unreadable | reasons, start + len(some)
        if self._unreadable != self.pile.unreadable:
            self._study(self._size, progress)

    def _hash(self, progress: StageProgress) -> None:
        if self._digests is None:
            pictures, digests = self.listing.table.pictures, []
            for done, picture in enumerate(pictures):
                progress("Reading the files", done, len(pictures))
                digests.append(picture.digest_if_readable())
            self._digests = digests

    def _rows_of(self, images: Collection[str]) -> set[int]:
        if images:
            self.read_digests()
        return {row for row, one in enumerate(self._digests or ()) if one in images}

    def _is_cached(self, size: int) -> bool:
        """Whether a sample would take less time than a first one that is all new."""
        pictures = self.listing.table.take(self._order[:size]).pictures
        return self.listing.reader.extractor.count_uncached(pictures) < FIRST_SAMPLE / 2

    def _at_least(self, size: int) -> int:
        return next((one for one in self._sizes if one >= size), self._sizes[-1])


def _report_from(progress: StageProgress, start: int, total: int, done: int, _: int) -> None:
    progress(ENCODING, start + done, total)


def _random_order(listing: Listing) -> np.ndarray:
    """By a hash of each name, so that a sample survives a restart, a move and further images."""
    shared = os.path.commonprefix([*listing.rows])  # noqa: RUF071 - `commonpath` refuses two drives
    common = shared.rfind(os.sep)
    return np.argsort([hashlib.sha256(os.fsencode(one[common:])).digest() for one in listing.rows])


def _sizes(sample_size: int, images: int) -> list[int]:
    """The samples, each about twice the last. The largest is the whole pile."""
    doublings = range(images.bit_length())
    early = takewhile(lambda size: size < sample_size, (FIRST_SAMPLE << at for at in doublings))
    sizes: Sequence[int] = [*early, *(sample_size << at for at in doublings)]
    return [*(size for size in sizes if size < _NEARLY_ALL * images), images]
