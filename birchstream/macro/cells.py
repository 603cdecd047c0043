"""A fast approximation of Ward's hierarchy, in time `n log n`.

The entries are cut into compact blocks, each block is agglomerated alone, and the cheapest three quarters of all those
merges are made. That repeats on what is left until it is small enough to be agglomerated whole. Neighbours that a
block's edge parted meet in the next round.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.centers import agglomerate
from birchstream.macro.merges import Merges, components
from birchstream.macro.sketch import Sketch, check_entries, pool_points
from birchstream.tree.features import Features

_BLOCK, _SMALL_BLOCK = 192, 48
"""Small blocks do while several rounds are still to come."""
_WHOLE = 512


def condense(features: Features, count: int, scale: np.ndarray | None = None) -> np.ndarray:
    """Labels that group the entries into at most `count` cells of small squared error, none empty."""
    if len(features) <= count:
        return np.arange(len(features))
    sketch = Sketch.of(features, scale)
    check_entries(Features.complete(sketch.weight, sketch.points, sketch.error[:, None]))
    cells, points, weight = _coarsen(sketch.points, sketch.weight, max(count, _WHOLE))
    return cells if len(points) <= count else agglomerate(points, weight, ward=True).cut(count)[cells]


def broader(clusters: Features, count: int) -> np.ndarray:
    """Each cluster's group, of at most `count`, by Ward's linkage. The groups of a smaller count hold these."""
    return agglomerate(clusters.mean, clusters.weight, ward=True).cut(count)


def rough_ward(sketch: Sketch, least: int = 0) -> tuple[np.ndarray, Merges]:
    """Each entry's cell, of at least `least` if there are as many entries, and Ward's merges of the cells.

    The heights are rises in squared error.
    """
    cells, points, weight = _coarsen(sketch.points, sketch.weight, max(least, _WHOLE))
    return cells, agglomerate(points, weight, ward=True)


def _coarsen(points: np.ndarray, weight: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    cells = np.arange(len(points))
    while len(points) > count:
        order, edges = np.arange(len(points)), np.zeros(len(points) + 1, np.int64)
        size = _BLOCK if len(points) <= 16 * count else _SMALL_BLOCK
        blocks = _cut_blocks(readonly(points), size, order, edges, np.empty_like(edges))
        pairs, costs = agglomerate(points[order], weight[order], ward=True, blocks=edges[: blocks + 1])
        made = len(points) - max(count, len(points) // 4, blocks)
        labels = components(order[pairs[np.argpartition(costs, made - 1)[:made]]], len(points))
        pools = pool_points(points, weight, labels)
        cells, points, weight = labels[cells], pools.mean, pools.weight
    return cells, points, weight


@helper
def _widest_column(points: np.ndarray, order: np.ndarray, start: int, stop: int) -> tuple[int, float]:
    """The column of greatest variance over a range of `order`, and its mean."""
    width, size = points.shape[1], stop - start
    widest, greatest, middle = 0, -1.0, 0.0
    for column in range(0, width, WIDE_LANES):
        origin = simd.load_first(points, order[start] * width + column, width - column)
        total = squares = simd.splat(0.0)
        for at in range(start, stop):
            gap = simd.load_first(points, simd.get(order, at) * width + column, width - column) - origin
            total, squares = total + gap, simd.fma(gap, gap, squares)
        spread, mean = squares - total * total / size, origin + total / size
        for lane in range(min(WIDE_LANES, width - column)):
            if simd.lane(spread, lane) > greatest:
                widest, greatest, middle = column + lane, simd.lane(spread, lane), simd.lane(mean, lane)
    return widest, middle


@kernel
def _cut_blocks(points: np.ndarray, size: int, order: np.ndarray, edges: np.ndarray, pending: np.ndarray) -> int:
    """Halve ranges of `order` at the mean of their widest column until each is a block. Returns how many there are."""
    blocks, depth, pending[0] = 0, 0, len(order)
    while depth >= 0:
        start, stop = edges[blocks], pending[depth]
        if stop - start <= size:
            blocks, depth = blocks + 1, depth - 1
            edges[blocks] = stop
            continue
        column, middle = _widest_column(points, order, start, stop)
        split = start
        for at in range(start, stop):
            entry = order[at]
            order[at], order[split] = order[split], entry
            split += points[entry, column] < middle
        depth += 1
        pending[depth] = split if start < split < stop else (start + stop) // 2
    return blocks
