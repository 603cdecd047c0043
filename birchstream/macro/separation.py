"""How far apart two groups of a hierarchy are, in standard deviations along the line between their centres.

Halves of one Gaussian score 2.7, and halves of a uniform block 3.5, in any number of columns. Two Gaussians score
about the distance between their means. An entry's own spread counts, so a summary scores as its rows would.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import squared_norms
from birchstream.macro.merges import Merges
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features

_COPIES = 4.0
"""Copies of one row are worth at most this many rows as evidence of a spread."""
_DISTINCT = 40
"""More entries without spread than this are taken for weighted rows, and not for copies."""
_PRIOR_ROWS = 3.0
"""A group's variance leans toward that of both groups, as if by this many rows."""
_CHANCE = 1.5
"""This many times the squared gap that chance puts between two means is taken off."""


class Nodes:
    """The nodes of a hierarchy over cells, numbered as in SciPy, each with its moments and its range of entries."""

    def __init__(self, features: Features, sketch: Sketch, cells: np.ndarray, merges: Merges) -> None:
        self.cells, self.merges = cells, merges
        self.children = merges.linkage()[:, :2].astype(np.int64)
        self.leaves, count = len(self.children) + 1, 2 * len(self.children) + 1
        ssd = features.ssd if sketch.axes is None else features.ssd @ sketch.axes**2
        entries = Features.complete(sketch.weight, sketch.points, ssd)
        pools = entries.pooled(cells, count)
        self.weight, self.mean, self.error = pools.weight, pools.mean, np.einsum("ij->i", pools.ssd)
        own = np.einsum("ij->i", ssd)
        self.unit = _unit(sketch.weight, own == 0)
        self._own, self.rows = np.bincount(cells, own, count), np.bincount(cells, _rows(sketch.weight, own == 0), count)
        self._size, self._start = np.bincount(cells, minlength=count), np.zeros(count, np.int64)
        _sum_up(self.children, (self.weight, self.mean, self.error, self._own, self.rows), self._size, self._start)
        self._entries = np.argsort(self._start[cells], kind="stable"), *map(readonly, entries.arrays[:3])
        lines = self._lines(self.children)[0]
        self._lean = lines.T @ lines / len(lines)

    def at(self, count: int) -> np.ndarray:
        """The nodes of the cut into `count` clusters."""
        first = len(self.rows) - count + 1
        below = self.children[first - self.leaves :].ravel()
        return below[below < first] if count > 1 else np.array([first - 1])

    def labels(self, nodes: np.ndarray) -> np.ndarray:
        """Each entry's cluster, for nodes that cover the entries once."""
        return np.searchsorted(np.sort(self._start[nodes]), self._start[self.cells], side="right") - 1

    def separation(self, pairs: np.ndarray, blur: np.ndarray) -> np.ndarray:
        """The score of each pair of nodes, less what chance could explain. `blur` adds a variance to each column."""
        weight, rows = self.weight[pairs], self.rows[pairs]
        (lines, squared), along = self._lines(pairs), np.empty((2, *pairs.shape))
        _errors_along(self._entries, self._start, self._size, self.mean, pairs, lines, along)
        # Features hold no covariances. An entry's rows are taken to lie along the line as much as the entries of the
        # pair do, or as the hierarchy's splits do.
        (between, inside), own = along, self._own[pairs]
        scatter = (self.error[pairs] - own).sum(axis=1, keepdims=True)
        aligned = between.sum(axis=1, keepdims=True) / (scatter + 0.01 * own.sum(axis=1, keepdims=True) + 1e-300)
        aligned = np.clip(aligned, np.einsum("ij,ij->i", lines @ self._lean, lines)[:, None], 1.0)
        along = between + np.maximum(inside, aligned * own)
        pooled = along.sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
        variance = (rows * along / weight + _PRIOR_ROWS * pooled) / (rows + _PRIOR_ROWS) + (lines**2 @ blur)[:, None]
        spread = self.error[pairs] / weight * rows
        usual = spread.sum(axis=1, keepdims=True) / np.maximum(rows.sum(axis=1, keepdims=True) - 2, 1.0)
        chance = ((spread + usual) / rows**2).sum(axis=1)
        gap, deviation = np.sqrt(np.maximum(squared - _CHANCE * chance, 0.0)), np.sqrt(variance).mean(axis=1)
        # Two single rows have no spread, and show nothing.
        score = np.where(rows.sum(axis=1) > 3, gap / np.maximum(deviation, 1e-3 * gap + 1e-300), 0.0)
        return score / _luck(rows.sum(axis=1))

    def _lines(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The direction and the squared length of the gap between each pair's centres."""
        gaps = self.mean[pairs[:, 0]] - self.mean[pairs[:, 1]]
        squared = squared_norms(gaps)
        return gaps / np.sqrt(np.where(squared > 0, squared, 1.0))[:, None], squared


def row_weight(features: Features) -> float:
    """The weight of a typical row, as far as the entries show it."""
    return _unit(features.weight, features.error == 0)


def _unit(weight: np.ndarray, exact: np.ndarray) -> float:
    if exact.sum() <= _DISTINCT:
        return float(min(1.0, weight.mean()))
    rows = np.sort(weight[exact])
    # Under decay most rows are faint, and the typical one is among those that carry the weight.
    carrying = rows[np.searchsorted(np.cumsum(rows), rows.sum() / 2)]
    return float(max(np.median(rows), min(carrying, 1.0)))


def _rows(weight: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """How many rows each entry is worth as evidence."""
    unit = _unit(weight, exact)
    return np.where(exact, np.minimum(weight / unit, _COPIES), np.maximum(weight / unit, 2.0))


def _luck(rows: np.ndarray) -> np.ndarray:
    """How far the best split of so few rows of one Gaussian may exceed that of many. Fitted by simulation."""
    return 1 + 1.5 / rows**0.5 + 14 / rows**1.5


@kernel
def _sum_up(children: np.ndarray, moments: tuple, size: np.ndarray, start: np.ndarray) -> None:
    leaves, (weight, mean, error, own, rows) = len(children) + 1, moments
    for step in range(len(children)):
        node, left, right = leaves + step, children[step, 0], children[step, 1]
        weight[node], error[node] = weight[left] + weight[right], error[left] + error[right]
        rows[node], size[node] = rows[left] + rows[right], size[left] + size[right]
        own[node] = own[left] + own[right]
        share = weight[right] / weight[node]
        for column in range(mean.shape[1]):
            gap = mean[right, column] - mean[left, column]
            mean[node, column] = mean[left, column] + share * gap
            error[node] += gap * gap * share * weight[left]
    for step in range(len(children) - 1, -1, -1):
        start[children[step, 0]] = start[leaves + step]
        start[children[step, 1]] = start[leaves + step] + size[children[step, 0]]


@helper
def _error_along(
    entries: tuple, start: int, stop: int, means: np.ndarray, node: int, lines: np.ndarray, line: int
) -> tuple[float, float]:
    order, weight, points, ssd = entries
    width, between, inside = points.shape[1], 0.0, simd.splat(0.0)
    for at in range(start, stop):
        entry, offset = simd.get(order, at), simd.splat(0.0)
        for column in range(0, width, WIDE_LANES):
            left = width - column
            direction = simd.load_first(lines, line * width + column, left)
            gap = simd.load_first(points, entry * width + column, left)
            offset = simd.fma(gap - simd.load_first(means, node * width + column, left), direction, offset)
            inside = simd.fma(simd.load_first(ssd, entry * width + column, left), direction * direction, inside)
        between += simd.get(weight, entry) * simd.total(offset) ** 2
    return between, simd.total(inside)


@kernel
def _errors_along(
    entries: tuple,
    start: np.ndarray,
    size: np.ndarray,
    means: np.ndarray,
    pairs: np.ndarray,
    lines: np.ndarray,
    errors: np.ndarray,
) -> None:
    """The squared error of both nodes of each pair, along the pair's line: between the entries, and inside them."""
    for pair in range(len(pairs)):
        for side in range(2):
            node = pairs[pair, side]
            between, inside = _error_along(entries, start[node], start[node] + size[node], means, node, lines, pair)
            errors[0, pair, side], errors[1, pair, side] = between, inside
