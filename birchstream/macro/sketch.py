"""Entries in few enough columns for a search to be cheap."""

import math
from typing import NamedTuple

import numpy as np

from birchstream._kernels.blas import one_blas_thread
from birchstream.errors import DataError
from birchstream.macro.distances import squared_norms
from birchstream.tree.features import Features

WIDEST = 64
"""Wider entries are projected."""
_AXES = 48


class Sketch(NamedTuple):
    """Entries as they are, or if wide, projected on axes that hold most of the spread of their means."""

    weight: np.ndarray
    points: np.ndarray
    error: np.ndarray
    """Each entry's squared error about its point: its own, and what the projection lost."""
    axes: np.ndarray | None

    @classmethod
    @one_blas_thread()
    def of(cls, features: Features, scale: np.ndarray | None = None) -> "Sketch":
        """The sketch of the features, or of `features.scaled(scale)`."""
        error = features.error if scale is None else features.scaled_error(scale)
        if features.width <= WIDEST:
            return cls(features.weight, features.mean if scale is None else features.mean * scale, error, None)
        sample = np.sort(features.mean[:: len(features) // 15 + 1], axis=0)
        centred = features.mean - sample[len(sample) // 2]
        if scale is not None:
            centred *= scale
        # Random mixtures of the entries lean toward the principal axes (Halko, Martinsson and Tropp, 2011).
        mixtures = np.random.default_rng(0).random((min(_AXES, len(features)), len(features))) - 0.5
        axes = np.linalg.qr((mixtures @ centred).T)[0]
        points = centred @ axes
        lost = np.maximum(squared_norms(centred) - squared_norms(points), 0.0)
        return cls(features.weight, points, error + features.weight * lost, axes)

    def part(self, entries: np.ndarray) -> "Sketch":
        return Sketch(self.weight[entries], self.points[entries], self.error[entries], self.axes)


def check_entries(features: Features) -> None:
    """Refuse entries on which a cost could be NaN or infinite, since a search for the least would not end."""
    if not len(features):
        raise DataError("There are no rows to cluster.")
    size = float(np.einsum("ij,ij", features.mean, features.mean)) + float(np.einsum("ij->", features.ssd))
    weight = float(features.weight.sum())
    if not (features.weight.min() > 0 and math.isfinite(4 * size * weight)):
        raise DataError("Entries must have positive weights, and values and weights small enough to square and sum.")


def pool_points(points: np.ndarray, weight: np.ndarray, labels: np.ndarray | None = None) -> Features:
    """The feature of the points under each label, or of all."""
    features = Features.complete(weight, points, np.zeros(points.shape))
    return features.whole if labels is None else features.pooled(labels)


def evenly(weight: np.ndarray, count: int) -> np.ndarray:
    """The entries at `count` even steps through the total weight."""
    totals = np.cumsum(weight)
    return np.searchsorted(totals, (np.arange(count) + 0.5) * (totals[-1] / count))
