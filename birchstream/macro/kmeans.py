"""Weighted k-means: a start from Ward's hierarchy, k-means++ restarts, and a local search by split and merge."""

import numpy as np

from birchstream.macro.cells import rough_ward
from birchstream.macro.centers import agglomerate
from birchstream.macro.lloyd import Lloyd, Solution
from birchstream.macro.request import Answer, Request
from birchstream.macro.sketch import pool_points

STEPS = 50
_QUICK_STEPS = 4
_RESTARTS = 8
_FAILURES = 8
"""The local search ends after this many tries in a row that gain next to nothing."""
_GAIN = 1e-4
_LEEWAY = 1.05
_SEARCH_WORK = 2**30
"""A limit on tries times entries times clusters times columns."""


def kmeans(request: Request) -> Answer:
    """With `start`, only Lloyd's steps follow: a search for less error would give up a small, clear cluster."""
    sketch, count, labels = request.sketch, request.count or 1, request.start
    if count == 1:
        return Answer(np.zeros(len(sketch.weight), np.int64))
    if labels is None:
        cells, merges = rough_ward(sketch, 2 * count)
        labels = merges.cut(count)[cells]
    order = np.argsort(labels, kind="stable")
    lloyd = Lloyd(sketch.points[order], sketch.weight[order])
    best = lloyd.run(pool_points(sketch.points, sketch.weight, labels).mean, _QUICK_STEPS if request.quick else STEPS)
    if not request.quick and request.start is None and best.cost > 0:
        best = _search(lloyd, best, np.random.default_rng(request.seed))
    if request.previous is not None:
        best = _steadied(lloyd, best, request.previous[order])
    found = np.empty_like(labels)
    found[order] = best.labels
    if sketch.axes is not None and not request.quick:
        centers = request.features.pooled(np.unique(found, return_inverse=True)[1]).mean
        found = Lloyd(request.features.mean, sketch.weight).run(centers, STEPS).labels
    return Answer(found if np.count_nonzero(np.bincount(found)) > labels.max() else labels)


def _steadied(lloyd: Lloyd, best: Solution, previous: np.ndarray) -> Solution:
    """The solution that the previous clusters lead to, if they are as many and it is nearly as good."""
    pools = pool_points(lloyd.points, lloyd.weight, previous)
    if np.count_nonzero(pools.weight) != len(best.centers):
        return best
    kept = lloyd.run(pools.mean[pools.weight > 0], _QUICK_STEPS)
    return _better(best._replace(cost=best.cost * _LEEWAY), kept)


def _search(lloyd: Lloyd, best: Solution, random: np.random.Generator) -> Solution:
    count = len(best.centers)
    # With many clusters a fresh start is never as good as Ward's, and the time is better spent on local moves.
    for _ in range(min(_RESTARTS, 80 // count)):
        best = _better(best, lloyd.run(seeds(lloyd, count, random), STEPS))
    failures = 0
    for _ in range(min(10 * _FAILURES, _SEARCH_WORK // (count * lloyd.points.size))):
        tried = _better(best, _split_and_merge(lloyd, best, random))
        failures, best = (0 if tried.cost < best.cost * (1 - _GAIN) else failures + 1), tried
        if failures == _FAILURES or best.cost == 0:
            break
    return best


def _better(best: Solution, tried: Solution) -> Solution:
    full = np.count_nonzero(np.bincount(tried.labels)) == len(best.centers)
    return tried if full and tried.cost < best.cost else best


def _draw(odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    totals = np.cumsum(odds)
    return np.searchsorted(totals, random.random(count) * totals[-1])


def seeds(lloyd: Lloyd, count: int, random: np.random.Generator) -> np.ndarray:
    """k-means++ (Arthur and Vassilvitskii, 2007)."""
    seeds, nearest = lloyd.points[_draw(lloyd.weight, 1, random)], np.inf
    while len(seeds) < count:
        nearest = np.minimum(nearest, lloyd.run(seeds[-1:], 0).distances)
        seeds = np.concatenate([seeds, lloyd.points[_draw(lloyd.weight * nearest, 1, random)]])
    return seeds


def _split_and_merge(lloyd: Lloyd, best: Solution, random: np.random.Generator) -> Solution:
    """Add a few centres where the error is, let them settle, and undo as many by Ward's cheapest merges."""
    count = len(best.centers)
    extra = _draw(lloyd.weight * best.distances, int(random.integers(1, 3 + count // 6)), random)
    labels = lloyd.run(np.concatenate([best.centers, lloyd.points[extra]]), _QUICK_STEPS).labels
    parts = pool_points(lloyd.points, lloyd.weight, labels)
    parts = parts[parts.weight > 0]
    return lloyd.run(parts.pooled(agglomerate(parts.mean, parts.weight, ward=True).cut(count)).mean, STEPS)
