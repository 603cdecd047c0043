"""Cutting a hierarchy so that stray entries take no cluster of their own."""

import numpy as np

from birchstream.macro.merges import Merges, components
from birchstream.tree.nearest import Nearest

_SMALL = 0.1
"""A group under this share of a mean cluster's weight is stray."""


def without_strays(merges: Merges, weight: np.ndarray, points: np.ndarray, count: int | None) -> Merges:
    """A hierarchy whose cut at `count` leaves no stray group alone. Without a count, the hierarchy as it is."""
    return merges if count is None else _adopt(merges, _mainstream(merges, weight, count), points)


def _mainstream(merges: Merges, weight: np.ndarray, count: int) -> np.ndarray:
    """A mask of the entries that are not stray, at the last level with `count` groups that are not.

    If there is no such level, smaller groups count, down to single entries.
    """
    sizes = weight.tolist()
    children = merges.linkage()[:, :2].astype(np.int64)
    for left, right in children.tolist():
        sizes.append(sizes[left] + sizes[right])
    least, weights = _SMALL * weight.sum() / count, np.array(sizes)
    while True:
        large = weights >= least
        changes = large[len(weight) :].astype(np.int64) - large[children].sum(axis=1)
        levels = np.flatnonzero(np.cumsum(np.append(large[: len(weight)].sum(), changes)) == count)
        if len(levels):
            groups = components(merges.pairs[: levels[-1]], len(weight))
            return np.isin(groups, np.argsort(-np.bincount(groups, weight), kind="stable")[:count])
        least /= 2


def _adopt(merges: Merges, kept: np.ndarray, points: np.ndarray) -> Merges:
    """The hierarchy in which the entries that are not kept join their nearest kept entry before anything else.

    Only the merges that join kept entries remain, so cutting the result leaves no stray alone.
    """
    strays, hosts = np.flatnonzero(~kept), np.flatnonzero(kept)
    adoptions = np.column_stack([strays, hosts[Nearest(points[kept]).find(points[strays])[0]]])
    host_of = np.where(kept, np.arange(len(kept)), -1).tolist()
    pairs, steps = [], []
    for step, (left, right) in enumerate(merges.linkage()[:, :2].astype(np.int64).tolist()):
        host_of.append(max(host_of[left], host_of[right]))
        if min(host_of[left], host_of[right]) >= 0:
            pairs.append((host_of[left], host_of[right]))
            steps.append(step)
    joined = np.concatenate([adoptions, np.array(pairs, np.int64).reshape(-1, 2)])
    return Merges(joined, np.append(np.zeros(len(strays)), merges.heights[steps]))
