"""Groupings: arrays that give each row a group number, from 0 up in order of first appearance."""

import numpy as np
import scipy  # Loads its parts on first use, which a run with cached groups seldom waits for.

# The two ends of a longer chain of near-copies, such as a film, need not even share a class.
LONGEST_CHAIN = 100

NO_LINKS = np.empty((0, 2), np.int64)


def numbered(names: np.ndarray) -> np.ndarray:
    """The grouping in which rows of the same name or number share a group."""
    _, firsts, groups = np.unique(names, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[groups]


def named_groups(names: np.ndarray) -> np.ndarray:
    """Like `numbered`, for text, where a row with an empty name is a group of its own."""
    return numbered(np.where(names == "", -1 - np.arange(len(names)), numbered(names)))


def joined(*groupings: np.ndarray) -> np.ndarray:
    """Rows share a group if they do in any of the groupings, or are connected through others."""
    distinct = {one.tobytes(): one for one in map(numbered, groupings)}.values()
    telling = [one for one in distinct if one.max(initial=-1) + 1 < len(one)]
    if len(telling) < 2:  # As it usually is, and then SciPy is not needed.
        return telling[0] if telling else np.arange(len(groupings[0]))
    links = []
    for grouping in telling:
        _, firsts, groups = np.unique(grouping, return_index=True, return_inverse=True)
        links.append(np.column_stack([np.arange(len(groups)), firsts[groups]]))
    return connected(len(groupings[0]), np.concatenate(links))


def connected(count: int, links: np.ndarray) -> np.ndarray:
    """The grouping of `count` rows in which the two rows of each link share a group."""
    return numbered(
        scipy.sparse.csgraph.connected_components(_graph(count, links), directed=False)[1]
    )


def in_stretches(groups: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Cut each group beyond `LONGEST_CHAIN` into stretches of rows that are close by the links."""
    groups, count = groups.copy(), len(groups)
    sizes, graph = np.bincount(groups), _graph(count, links)
    for group in np.flatnonzero(sizes > LONGEST_CHAIN):
        rows = np.flatnonzero(groups == group)
        from_end_to_end = rows[scipy.sparse.csgraph.reverse_cuthill_mckee(graph[rows][:, rows])]
        for stretch in np.array_split(from_end_to_end, -(-len(rows) // LONGEST_CHAIN)):
            groups[stretch] = count + stretch[0]
    return numbered(groups)


def _graph(count: int, links: np.ndarray) -> "scipy.sparse.csr_array":
    return scipy.sparse.coo_array((np.ones(len(links)), tuple(links.T)), (count, count)).tocsr()
