"""Grouping pictures by their pixels: descriptors propose pairs, and a comparison confirms them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from lira_pl.errors import UnreadableImageError
from lira_pl.images.picture import Picture
from lira_pl.images.related.bursts import with_bursts
from lira_pl.images.related.clocks import Stamp, stamp_of
from lira_pl.images.related.comparison import are_near_copies
from lira_pl.images.related.descriptors import Descriptors, describe
from lira_pl.images.related.groupings import NO_LINKS, connected, in_stretches, numbered
from lira_pl.images.related.miniatures import PROGRESS, SHARP_SIDE, Miniatures, in_pairs, miniature
from lira_pl.images.related.neighbours import nearest
from lira_pl.storage.cache import FeatureCache, default_cache
from lira_pl.storage.hashing import fingerprint
from lira_pl.threads import map_on_cores

_VERSION = 4  # Names the cache's folder: raise it whenever a miniature or a grouping would change.
_NEIGHBOURS = 4  # A near-copy is nearly always the nearest.
_FARTHEST = 25.0  # The squared distance of descriptors, where a near-copy is about 1 away.
_MOST_ROUNDS = 5  # Near-copies can fill a picture's neighbours' places, so its group looks again.
_SHARD_SIZE = 1024
_STAMP_BYTES = np.array(Stamp()).nbytes  # In the cache, they follow the miniature.


def group_pictures(
    pictures: Sequence[Picture], cache: Path | None = None, cut_films: bool = False
) -> np.ndarray:
    """Each picture's group. Copies, near-copies, edits and the frames of a burst share one.

    The groups do not depend on the pictures' order. An unreadable picture is a group of its own.
    `cut_films` cuts a long chain of frames into stretches, whose members are still alike. Such
    groups must not make splits or folds, because the two frames at a cut are near-copies.
    """
    keys = [_key(picture) for picture in pictures]
    distinct = {key: picture for key, picture in zip(keys, pictures, strict=True) if key}
    distinct = {key: distinct[key] for key in sorted(distinct)}
    groupings, name = _store(cache, "groupings"), fingerprint([cut_films, *distinct])
    if not (stored := dict(groupings.read([name]))):
        stored = {name: _group_distinct(distinct, _store(cache, "miniatures"), cut_films)}
        groupings.write(stored)
    by_key: dict[str | None, int] = dict(zip(distinct, stored[name].tolist(), strict=True))
    groups = np.array([by_key.get(key, -1) for key in keys], np.int64)
    return numbered(np.where(groups < 0, -1 - np.arange(len(groups)), groups))


def find_links(stored: np.ndarray, found: Descriptors) -> np.ndarray:
    """Pairs of miniatures that are near-copies: enough of them to connect each group."""
    links, groups = NO_LINKS, np.arange(len(stored))
    tried: set[tuple[int, ...]] = set()
    searches = (found.by_turn[0], False), (found.unmoved, False), (found.any_way_up, True)
    for points, may_turn in searches:
        searching = np.ones(len(stored), bool)
        for _ in range(_MOST_ROUNDS):
            near = nearest(points, _NEIGHBOURS, torch.from_numpy(groups))
            distances, neighbours = (one.numpy() for one in near)
            rows, ranks = np.nonzero((distances < _FARTHEST) & searching[:, None])
            pairs = np.sort(np.column_stack([rows, neighbours[rows, ranks]]))
            turns = found.best_turns(pairs) if may_turn else np.zeros(len(pairs), np.int64)
            untried = sorted(set(map(tuple, np.column_stack([pairs, turns]).tolist())) - tried)
            tried.update(untried)
            confirmed = _confirmed(stored, np.array(untried, np.int64).reshape(-1, 3))
            links = np.concatenate([links, confirmed])
            groups = connected(len(stored), links)
            searching = (groups[neighbours] == groups[:, None]).all(1)
            if not (len(confirmed) and searching.any()):
                break
    return links


def _confirmed(stored: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The pairs that pass. A trial is two rows, and the turn to give the second."""

    def confirm(batch: np.ndarray) -> np.ndarray:
        pairs, turns = batch[:, :2], batch[:, 2]
        one, other = (Miniatures.of(stored[rows]) for rows in pairs.T)
        # A turn makes one flat shape of another, as with the arrows for left and right.
        is_fair = (turns == 0) | ~(one.plain | other.plain).numpy()
        return pairs[is_fair & are_near_copies(one, other.turned(turns.tolist())).numpy()]

    return np.concatenate([NO_LINKS, *in_pairs(confirm, trials, "Comparing images")])


def _group_distinct(
    pictures: Mapping[str, Picture], cache: FeatureCache, cut_films: bool
) -> np.ndarray:
    """The group of each picture, or -1 for one that cannot be decoded."""
    miniatures = _miniatures(pictures, cache)
    # The same pixels in two file formats are one miniature, even where they have no detail.
    stamps = {one[:-_STAMP_BYTES]: one[-_STAMP_BYTES:] for one in sorted(miniatures.values())}
    groups = np.zeros(len(stamps), np.int64)
    if len(stamps) > 1:
        stored = np.stack([np.frombuffer(one, np.uint8) for one in stamps])
        described = describe(stored)
        links = find_links(stored, described)
        times = np.stack([np.frombuffer(one) for one in stamps.values()])
        groups = with_bursts(links, stored, described.patterns, times)
        if cut_films:
            groups = in_stretches(groups, links)
    group_of = dict(zip(stamps, groups.tolist(), strict=True))
    found = {key: group_of[one[:-_STAMP_BYTES]] for key, one in miniatures.items()}
    return np.array([found.get(key, -1) for key in pictures], np.int64)


def _miniatures(pictures: Mapping[str, Picture], cache: FeatureCache) -> dict[str, bytes]:
    found = {key: stored.tobytes() for key, stored in cache.read(pictures)}
    missing = [key for key in pictures if key not in found]
    made = map_on_cores(_miniature_if_readable, (pictures[key] for key in missing))
    made = iter(tqdm(made, "Finding related images", len(missing), unit=" images", **PROGRESS))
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
        thumbnail = picture.thumbnail(SHARP_SIDE)
    except UnreadableImageError:
        return None
    stamp = np.array(stamp_of(thumbnail), np.float64)
    return np.concatenate([miniature(thumbnail), stamp.view(np.uint8)])


def _store(cache: Path | None, kind: str) -> FeatureCache:
    return FeatureCache((cache or default_cache()) / "thumbnails" / fingerprint([kind, _VERSION]))


def _key(picture: Picture) -> str | None:
    return picture.key if picture.digest_if_readable() else None
