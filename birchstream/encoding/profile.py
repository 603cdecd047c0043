"""What each column looks like alone: its range without far outliers, its commonest value, and its grain."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import inline, kernel, readonly
from birchstream.tree.features import Features

_TAIL = 0.015
"""The share of a column's weight, at each end, that may be outliers."""
_ATOM = 0.04
"""A value is an atom if it holds this share of the weight that lies off the commonest value."""


class Profile(NamedTuple):
    """One number for each column, in each array."""

    low: np.ndarray
    high: np.ndarray
    middle: np.ndarray
    mode: np.ndarray
    """The exact value that holds the most weight; NaN if none stands out."""
    grain: np.ndarray
    """The smallest gap between atoms: 1 for a flag or a small count, 0 for a measurement."""


def profile(features: Features) -> Profile:
    means = readonly(features.mean.T)
    found = np.zeros((len(Profile._fields), features.width))
    _profile(means, readonly(features.ssd.T), readonly(features.present.T), np.argsort(means), found)
    return Profile(*found)


@inline
def _run(mean: np.ndarray, ssd: np.ndarray, present: np.ndarray, order: np.ndarray, first: int) -> tuple[int, float]:
    """Where the run of equal means from `first` ends, and the weight of its entries that hold that value alone."""
    stop, weight = first, 0.0
    while stop < len(order) and mean[order[stop]] == mean[order[first]]:
        weight += present[order[stop]] * (ssd[order[stop]] == 0)
        stop += 1
    return max(stop, first + 1), weight


@kernel
def _profile(means: np.ndarray, ssds: np.ndarray, presents: np.ndarray, orders: np.ndarray, found: np.ndarray) -> None:
    for column in range(len(means)):
        mean, ssd, present, order = means[column], ssds[column], presents[column], orders[column]
        total, mode, on_mode, first = 0.0, np.nan, 0.0, 0
        for entry in range(len(order)):
            total += present[entry]
        while first < len(order):
            stop, weight = _run(mean, ssd, present, order, first)
            if weight > max(on_mode, _ATOM * total):
                mode, on_mode = mean[order[first]], weight
            first = stop
        # Quantiles leave the mode out, or a rare flag would look constant.
        rest, passed, atom, grain, first = total - on_mode, 0.0, -np.inf, np.inf, 0
        low = high = middle = mode
        while first < len(order):
            stop, weight = _run(mean, ssd, present, order, first)
            value, before = mean[order[first]], passed
            if weight > 0 and (value == mode or weight > _ATOM * rest):
                atom, grain = value, min(grain, value - atom)
            for place in range(first, stop):
                passed += present[order[place]] * (value != mode or ssd[order[place]] > 0)
            low = value if before <= _TAIL * rest < passed else low
            middle = value if before <= 0.5 * rest < passed else middle
            high = value if before <= (1 - _TAIL) * rest < passed else high
            first = stop
        if on_mode > 0:
            low, high, middle = min(low, mode), max(high, mode), mode if on_mode > rest else middle
        if total > 0:
            found[0, column], found[1, column], found[2, column] = low, high, middle
        found[3, column], found[4, column] = mode, grain if grain < np.inf else 0.0
