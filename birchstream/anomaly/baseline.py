"""The baseline: a frozen summary of what is usual, as a few coarse cells and the neighbourhood of each."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from birchstream._kernels.blas import one_blas_thread
from birchstream._kernels.jit import readonly
from birchstream._kernels.threads import over_rows
from birchstream.anomaly import scoring
from birchstream.macro.cells import condense
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest
from birchstream.tree.panels import TILE, aligned, padded

Along = Callable[[slice, np.ndarray, np.ndarray], None]
"""Is given a range, its rows and their cells, while those are in the processor's cache."""

_CACHED = 2**16
_ROWS_FOR_A_CELL = 12
_NEIGHBOURHOOD = 0.125
"""The share of the weight in a cell's neighbourhood."""
_STREAM_SHARE = 0.05
"""How much the distance from the stream's median adds to remoteness."""
_CORE_FLOOR = 0.3
"""The least share of a column's deviation that its core is taken to have."""
_SPREAD_SHARE = 2.0
"""How much the neighbourhood's own variance adds to remoteness."""


@dataclass(frozen=True)
class Baseline:
    """What rows are judged against. `scoring.py` names the planes of `cells` and `columns`."""

    cells: np.ndarray
    columns: np.ndarray
    weight: np.ndarray
    spread: np.ndarray
    """The variance of each cell's neighbourhood, summed over standardised columns."""
    scale: np.ndarray
    typical: float

    @classmethod
    def of(
        cls,
        leaves: Features,
        scale: np.ndarray | None = None,
        *,
        rows: float | None = None,
        choices: np.ndarray | None = None,
        bent: np.ndarray | None = None,
        fewest: float = 0.0,
    ) -> "Baseline":
        """The baseline of leaf features that hold `rows` rows, by default as many as their weight.

        `choices` marks the slots of categories and booleans, and `bent` those encoded by asinh. A cell of fewer than
        `fewest` rows is left out.
        """
        width, none = leaves.width, np.zeros(leaves.width, bool)
        choices, bent = none if choices is None else choices, none if bent is None else bent
        rows = max(leaves.weight.sum(), len(leaves)) if rows is None else rows
        scale = np.where(leaves.whole.ssd[0] > 0, 1.0 if scale is None else scale, 0.0)
        count = int(np.clip(rows // _ROWS_FOR_A_CELL, 1, 256 if width <= 4 else 128))
        labels = condense(leaves, count, scale).astype(np.int64)
        cells = leaves.pooled(labels).weighted(rows / leaves.weight.sum())
        if (kept := cells.weight > fewest - 0.5).any() and not kept.all():
            leaves, cells, labels = leaves[kept[labels]], cells[kept], (np.cumsum(kept) - 1)[labels[kept[labels]]]
        whole = cells.whole
        mean, variance = cells.mean, cells.variance
        deviation = np.sqrt(whole.variance[0])
        standard = np.where(choices, 0.5**0.5, _inverse(deviation))

        table, columns = aligned((len(cells), 5, padded(width)), np.float64), np.zeros((1, 3, padded(width)))
        planes, overall = table[:, :, :width].transpose(1, 0, 2), columns[0, :, :width]
        planes[scoring.MEAN] = mean
        planes[scoring.SHARPNESS] = _sharpness(cells, choices)

        near, near_variance = _neighbourhoods(cells.weight, (mean - whole.mean) * standard, variance * standard**2)
        near = whole.mean + near * _inverse(standard)
        median, core = _core(leaves if width <= 48 else cells)
        gain = np.where(choices, standard, _inverse(np.maximum(core, _CORE_FLOOR * deviation)) * (deviation > 0))
        # A log-like transform hides the long tail, so gaps are bent back by the first terms of sinh's series.
        slope = np.exp(np.clip(np.abs(near) - np.abs(median), -np.log(2), np.log(2)))
        planes[scoring.NEAR_MEAN], planes[scoring.NEAR_GAIN] = near, gain * np.where(bent, slope, 1.0)
        planes[scoring.NEAR_BEND], overall[scoring.CUBIC] = bent * np.tanh(near) / 2, bent / 6
        overall[scoring.MEDIAN], overall[scoring.GAIN] = median, gain * _STREAM_SHARE**0.5

        spread, raw = _SPREAD_SHARE * near_variance, np.empty((2, len(leaves)))
        scoring.measure(table, spread, columns, 1.0, np.inf, readonly(leaves.centres), labels, raw[0], raw[1])
        typical = np.exp(np.average(np.log(raw[0] ** 2 + 1e-2), weights=leaves.weight))
        return cls(table, columns, cells.weight, spread, scale, float(typical))

    @property
    def mean(self) -> np.ndarray:
        return self.cells[:, scoring.MEAN, : len(self.scale)]

    @property
    def sharpness(self) -> np.ndarray:
        return self.cells[:, scoring.SHARPNESS, : len(self.scale)]

    @functools.cached_property
    def average(self) -> np.ndarray:
        return np.average(self.mean, axis=0, weights=self.weight)

    @functools.cached_property
    def limit(self) -> float:
        """The excess that Gaussian cells all but never reach: six deviations in one column, and the others' noise."""
        return 36.0 + 0.6 * np.count_nonzero(self.scale)

    @functools.cached_property
    def _nearest(self) -> Nearest:
        return Nearest(self.mean, self.scale)

    def score(self, rows: np.ndarray, *, nulls: bool = False, threads: int = 1) -> np.ndarray:
        """How strange each row is. A typical row scores about 1."""
        return self.measure(rows, nulls=nulls, threads=threads)[0]

    def measure(
        self, rows: np.ndarray, *, nulls: bool, threads: int = 1, along: Along | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's score, excess and nearest cell."""
        rows, search = readonly(rows), self._nearest.search
        score, excess, nearest = np.empty(len(rows)), np.empty(len(rows)), np.empty(len(rows), np.int64)
        frozen = self.cells, self.spread, self.columns, self.typical, self.limit
        step = max(64, _CACHED // rows.shape[1] // TILE * TILE)

        def work(first: int, stop: int) -> None:
            for start in range(first, stop, step):
                part = slice(start, min(start + step, stop))
                some, cells = rows[part], nearest[part]
                search(some, nulls, cells, score[:0])
                scoring.measure(*frozen, some, cells, score[part], excess[part])
                if along:
                    along(part, some, cells)

        over_rows(work, len(rows), rows.shape[1], threads)
        return score, excess, nearest


def quantiles(values: np.ndarray, weights: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
    """Weighted quantiles of each column, a row for each share. There is a weight for each value."""
    order = np.argsort(np.ascontiguousarray(values.T), axis=1)
    running = np.cumsum(np.take_along_axis(weights.T, order, axis=1), axis=1)
    every = np.arange(len(order))
    return np.array([values[order[every, (running >= s * running[:, -1:]).argmax(axis=1)], every] for s in shares])


def _inverse(values: np.ndarray) -> np.ndarray:
    return np.divide(1.0, values, out=np.zeros(values.shape), where=values > 1e-150)


def _core(leaves: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each column's median, and a deviation that ignores its tails."""
    low, median, high = quantiles(leaves.mean, leaves.present, (0.25, 0.5, 0.75))
    inside = leaves.ssd.sum(axis=0) * _inverse(leaves.present.sum(axis=0))
    return median, np.sqrt(((high - low) / 1.35) ** 2 + inside)


def _sharpness(cells: Features, choices: np.ndarray) -> np.ndarray:
    """Each cell's inverse deviation in each column. It is 0 for keys, whose rare values are left to their series."""
    whole = cells.whole
    freedom = np.maximum(cells.present - 1, 0)
    pooled = cells.ssd.sum(axis=0) / np.maximum(freedom.sum(axis=0), 1)
    # In few dimensions the cells are far smaller than the clusters, so each gets some spread of a cell 32 times as big.
    dimensions = max(int(np.count_nonzero((whole.ssd[0] > 0) & ~choices)), 1)
    growth = min(32, max(len(cells) / 4, 1)) ** (2 / dimensions)
    wider = np.minimum(growth * pooled, whole.variance[0]) / 4
    variance = (cells.ssd + 4 * pooled) / (freedom + 4) + wider
    floor = 1e-4 * whole.variance[0] + (1e-12 * whole.mean[0]) ** 2 + 1e-280
    return ((whole.present > 0) & ~choices) / np.sqrt(variance + floor)


@one_blas_thread()
def _neighbourhoods(weight: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and total variance of the share of the weight that lies nearest to each cell."""
    lengths = np.square(mean).sum(axis=1)
    order = np.argsort(lengths - 2 * mean @ mean.T, axis=1)
    shares = weight[order] / (_NEIGHBOURHOOD * weight.sum())
    taken = np.empty(order.shape)
    np.put_along_axis(taken, order, np.clip(1 - (np.cumsum(shares, axis=1) - shares), 0, shares), axis=1)
    near = taken @ mean
    second = (taken * (lengths + variance.sum(axis=1))).sum(axis=1)
    return near, np.maximum(second - np.square(near).sum(axis=1), 0)
