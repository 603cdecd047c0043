"""Bisecting k-means: split the cluster with the largest squared error so as to lower that error most.

A split's height is the square root of twice the error of the cluster that it splits, so two rows part at their
distance. On one-hot columns the squared error is the Gini impurity times the weight.
"""

import heapq
import math

import numpy as np

from birchstream.macro.cells import rough_ward
from birchstream.macro.distances import squared_norms
from birchstream.macro.kmeans import STEPS, seeds
from birchstream.macro.lloyd import Lloyd
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request
from birchstream.macro.sketch import Sketch, pool_points

_RESTARTS = 4
_FEW = 16
"""For so few entries, Ward's split is the only start."""


def bisect(request: Request) -> Answer:
    features, error = request.features, request.features.error
    random = np.random.default_rng(request.seed)
    splits: list[tuple[int, int, float]] = []
    pending: list[tuple[float, int, np.ndarray]] = []
    cells = np.zeros(len(features), np.int64)

    def queue(members: np.ndarray) -> None:
        if len(members) > 1:
            between = pool_points(features.mean[members], features.weight[members]).error[0]
            heapq.heappush(pending, (-math.sqrt(2 * (between + error[members].sum())), members[0], members))

    queue(np.arange(len(features)))
    while pending:
        lowered, _, members = heapq.heappop(pending)
        enough = len(splits) + 1 == request.count if request.count else -lowered <= (request.threshold or 0.0)
        if enough and not request.whole:
            break
        side = _split(Sketch.of(features[members]), request.least_weight, random)
        if side is not None:
            splits.append((members[side][0], members[~side][0], -lowered))
            cells[members[side]] = len(splits)
            queue(members[side])
            queue(members[~side])
    if not request.whole:
        return Answer(cells)
    table = np.array(splits[::-1]).reshape(-1, 3)
    return Answer(cells, Merges(cells[table[:, :2].astype(np.int64)], table[:, 2]).above(cells))


def _split(sketch: Sketch, least_weight: float, random: np.random.Generator) -> np.ndarray | None:
    """A mask of one side of the best split that is found, or None if none leaves `least_weight` on both."""
    weight, points = sketch.weight, sketch.points
    if len(weight) == 2:
        return np.array([True, False]) if weight.min() >= least_weight else None
    lloyd, (cells, merges) = Lloyd(points, weight), rough_ward(sketch)
    starts = [pool_points(points, weight, merges.cut(2)[cells]).mean]
    starts += [seeds(lloyd, 2, random) for _ in range(_RESTARTS if len(weight) > _FEW else 0)]
    centred = points - pool_points(points, weight).mean
    best, most = None, -1.0
    for start in starts:
        centers = lloyd.run(start, STEPS).centers
        gain, side = _best_plane(centred, weight, centers[1] - centers[0], least_weight)
        if gain > most:
            best, most = side, gain
    return best


def _best_plane(centred: np.ndarray, weight: np.ndarray, normal: np.ndarray, least: float) -> tuple[float, np.ndarray]:
    """Of the planes with this normal, the one that removes the most error; the gain is -1 if none is allowed."""
    order = np.argsort(centred @ normal, kind="stable")
    before, after = np.cumsum(weight[order])[:-1], np.cumsum(weight[order[::-1]])[-2::-1]
    sums = np.cumsum(centred[order] * weight[order, None], axis=0)[:-1]
    gains = np.where(np.minimum(before, after) >= least, squared_norms(sums) * (1 / before + 1 / after), -1.0)
    side = np.zeros(len(weight), np.bool_)
    side[order[: np.argmax(gains) + 1]] = True
    return gains.max(), side
