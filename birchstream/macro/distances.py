"""Squared distances from one point to many, in float64, and the search for the least of them.

Points lie in panels of 16, column by column. An unused lane is infinite, and so is every distance to it.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.tree.features import Features
from birchstream.tree.panels import aligned

PANEL = 2 * WIDE_LANES


def lanes(count: int) -> int:
    """The lanes of the panels that hold `count` points."""
    return -(-count // PANEL) * PANEL


def per_lane(values: np.ndarray, fill: float = 0.0) -> np.ndarray:
    """A copy of `values` with `fill` in the unused lanes."""
    filled = np.full(lanes(len(values)), fill)
    filled[: len(values)] = values
    return filled


def panels_of(points: np.ndarray) -> np.ndarray:
    panels = aligned((lanes(len(points)) // PANEL, points.shape[1], PANEL), np.float64)
    _lay(panels, readonly(points))
    return panels


def squared_distances(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The squared distance from each row to each point."""
    table = _table(rows, np.zeros(len(rows)), points, np.zeros(len(points)), 1.0, False, False)[0]
    return table.reshape(len(rows), lanes(len(points)))[:, : len(points)]


def dissimilarities(rows: Features, points: Features, angular: bool = False) -> np.ndarray:
    """The root mean square distance between the rows of each two entries, with a column for every lane.

    If `angular`, half the mean square distance, which for rows of unit length is the mean of one less their cosine.
    """
    sides = rows.mean, rows.error / rows.weight, points.mean, points.error / points.weight
    return _table(*sides, 0.5 if angular else 1.0, not angular, False)[0].reshape(len(rows), -1)


def upper_dissimilarities(features: Features, angular: bool) -> tuple[np.ndarray, np.ndarray]:
    """As `dissimilarities`, from each entry's own panel on. That of `i <= j` is `table[origins[i] + j]`."""
    side = features.mean, features.error / features.weight
    return _table(*side, *side, 0.5 if angular else 1.0, not angular, True)


def _table(
    rows: np.ndarray,
    row_spread: np.ndarray,
    points: np.ndarray,
    spread: np.ndarray,
    factor: float,
    root: bool,
    upper: bool,
) -> tuple[np.ndarray, np.ndarray]:
    lengths = lanes(len(points)) - upper * (np.arange(len(rows)) // PANEL * PANEL)
    table, origins = aligned((lengths.sum(),), np.float64), np.cumsum(lengths) - lanes(len(points))
    _tabulate(panels_of(points), per_lane(spread), readonly(rows), row_spread, factor, root, upper, origins, table)
    return table, origins


def from_squared(squared: np.ndarray, angular: bool) -> np.ndarray:
    """The metric's distance, given the squared Euclidean one."""
    return squared / 2 if angular else np.sqrt(squared)


def squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@inline
def place(panels: np.ndarray, slot: int, points: np.ndarray, point: int) -> None:
    width = panels.shape[1]
    at = slot // PANEL * width * PANEL + slot % PANEL
    for column in range(width):
        simd.put(panels, at + column * PANEL, simd.get(points, point * width + column))


@inline
def vacate(panels: np.ndarray, slot: int) -> None:
    simd.put(panels, slot // PANEL * panels.shape[1] * PANEL + slot % PANEL, np.inf)


@inline
def _add_column(sums: tuple, panels: np.ndarray, column: int, value: float) -> tuple:
    low, high = simd.load(panels, column * PANEL) - value, simd.load(panels, column * PANEL + WIDE_LANES) - value
    return simd.fma(low, low, sums[0]), simd.fma(high, high, sums[1])


@inline
def to_panel(panels: np.ndarray, panel: int, points: np.ndarray, point: int) -> tuple:
    """The squared distances from a point to the two halves of a panel."""
    width = panels.shape[1]
    # Odd columns have sums of their own, since each step of one sum must wait for the last.
    even = odd = simd.splat(0.0), simd.splat(0.0)
    for column in range(0, width - 1, 2):
        even = _add_column(even, panels, panel * width + column, simd.get(points, point * width + column))
        odd = _add_column(odd, panels, panel * width + column + 1, simd.get(points, point * width + column + 1))
    if width & 1:
        even = _add_column(even, panels, (panel + 1) * width - 1, simd.get(points, (point + 1) * width - 1))
    return even[0] + odd[0], even[1] + odd[1]


@helper
def first_least(values: np.ndarray, start: int, stop: int) -> int:
    """The flat index of the first least value from `start` to the end of the panel in which `stop` falls."""
    body = (start + PANEL - 1) // PANEL * PANEL
    best, least = start, np.inf
    for at in range(start, body):
        if simd.get(values, at) < least:
            best, least = at, simd.get(values, at)
    low = high = simd.splat(least)
    for at in range(body, stop, PANEL):
        low, high = simd.minimum(simd.load(values, at), low), simd.minimum(simd.load(values, at + WIDE_LANES), high)
    smallest = simd.least(simd.minimum(low, high))
    if smallest < least:
        best = body
        while not simd.mask_bits(simd.load(values, best) == smallest):
            best += WIDE_LANES
        while simd.get(values, best) != smallest:
            best += 1
    return best


@kernel
def _lay(panels: np.ndarray, points: np.ndarray) -> None:
    for slot in range(len(points)):
        place(panels, slot, points, slot)
    for slot in range(len(points), len(panels) * PANEL):
        vacate(panels, slot)


@kernel
def _tabulate(
    panels: np.ndarray,
    spread: np.ndarray,
    rows: np.ndarray,
    row_spread: np.ndarray,
    factor: float,
    root: bool,
    upper: bool,
    origins: np.ndarray,
    table: np.ndarray,
) -> None:
    # A few rows share each panel while it is in the cache.
    for first in range(0, len(rows), 8):
        for panel in range(first // PANEL if upper else 0, len(panels)):
            for row in range(first, min(first + 8, len(rows))):
                at = panel * PANEL
                for squared in to_panel(panels, panel, rows, row):
                    total = (squared + (simd.load(spread, at) + simd.get(row_spread, row))) * factor
                    simd.store(table, simd.get(origins, row) + at, simd.sqrt(total) if root else total)
                    at += WIDE_LANES
