"""Relating the frames of a burst, without making one group of all that a fixed camera has seen.

All the frames of a site share its background. Those of a burst share the light as well, and every
leaf is where it was. So they match each other far better than they match the rest of the site.
"""

from collections.abc import Callable

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.images.related import alignment
from lira_pl.images.related.clocks import in_quick_succession
from lira_pl.images.related.groupings import connected, numbered
from lira_pl.images.related.miniatures import Miniatures, in_pairs, moved, slopes
from lira_pl.images.related.neighbours import nearest

LONGEST_BURST = 20  # A scene that more frames share equally well is a site.

_LEAST_PATTERN_CORRELATION = 0.45  # Nearly all the frames of a burst have 0.5.
_SAME_SCENE = 0.07  # Limits on `_mismatch`: for the pixels alone, and where the clock agrees.
_SAME_SCENE_AND_TIME = 0.4
_APART = 1 / 4  # A burst's mismatch is at most this share of its site's.
_LONGEST_VISIT = 300  # In seconds. Frames that the clock puts further apart are in no one burst.
_CELL, _PATCH = 4, 5  # The sides of a cell in pixels, and of a patch in cells.
_MOST_COARSENESS = 3  # Under 28 pixels a side, a patch holds so few that it matches by chance.
_NOISE, _LEAST_DETAIL = 0.01, 0.002  # Squared slopes of the fine detail, in levels a pixel.


def with_bursts(
    near_copies: np.ndarray, stored: np.ndarray, patterns: Tensor, stamps: np.ndarray
) -> np.ndarray:
    """The grouping by these links and by bursts. Each row of `stamps` is a `Stamp`."""
    cameras, seconds = stamps.T

    def long_apart(pairs: np.ndarray) -> np.ndarray:
        return np.ptp(seconds[pairs], axis=1) > _LONGEST_VISIT

    timed = in_quick_succession(cameras, seconds)
    timed = timed[_measure(_aligned_mismatch, stored, timed) < _SAME_SCENE_AND_TIME]
    pairs, mismatches, of_site = _shared_scenes(stored, patterns)
    # The empty frames of a site are near-copies of one another, and would chain all its bursts.
    is_backdrop = _in_backdrop(connected(len(stored), near_copies), pairs) & (of_site < _SAME_SCENE)
    between_bursts = np.isin(near_copies, timed).any(1) & long_apart(near_copies)
    near_copies = near_copies[~(is_backdrop[near_copies].all(1) | between_bursts)]
    groups = connected(len(stored), np.concatenate([near_copies, timed]))
    stand_apart = mismatches < _APART * of_site[pairs].min(1)
    return _merged(groups, pairs[stand_apart & ~long_apart(pairs)])


def _shared_scenes(
    stored: np.ndarray, patterns: Tensor
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pairs that show one scene, best first, and their mismatches.

    Also each row's mismatch with its site: the worst among more neighbours than a burst has.
    """
    near = nearest(patterns, min(LONGEST_BURST, len(stored) - 1))
    distances, neighbours = (one.numpy() for one in near)
    rows, ranks = np.nonzero(distances < 2 * (1 - _LEAST_PATTERN_CORRELATION))
    pairs = np.sort(np.column_stack([rows, neighbours[rows, ranks]]))
    pairs, places = np.unique(pairs, axis=0, return_inverse=True)
    mismatches, by_rank = _measure(_mismatch, stored, pairs), np.ones(distances.shape)
    by_rank[rows, ranks] = mismatches[places.ravel()]
    best_first = mismatches.argsort(kind="stable")[: (mismatches < _SAME_SCENE).sum()]
    return pairs[best_first], mismatches[best_first], by_rank.max(1)


def _in_backdrop(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Which rows are near-copies only because they show a site with next to nothing in it.

    They are many, and so are the other frames that show the same scene with something in it. A
    film of a still subject has no such others.
    """
    ends = np.unique(groups[np.concatenate([pairs, pairs[:, ::-1]])], axis=0)
    sizes = np.bincount(groups)
    others = np.bincount(ends[ends[:, 0] != ends[:, 1], 0], minlength=len(sizes))
    return ((sizes > LONGEST_BURST) & (others > LONGEST_BURST / 2))[groups]


def _merged(groups: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Kruskal's algorithm, but no chain of links joins more groups than a burst has frames."""
    sizes, ends = np.bincount(groups), groups[links]
    largest = sizes[ends].max(1)
    # Small groups go first, so that a large one takes a burst whole or not at all.
    order = largest.argsort(kind="stable")[: (largest <= LONGEST_BURST).sum()]
    bursts = scipy.cluster.hierarchy.DisjointSet(range(len(sizes)))
    for one, other in ends[order].tolist():
        if bursts.subset_size(one) + bursts.subset_size(other) <= LONGEST_BURST:
            bursts.merge(one, other)
    return numbered(np.array([bursts[group] for group in groups.tolist()]))


def _measure(
    mismatch: Callable[[Tensor, Tensor], Tensor], stored: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    def of_batch(batch: np.ndarray) -> np.ndarray:
        one, other = (Miniatures.of(stored[rows]) for rows in batch.T)
        is_tiny = one.coarseness.maximum(other.coarseness) > _MOST_COARSENESS
        return mismatch(one.grey, other.grey).masked_fill(is_tiny, 1).numpy()

    return np.concatenate([np.empty(0), *in_pairs(of_batch, pairs, "Looking for bursts")])


def _aligned_mismatch(one: Tensor, other: Tensor) -> Tensor:
    """Also for a camera in the hand. A large subject can mislead the alignment of a fixed one."""
    moves, _ = alignment.rough_moves(alignment.outlines(one), alignment.outlines(other))
    aligned = moved(other, alignment.exact_moves(one, other, moves), "bicubic")
    return _mismatch(one, other).fmin(_mismatch(one, aligned))


def _mismatch(one: Tensor, other: Tensor) -> Tensor:
    """The share of the fine detail that differs, from 0 to 1, in the patch that matches best.

    Only detail in two directions counts, which is the smaller eigenvalue of the structure tensor.
    Unrelated pictures may well have a plain ground or a straight edge in the same place.
    """

    def by_cell(values: Tensor) -> Tensor:
        return F.avg_pool2d(values, _CELL)

    (x1, y1), (x2, y2) = (slopes(alignment.fine_detail(grey)) for grey in (one, other))
    energies = (by_cell(x * x + y * y) + _LEAST_DETAIL for x, y in ((x1, y1), (x2, y2)))
    # Without the same exposure for all, any two frames that had it by chance would stand apart.
    gain = torch.div(*energies).flatten(1).median(1).values.sqrt().view(-1, 1, 1, 1)
    x1, y1, x2, y2 = x1 / gain.sqrt(), y1 / gain.sqrt(), x2 * gain.sqrt(), y2 * gain.sqrt()
    xx, yy, xy = map(by_cell, (x1 * x1 + x2 * x2, y1 * y1 + y2 * y2, x1 * y1 + x2 * y2))
    detail = (xx + yy) / 2 - torch.hypot((xx - yy) / 2, xy)
    difference = by_cell((x1 - x2).square() + (y1 - y2).square()) / 2
    shares = ((difference - _NOISE).relu() + _LEAST_DETAIL) / (detail.relu() + _LEAST_DETAIL)
    return F.avg_pool2d(shares.clamp(max=1), _PATCH, stride=1).flatten(1).amin(1)
