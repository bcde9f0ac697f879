"""The cache around the image encoders: each view of each picture is encoded only once."""

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from lira_pl.encoders.batches import Crops, encode_pictures
from lira_pl.encoders.encoder_adapter import EncoderAdapter
from lira_pl.encoders.image_encoders import ImageTower, PixelEncoder
from lira_pl.errors import LiraError, UnreadableImageError
from lira_pl.images.decoding import DECODING_VERSION
from lira_pl.images.picture import Picture
from lira_pl.images.views import View
from lira_pl.storage.cache import FeatureCache
from lira_pl.storage.hashing import fingerprint

Progress = Callable[[int, int], None]  # Takes the number of pictures done, and their total.

_SHARD_SIZE = 256  # A killed run loses at most this many features.
_MOVED_AT_ONCE = 1024  # Rows. Only these are ever held twice.


def feature_identity(weights: str, precision: str) -> dict[str, object]:
    """Names cached features and stored results. Changing a key would orphan them all."""
    return {"weights": weights, "precision": precision, "decoding": DECODING_VERSION}


class Stream:
    """One pass of an image through one tower, and where its result is cached.

    `names` has the set for each of the tower's outputs. A cached vector holds them all.
    """

    def __init__(
        self,
        tower: ImageTower,
        names: dict[str, str],
        precision: str,
        cache: Path,
        adapter: EncoderAdapter | None = None,
    ):
        self.tower, self.names, self.precision, self.adapter = tower, names, precision, adapter
        self.widths = {name: tower.widths[ending] for ending, name in names.items()}
        self.fingerprint = (adapter or tower.checkpoint).fingerprint
        identity = feature_identity(tower.checkpoint.own_fingerprint, precision)
        identity |= {"adapter": self.fingerprint} if adapter else {}
        identity |= {"layers": [*names]} if len(names) > 1 else {}
        self.cache = FeatureCache(cache / "images" / fingerprint(identity))

    @cached_property
    def encoder(self) -> PixelEncoder:
        return self.wrap(self.tower.tuned(self.precision)).to(self.tower.device)

    def wrap(self, tower: nn.Module) -> PixelEncoder:
        inserts = copy.deepcopy(self.adapter.layers).cpu().eval() if self.adapter else None
        return PixelEncoder(tower, self.tower.checkpoint.preprocessing, self.names, inserts)


class ImageFeatures:
    """The features of some pictures, filled in from the caches and then by the encoders."""

    def __init__(
        self,
        pictures: Sequence[Picture],
        views: Sequence[View],
        streams: Sequence[Stream],
        sets: Collection[str],
    ):
        self.pictures, self.views = pictures, views
        self.unreadable: dict[int, str] = {}
        self._places: dict[str, list[tuple[int, int]]] = defaultdict(list)  # Copies share a key.
        for row, picture in enumerate(pictures):
            try:
                for column, view in enumerate(views):
                    self._places[view.key(picture.key)].append((row, column))
            except UnreadableImageError as error:
                self.unreadable[row] = str(error)
        self._arrays = {
            name: np.empty((len(pictures), len(views), width), np.float32)
            for stream in streams
            for name, width in stream.widths.items()
            if name in sets
        }
        # For each picture's row, the views that each stream's cache lacks.
        self._missing: dict[int, dict[Stream, list[View]]] = defaultdict(lambda: defaultdict(list))
        for stream in streams:
            self._read(stream)

    @property
    def is_complete(self) -> bool:
        return not self._missing

    def encode_missing(
        self, device: torch.device, keep: bool, progress: Progress | None, crops: Crops | None
    ) -> None:
        encoders = {stream: stream.encoder for stream in set().union(*self._missing.values())}
        requests = [
            (self.pictures[row], {encoders[stream]: views for stream, views in wanted.items()})
            for row, wanted in sorted(self._missing.items())
        ]
        total = len(self.pictures)
        unsaved: dict[Stream, dict[str, np.ndarray]] = {stream: {} for stream in encoders}
        with _reporting(progress, len(requests), show=keep) as report:
            try:
                answers = encode_pictures(requests, device, repeatable=keep, kept=crops)
                for done, answer in enumerate(answers, total - len(requests) + 1):
                    if answer.fault:
                        copies = self._places[self.views[0].key(answer.picture.key)]
                        self.unreadable |= {row: answer.fault for row, _ in copies}
                    for stream, encoder in encoders.items():
                        for key, vector in answer.vectors.get(encoder, {}).items():
                            _require_finite(vector, answer.picture)
                            self._place(stream, key, vector)
                            unsaved[stream][key] = vector
                        if len(unsaved[stream]) >= _SHARD_SIZE:
                            _store(stream, unsaved[stream], keep)
                    report(done, total)
            finally:  # An interrupted run keeps what it has encoded.
                for stream, vectors in unsaved.items():
                    _store(stream, vectors, keep)

    def of_readable(self) -> dict[str, Tensor]:
        """Hands the arrays over, with their gaps closed in place. A copy could take gigabytes."""
        rows = np.delete(np.arange(len(self.pictures)), list(self.unreadable))
        arrays, self._arrays = self._arrays, {}
        for start in range(min(self.unreadable, default=len(rows)), len(rows), _MOVED_AT_ONCE):
            moved = rows[start : start + _MOVED_AT_ONCE]
            for array in arrays.values():
                array[start : start + len(moved)] = array[moved]
        return {name: torch.from_numpy(array[: len(rows)]) for name, array in arrays.items()}

    def _read(self, stream: Stream) -> None:
        found = set()
        for key, vector in stream.cache.read(self._places):
            self._place(stream, key, vector)
            found.add(key)
        for key, ((row, column), *_copies) in self._places.items():
            if key not in found:
                self._missing[row][stream].append(self.views[column])

    def _place(self, stream: Stream, key: str, vector: np.ndarray) -> None:
        start = 0
        for name, width in stream.widths.items():
            for place in self._places[key] if name in self._arrays else ():
                self._arrays[name][place] = vector[start : start + width]
            start += width


def _store(stream: Stream, vectors: dict[str, np.ndarray], keep: bool) -> None:
    (stream.cache.write if keep else stream.cache.remember)(vectors)
    vectors.clear()


def _require_finite(vector: np.ndarray, picture: Picture) -> None:
    if not np.isfinite(vector).all():
        raise LiraError(
            f"The feature of {picture.name} is not finite. "
            "Use --precision float32, or check the backbone's weights."
        )


@contextmanager
def _reporting(progress: Progress | None, new: int, show: bool) -> Iterator[Progress]:
    """The caller's own function, or else a bar over the pictures that are not cached."""
    if progress or not show:
        yield progress or (lambda done, total: None)
        return
    with tqdm(None, "Encoding images", new, unit=" images", delay=1, mininterval=1) as bar:
        yield lambda done, total: bar.update()
