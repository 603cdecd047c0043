"""Fewer and shorter features for old history, so that a store is about as small as its source."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import kernel, readonly
from birchstream.encoding import Encoder
from birchstream.history.summary import Summary
from birchstream.tree.features import Features
from birchstream.tree.panels import squared_distance

_FINE_BITS = 24
_COARSE_BITS = 2
_CACHED_CELLS = 2**13


class Thinning(NamedTuple):
    """What thinning goes by: the clusters that it keeps apart, and the precision that each slot needs."""

    live: Summary
    bits: np.ndarray

    @classmethod
    def of(cls, live: Summary, encoder: Encoder) -> "Thinning":
        """A key's slots only steer rows, and its shares come from the notes, so they need little."""
        bits = [_COARSE_BITS if column.role in ("category", "text") else _FINE_BITS for column in encoder.columns]
        return cls(live, np.repeat(np.array(bits, np.int32), [column.size for column in encoder.columns]))


def thinned_labels(
    features: Features,
    scale: np.ndarray,
    clusters: np.ndarray,
    edges: np.ndarray,
    budgets: np.ndarray,
    apart: float = np.inf,
    most: int = 2**30,
) -> np.ndarray:
    """Labels that pool each range of `edges` into about its budget of features, in order of range.

    The pools' seeds are chosen farthest first (Gonzalez, 1985), so separate groups and stray rows come first. Features
    of different `clusters` are never pooled. Nor, up to `most` pools, are those at a squared distance over `apart`.
    """
    labels, gaps = np.empty(len(features), np.int64), np.full(len(features), np.inf)
    clusters, edges, budgets = (readonly(each, np.int64) for each in (clusters, edges, budgets))
    points, weight = readonly(features.centres), readonly(features.weight)
    _thin(points, weight, readonly(scale), clusters, edges, budgets, apart, most, gaps, labels)
    return labels


def round_off(features: Features, which: np.ndarray, bits: np.ndarray) -> None:
    """In some features, keep each slot's mean to so many `bits` below its deviation, and its variance to as many.

    The zeros that this leaves are what compresses. A mean without spread stays as it is.
    """
    at_once = 1 + _CACHED_CELLS // features.width
    for places in (which[start : start + at_once] for start in range(0, len(which), at_once)):
        some = features[places]
        step = np.ldexp(1.0, np.frexp(np.sqrt(some.variance))[1] - 1 - bits)
        worth = (some.ssd > 0) & (step > np.abs(some.mean) * 2.0**-52)
        features.mean[places] = np.where(worth, np.rint(some.mean / np.where(worth, step, 1.0)) * step, some.mean)
        fraction, exponent = np.frexp(some.ssd)
        features.ssd[places] = np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)


@kernel
def _thin(
    points: np.ndarray,
    weight: np.ndarray,
    scale: np.ndarray,
    clusters: np.ndarray,
    edges: np.ndarray,
    budgets: np.ndarray,
    apart: float,
    most: int,
    gaps: np.ndarray,
    labels: np.ndarray,
) -> None:
    label = 0
    for block in range(len(budgets)):
        start, stop = edges[block], edges[block + 1]
        seed, made = start, 0
        while seed >= 0:
            made += 1
            needed = 0.0 if made < budgets[block] else apart if made < most else np.inf
            following, dearest = -1, 0.0
            for point in range(start, stop):
                if clusters[point] == clusters[seed]:
                    gap = squared_distance(points, point, points, seed, scale)
                    if gap < gaps[point] or point == seed:
                        gaps[point], labels[point] = gap, label
                if (gaps[point] > needed or gaps[point] == np.inf) and gaps[point] * weight[point] > dearest:
                    following, dearest = point, gaps[point] * weight[point]
            seed, label = following, label + 1
