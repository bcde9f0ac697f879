"""Grouping by features alone, for banks and arrays, whose pixels are not at hand."""

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor

from lira_pl.images.related.groupings import NO_LINKS, connected, numbered
from lira_pl.images.related.neighbours import nearest

# Distances are squared, and between features of length 1.
_ROUNDING = 2e-6  # Rounding a feature to float16 moves it less than this.
_APART = 1 / 3  # Relatives are at most this share of the distance to the next of their class.
_BY_CHANCE = 1e-3  # The accepted risk that so wide a gap opens between independent images.
_NEIGHBOURS = 64  # Up to half as many frames of one scene can be told from their class.
_ROUNDED_NEIGHBOURS = 8
_SHADOW_WIDTH = 8  # Few enough dimensions for a k-d tree, and enough to part distinct images.
# A larger class is searched in leaves, and in a projection that keeps distances to about a tenth.
_MOST_COMPARED, _LEAF_SIZE, _SKETCH_WIDTH = 2048, 1024, 128


def copied_rows(features: Tensor) -> np.ndarray:
    """The grouping in which only identical rows share a group."""
    numbers: dict[bytes, int] = {}  # Hashing long rows is far quicker than sorting them.
    rows = features.detach().cpu().float().numpy()
    return np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows], np.int64)


def group_features(features: Tensor | np.ndarray, labels: Tensor | np.ndarray) -> np.ndarray:
    """Each row's group, for features of the shape rows × D.

    Identical and rounded copies always share a group. Other rows are related only if they are of
    one class, and are far closer to each other than that class's images usually are.
    """
    rows = F.normalize(torch.as_tensor(features).detach().to("cpu", torch.float32), dim=1)
    if len(rows) < 2:
        return np.arange(len(rows))
    # This also sorts the rows, so that the order in which they came changes nothing.
    _, firsts, distinct = np.unique(_contents(rows), return_index=True, return_inverse=True)
    same = connected(len(firsts), _rounded_copies(rows[firsts]))[distinct]
    points = rows[firsts[np.unique(same[firsts], return_index=True)[1]]]
    classes = numbered(np.asarray(torch.as_tensor(labels).cpu()))
    members = [np.unique(same[classes == label]) for label in range(classes.max() + 1)]
    return numbered(connected(len(points), _close_in_class(points, members))[same])


def _contents(rows: Tensor) -> np.ndarray:
    return rows.contiguous().numpy().view(f"V{rows.element_size() * rows.shape[1]}")[:, 0]


def _projected(points: Tensor, width: int) -> Tensor:
    directions = np.random.RandomState(0).normal(size=(points.shape[1], width))
    return points @ torch.from_numpy(np.linalg.qr(directions)[0]).float()


def _nearest_in_class(points: Tensor) -> tuple[Tensor, Tensor]:
    """So that a row costs no more in a very large class (Johnson and Lindenstrauss)."""
    if len(points) <= _MOST_COMPARED:
        return nearest(points, min(_NEIGHBOURS, len(points) - 1))
    sketch = _projected(points, _SKETCH_WIDTH)
    distances, neighbours = nearest(sketch, _NEIGHBOURS, leaf_size=_LEAF_SIZE)
    return distances * (points.shape[1] / sketch.shape[1]), neighbours


def _rounded_copies(points: Tensor) -> np.ndarray:
    """A projection lengthens no distance, so only points with close shadows can be copies."""
    shadows = _projected(points, _SHADOW_WIDTH).numpy()
    distances, neighbours = scipy.spatial.KDTree(shadows).query(
        shadows, _ROUNDED_NEIGHBOURS, distance_upper_bound=_ROUNDING**0.5
    )
    rows, ranks = np.nonzero(np.isfinite(distances))
    pairs = np.column_stack([rows, neighbours[rows, ranks]])
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return pairs[((points[pairs[:, 0]] - points[pairs[:, 1]]).square().sum(1) < _ROUNDING).numpy()]


def _close_in_class(points: Tensor, classes: list[np.ndarray]) -> np.ndarray:
    """Links between points that each have the other on the near side of a wide gap."""
    classes = [rows for rows in classes if len(rows) > 2]
    found = [_nearest_in_class(points[rows]) for rows in classes]
    if not found:
        return NO_LINKS
    usual = [distances[:, distances.shape[1] // 2] for distances, _ in found]
    usual_in_set = torch.cat(usual).median()
    # In D dimensions, a neighbour is this much closer than the next with a chance of share^(D/2).
    share = min(_APART, (_BY_CHANCE / len(points)) ** (2 / max(1, points.shape[1] - 1)))
    links: set[tuple[int, int]] = set()
    for rows, (distances, neighbours), its_usual in zip(classes, found, usual, strict=True):
        # Without this ceiling, one outlier would relate all the rest of a small class.
        following = distances[:, 1:].clamp(max=min(its_usual.median(), usual_in_set))
        before_gap = distances[:, :-1] < share * following
        near, ranks = torch.nonzero(before_gap.flip(1).cumsum(1).flip(1), as_tuple=True)
        links |= set(zip(rows[near.numpy()], rows[neighbours[near, ranks].numpy()], strict=True))
    return np.array([link for link in links if link[::-1] in links], np.int64).reshape(-1, 2)
