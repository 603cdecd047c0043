"""Stray entries: finding those that lie far out, and keeping them from taking clusters of their own."""

import numpy as np

from birchstream.macro.compact import compact_groups
from birchstream.macro.distances import squared_distances, squared_norms
from birchstream.macro.merges import Merges, components
from birchstream.macro.sketch import Sketch, evenly
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest

_SMALL = 0.1
"""A group under this share of a mean cluster's weight is stray."""
_BULK = 0.98
_FAR = 2.0
"""An entry is far beyond this many times the radius that holds the bulk of the weight."""


def far_out(sketch: Sketch) -> np.ndarray:
    """A mask of the entries that lie far from the bulk. They have at most 2% of the weight."""
    sample = np.sort(sketch.points[evenly(sketch.weight, 63)], axis=0)
    squared = squared_norms(sketch.points - sample[len(sample) // 2]) + sketch.error / sketch.weight
    order = np.argsort(squared)
    totals = np.cumsum(sketch.weight[order])
    return squared > _FAR**2 * (squared[order[np.searchsorted(totals, _BULK * totals[-1])]] or np.inf)


def groups_apart(strays: Features, others: np.ndarray, least: float) -> np.ndarray:
    """Each stray's group, heaviest first, or -1. A group weighs `least`, and is small beside its gap to the others."""
    if strays.weight.sum() < least:
        return np.full(len(strays), -1)
    labels = compact_groups(strays, Sketch.of(strays)).labels
    groups = strays.pooled(labels)
    gaps = squared_distances(groups.mean, others).min(axis=1)
    apart = (groups.weight >= least) & (gaps > 4 * groups.error / groups.weight)
    return np.where(apart, np.argsort(np.argsort(-groups.weight * apart, kind="stable")), -1)[labels]


def adopted(labels: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The labels, with each negative one replaced by that of the nearest point that has a cluster."""
    labels, strays = labels.copy(), labels < 0
    if strays.any():
        labels[strays] = labels[~strays][Nearest(points[~strays]).find(points[strays])[0]]
    return labels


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
    hosts, strays = np.where(kept, np.arange(len(kept)), -1), np.flatnonzero(~kept)
    adoptions, host_of = np.column_stack([strays, adopted(hosts, points)[strays]]), hosts.tolist()
    pairs, steps = [], []
    for step, (left, right) in enumerate(merges.linkage()[:, :2].astype(np.int64).tolist()):
        host_of.append(max(host_of[left], host_of[right]))
        if min(host_of[left], host_of[right]) >= 0:
            pairs.append((host_of[left], host_of[right]))
            steps.append(step)
    joined = np.concatenate([adoptions, np.array(pairs, np.int64).reshape(-1, 2)])
    return Merges(joined, np.append(np.zeros(len(strays)), merges.heights[steps]))
