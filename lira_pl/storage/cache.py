"""Vectors on disk, by key.

A folder holds shards: small .npz files that never change once they are renamed into place. So any
number of processes can share it without locks, on a network drive too, and a killed run leaves
only whole files. Each has a checksum: a damaged one is deleted, and its vectors count as missing.

An index says which shards may hold a key, so that a run need not open them all. It is only a hint:
each shard holds its own keys, and the index is made again from them if it is lost or out of date.
"""

import errno
import logging
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from lira_pl.errors import LiraError
from lira_pl.storage.atomic import replacing

log = logging.getLogger(__name__)

SHARD_NAME = re.compile(r"[0-9a-f]{32}\.npz")
INDEX_NAME = "index-v1"

_MOST_UNINDEXED = 32  # Opening this many shards takes about as long as writing a large index.
_MOST_REMEMBERED_BYTES = 256 * 2**20
_SHARD_BITS = np.uint64(32)  # An index entry is a key's CRC-32, followed by its shard's number.
_SHARD_MASK = np.uint64(2**32 - 1)


def default_cache() -> Path:
    return platformdirs.user_cache_path("lira-pl")


class FeatureCache:
    """Keys are ASCII text. The vectors of one `write` must have one shape.

    `folder` is CACHE/KIND/FINGERPRINT, where CACHE is the folder that the user knows.
    """

    def __init__(self, folder: Path):
        self.folder = folder
        self._index: _Index | None = None
        self._unindexed = 0
        self._remembered: dict[str, np.ndarray] = {}
        self._remembered_bytes = 0

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each key that is stored, with its vector, in no particular order."""
        missing = set(keys)
        for key in missing & self._remembered.keys():
            missing.remove(key)
            yield key, self._remembered[key]
        if not missing:
            return
        for name in self._current_index().shards_that_may_hold(missing):
            if not (arrays := _load(self.folder / name, "keys", "vectors")):
                continue
            with suppress(OSError):
                os.utime(self.folder / name)  # The least recently used shards are dropped first.
            for key, vector in zip(arrays[0].astype(str).tolist(), arrays[1], strict=True):
                if key in missing:
                    missing.remove(key)
                    yield key, vector

    def count_missing(self, keys: Iterable[str]) -> int:
        """By the index alone, which is quick, and takes the odd key for a stored one."""
        return self._current_index().count_missing(set(keys).difference(self._remembered))

    def write(self, vectors: Mapping[str, np.ndarray]) -> None:
        """If the folder cannot be written, the vectors stay in memory and the run goes on."""
        if not vectors:
            return
        keys, stacked = np.array([*vectors], "S"), np.stack([*vectors.values()])
        try:
            _save(self.folder / f"{uuid.uuid4().hex}.npz", keys=keys, vectors=stacked)
        except (LiraError, OSError) as error:
            reason = getattr(error.__cause__ or error, "strerror", None) or str(error)
            _warn_once(self.folder.parent.parent, reason)
            self.remember(vectors)
            return
        self._unindexed += 1
        if self._unindexed % _MOST_UNINDEXED == 0:
            self._current_index()

    def remember(self, vectors: Mapping[str, np.ndarray]) -> None:
        """Keep vectors in memory only, up to a limit."""
        if self._remembered_bytes > _MOST_REMEMBERED_BYTES:
            self._remembered, self._remembered_bytes = {}, 0
        self._remembered |= vectors
        self._remembered_bytes += sum(vector.nbytes for vector in vectors.values())

    def _current_index(self) -> "_Index":
        try:
            present = set(filter(SHARD_NAME.fullmatch, os.listdir(self.folder)))  # noqa: PTH208
        except OSError:
            present = set()
        index = self._index or _Index.load(self.folder / INDEX_NAME)
        new = present.difference(index.shards)
        if new or len(present) < len(index.shards):
            loaded = ((name, _load(self.folder / name, "keys")) for name in sorted(new))
            hashes = {name: _hashes(arrays[0].tolist()) for name, arrays in loaded if arrays}
            index = index.updated(present, hashes)
        if index.unsaved >= _MOST_UNINDEXED:
            with suppress(LiraError, OSError):
                _save(
                    self.folder / INDEX_NAME,
                    shards=np.array(index.shards, "S"),
                    entries=index.entries,
                )
            index.unsaved = 0
        self._index = index
        return index


class _Index:
    """Eight bytes for each key, sorted."""

    def __init__(self, shards: list[str], entries: np.ndarray, unsaved: int = 0):
        self.shards, self.entries, self.unsaved = shards, entries, unsaved

    @classmethod
    def load(cls, file: Path) -> "_Index":
        if arrays := _load(file, "shards", "entries"):
            return cls(arrays[0].astype(str).tolist(), arrays[1])
        return cls([], np.empty(0, np.uint64))

    def updated(self, present: set[str], new: Mapping[str, np.ndarray]) -> "_Index":
        """Without the shards that are gone, and with the new ones, given by their keys' hashes."""
        is_kept, entries = np.array([name in present for name in self.shards], bool), self.entries
        if not is_kept.all():
            entries = entries[is_kept[entries & _SHARD_MASK]]
            gone_before = np.cumsum(~is_kept, dtype=np.uint64)
            entries -= gone_before[entries & _SHARD_MASK]
        kept = [name for name in self.shards if name in present]
        added = [hashes | np.uint64(at) for at, hashes in enumerate(new.values(), len(kept))]
        entries = np.concatenate([entries, *added])
        entries.sort(kind="stable")  # This kind is quick on what is nearly sorted.
        return _Index([*kept, *new], entries, self.unsaved + len(new))

    def count_missing(self, keys: Iterable[str]) -> int:
        return int(np.equal(*self._spans(keys)).sum())

    def shards_that_may_hold(self, keys: Iterable[str]) -> list[str]:
        starts, ends = self._spans(keys)
        numbers: set[int] = set()
        while (left := starts < ends).any():  # One round, unless a hash is in several shards.
            starts, ends = starts[left], ends[left]
            numbers.update((self.entries[starts] & _SHARD_MASK).tolist())
            starts += 1
        return [self.shards[number] for number in sorted(numbers)]

    def _spans(self, keys: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
        """Where the entries with each key's hash start and end."""
        hashes = _hashes([key.encode() for key in keys])
        ends = np.searchsorted(self.entries, hashes | _SHARD_MASK, side="right")
        return np.searchsorted(self.entries, hashes), ends


@cache
def _warn_once(folder: Path, reason: str) -> None:
    log.warning(
        "Could not write to the cache %s (%s), so later runs will encode again. "
        "Free some space, or give --cache another folder.",
        folder,
        reason,
    )


def _hashes(keys: list[bytes]) -> np.ndarray:
    return np.fromiter(map(zlib.crc32, keys), np.uint64, len(keys)) << _SHARD_BITS


def _save(file: Path, **arrays: Any) -> None:
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, **arrays)


def _load(file: Path, *names: str) -> list[np.ndarray]:
    try:
        with file.open("rb") as stream, np.load(stream) as stored:
            return [stored[name] for name in names]
    except Exception as error:  # Damage shows as any of zipfile's and NumPy's exceptions.
        out_of_reach = getattr(error, "errno", None) not in (None, errno.EINVAL)
        if not out_of_reach and not isinstance(error, MemoryError):
            with suppress(OSError):
                file.unlink()
        return []
