"""Grouping pictures by their pixels: descriptors propose pairs, and alignment confirms them."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from lira_pl.encoders.cache import FeatureCache, default_cache
from lira_pl.errors import UnreadableImageError
from lira_pl.images.picture import Picture
from lira_pl.sources.groupings import NO_LINKS, chained, connected, numbered
from lira_pl.sources.near_copies.comparison import are_near_copies
from lira_pl.sources.near_copies.descriptors import describe
from lira_pl.sources.near_copies.miniatures import Miniatures, miniature
from lira_pl.sources.near_copies.neighbours import nearest
from lira_pl.storage.hashing import fingerprint
from lira_pl.threads import map_on_cores

_VERSION = 1  # Names the cache's folder: raise it whenever a miniature or a grouping would change.
_NEIGHBOURS = 4  # A copy is nearly always the nearest.
_FARTHEST = 25.0  # The squared distance of descriptors, where a copy is about 1 away.
_MOST_ROUNDS = 5  # A picture's copies can fill its neighbours' places, so its group looks again.
_PAIRS_PER_BATCH = 64
_SHARD_SIZE = 1024
_PROGRESS: dict[str, Any] = {"delay": 2, "mininterval": 1}


def group_pictures(pictures: Sequence[Picture], cache: Path | None = None) -> np.ndarray:
    """Each picture's group. Re-saved, resized and cropped copies and panned frames share one.

    The groups do not depend on the pictures' order. An unreadable picture is a group of its own.
    """
    keys = [_key(picture) for picture in pictures]
    distinct = {key: picture for key, picture in zip(keys, pictures, strict=True) if key}
    distinct = {key: distinct[key] for key in sorted(distinct)}
    groupings, name = _store(cache, "groupings"), fingerprint([*distinct])
    if not (stored := dict(groupings.read([name]))):
        stored = {name: _group_distinct(distinct, _store(cache, "miniatures"))}
        groupings.write(stored)
    by_key: dict[str | None, int] = dict(zip(distinct, stored[name].tolist(), strict=True))
    groups = np.array([by_key.get(key, -1) for key in keys], np.int64)
    return numbered(np.where(groups < 0, -1 - np.arange(len(groups)), groups))


def group_miniatures(stored: np.ndarray) -> np.ndarray:
    """Each miniature's group."""
    links, groups = NO_LINKS, np.arange(len(stored))
    tried: set[tuple[int, int]] = set()
    for points in describe(stored):
        searching = np.ones(len(stored), bool)
        for _ in range(_MOST_ROUNDS):
            found = nearest(points, _NEIGHBOURS, torch.from_numpy(groups))
            distances, neighbours = (one.numpy() for one in found)
            rows, ranks = np.nonzero((distances < _FARTHEST) & searching[:, None])
            pairs = np.sort(np.column_stack([rows, neighbours[rows, ranks]]))
            untried = sorted({(one, other) for one, other in pairs.tolist()} - tried)
            tried.update(untried)
            confirmed = _confirmed(stored, np.array(untried, np.int64).reshape(-1, 2))
            links = np.concatenate([links, confirmed])
            groups = connected(len(stored), links)
            searching = (groups[neighbours] == groups[:, None]).all(1)
            if not (len(confirmed) and searching.any()):
                break
    return chained(len(stored), links)


def _confirmed(stored: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    def confirm(first: int) -> np.ndarray:
        batch = pairs[first : first + _PAIRS_PER_BATCH]
        return batch[are_near_copies(*(Miniatures.of(stored[rows]) for rows in batch.T)).numpy()]

    firsts = range(0, len(pairs), _PAIRS_PER_BATCH)
    found = tqdm(map_on_cores(confirm, firsts), "Comparing images", len(firsts), **_PROGRESS)
    return np.concatenate([NO_LINKS, *found])


def _group_distinct(pictures: Mapping[str, Picture], cache: FeatureCache) -> np.ndarray:
    """The group of each picture, or -1 for one that cannot be decoded."""
    miniatures = _miniatures(pictures, cache)
    # The same pixels in two file formats are one miniature, even where they have no detail.
    rows = {content: row for row, content in enumerate(sorted(set(miniatures.values())))}
    groups = np.zeros(len(rows), np.int64)
    if len(rows) > 1:
        groups = group_miniatures(np.stack([np.frombuffer(one, np.uint8) for one in rows]))
    found = [groups[rows[miniatures[key]]] if key in miniatures else -1 for key in pictures]
    return np.array(found, np.int64)


def _miniatures(pictures: Mapping[str, Picture], cache: FeatureCache) -> dict[str, bytes]:
    found = {key: stored.tobytes() for key, stored in cache.read(pictures)}
    missing = [key for key in pictures if key not in found]
    made = map_on_cores(_miniature_if_readable, (pictures[key] for key in missing))
    made = iter(tqdm(made, "Looking for near-copies", len(missing), unit=" images", **_PROGRESS))
    shard: dict[str, np.ndarray] = {}
    for key, one in zip(missing, made, strict=True):
        if one is not None:
            shard[key], found[key] = one, one.tobytes()
        if len(shard) == _SHARD_SIZE or key == missing[-1]:
            cache.write(shard)
            shard = {}
    return found


def _miniature_if_readable(picture: Picture) -> np.ndarray | None:
    try:
        return miniature(picture)
    except UnreadableImageError:
        return None


def _store(cache: Path | None, kind: str) -> FeatureCache:
    return FeatureCache((cache or default_cache()) / "thumbnails" / fingerprint([kind, _VERSION]))


def _key(picture: Picture) -> str | None:
    return picture.key if picture.digest_if_readable() else None
