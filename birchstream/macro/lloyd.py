"""Lloyd's steps over weighted points."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import PANEL, panels_of, to_panel


class Solution(NamedTuple):
    labels: np.ndarray
    centers: np.ndarray
    distances: np.ndarray
    """The squared distance from each point to its centre, as of the last assignment."""
    cost: float


class Lloyd:
    """Points that are laid out once for many runs. Runs are fastest where neighbours lie side by side."""

    def __init__(self, points: np.ndarray, weight: np.ndarray) -> None:
        self.points, self.weight, self._panels = readonly(points), readonly(weight), panels_of(points)

    def run(self, centers: np.ndarray, steps: int) -> Solution:
        """Assign, then up to `steps` times move the centres and assign again. A centre may end without points."""
        centers, count = np.array(centers, order="C"), len(self.points)
        labels, distances = np.zeros((2, len(self._panels) * PANEL))
        scratch = np.zeros(len(centers)), np.zeros(centers.shape), np.ones(len(centers), np.bool_)
        _iterate(self._panels, self.points, self.weight, centers, steps, labels, distances, *scratch)
        cost = float(np.einsum("i,i", distances[:count], self.weight))
        return Solution(labels[:count].astype(np.int64), centers, distances[:count], cost)


@helper
def _assign(
    panels: np.ndarray, centers: np.ndarray, moved: np.ndarray, labels: np.ndarray, distances: np.ndarray
) -> None:
    """A point whose centre stood still can only leave for one that moved. Labels are floats, like the distances."""
    for panel in range(len(panels)):
        at, unsettled = panel * PANEL, False
        for lane in range(at, at + PANEL):
            unsettled |= moved[np.int64(simd.get(labels, lane))]
        low_label, high_label = simd.load(labels, at), simd.load(labels, at + WIDE_LANES)
        low_best = simd.splat(np.inf) if unsettled else simd.load(distances, at)
        high_best = simd.splat(np.inf) if unsettled else simd.load(distances, at + WIDE_LANES)
        for center in range(len(centers)):
            if unsettled or moved[center]:
                low, high = to_panel(panels, panel, centers, center)
                low_label = simd.where(low < low_best, np.float64(center), low_label)
                high_label = simd.where(high < high_best, np.float64(center), high_label)
                low_best, high_best = simd.minimum(low, low_best), simd.minimum(high, high_best)
        simd.store(labels, at, low_label)
        simd.store(labels, at + WIDE_LANES, high_label)
        simd.store(distances, at, low_best)
        simd.store(distances, at + WIDE_LANES, high_best)


@kernel
def _iterate(
    panels: np.ndarray,
    points: np.ndarray,
    weight: np.ndarray,
    centers: np.ndarray,
    steps: int,
    labels: np.ndarray,
    distances: np.ndarray,
    totals: np.ndarray,
    sums: np.ndarray,
    moved: np.ndarray,
) -> None:
    width = points.shape[1]
    for step in range(steps + 1):
        _assign(panels, centers, moved, labels, distances)
        if step == steps:
            return
        for point in range(len(points)):
            center, share = int(simd.get(labels, point)), simd.get(weight, point)
            simd.put(totals, center, simd.get(totals, center) + share)
            for column in range(0, width, WIDE_LANES):
                at, left = center * width + column, width - column
                # Sums of gaps from the first point lose nothing to an offset.
                gap = simd.load_first(points, point * width + column, left) - simd.load_first(points, column, left)
                simd.store_first(sums, at, simd.fma(gap, share, simd.load_first(sums, at, left)), left)
        settled = True
        for center in range(len(centers)):
            moved[center] = False
            for column in range(width if totals[center] > 0.0 else 0):
                mean = points[0, column] + sums[center, column] / totals[center]
                moved[center] |= mean != centers[center, column]
                centers[center, column], sums[center, column] = mean, 0.0
            totals[center] = 0.0
            settled &= not moved[center]
        if settled:
            return
