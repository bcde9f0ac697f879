"""Vectors on disk, by key.

A folder holds small .npz files that never change once they are renamed into place. So any number
of processes can share it without locks, on a network drive too, and a killed run leaves only whole
files. Each has a checksum: a damaged one is deleted, and its vectors count as missing.
"""

import errno
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import platformdirs

from lira_pl.storage.atomic import replacing


def default_cache() -> Path:
    return platformdirs.user_cache_path("lira-pl")


class FeatureCache:
    def __init__(self, folder: Path):
        self.folder = folder
        self._shards: set[Path] = set()
        self._places: dict[str, tuple[Path, int]] = {}

    def read(self, keys: Iterable[str]) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each key that is stored, with its vector, in no particular order."""
        self._index_new_shards()
        wanted = defaultdict(list)
        for key in keys:
            if key in self._places:
                shard, row = self._places[key]
                wanted[shard].append((key, row))
        for shard, rows in wanted.items():
            if (vectors := self._load(shard, "vectors")) is not None:
                yield from ((key, vectors[row]) for key, row in rows)

    def write(self, vectors: Mapping[str, np.ndarray]) -> None:
        if not vectors:
            return
        with replacing(self.folder / f"{uuid.uuid4().hex}.npz") as draft, draft.open("wb") as file:
            np.savez(file, keys=np.array([*vectors], "S"), vectors=np.stack([*vectors.values()]))

    def _index_new_shards(self) -> None:
        for shard in sorted(set(self.folder.glob("*.npz")) - self._shards):
            self._shards.add(shard)
            if (keys := self._load(shard, "keys")) is not None:
                self._places |= {key.decode(): (shard, row) for row, key in enumerate(keys)}

    def _load(self, shard: Path, name: str) -> np.ndarray | None:
        try:
            with shard.open("rb") as file, np.load(file) as stored:
                return stored[name]
        except Exception as error:  # Damage shows as any of zipfile's and NumPy's exceptions.
            out_of_reach = getattr(error, "errno", None) not in (None, errno.EINVAL)
            if not out_of_reach and not isinstance(error, MemoryError):
                shard.unlink(missing_ok=True)
            return None
