"""The space in which entries' neighbours are found."""

from typing import NamedTuple

import numpy as np

from birchstream.macro.distances import squared_norms
from birchstream.macro.neighbours import neighbours
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features

_SAMPLE, _NEIGHBOURS = 256, 10
_PASSES, _NARROW = 3, 32
"""Neighbours change with the metric, so whitening is repeated. In more columns than this, that only magnifies noise."""
_FLATTENING = 0.15
"""A principal axis is divided by its variance to this power, so that the first few do not decide everything."""
_FLOOR = 0.1
"""This share of the mean variance is added to each axis before it is whitened, and likewise to each squared length."""


class Space(NamedTuple):
    """Entries under a linear map.

    Few columns are usually unlike measures, so they are whitened: neighbours then differ about as much along every
    axis. Many columns are usually pixels or an embedding, so they are projected on their principal axes.
    """

    points: np.ndarray
    axes: np.ndarray
    projected: bool

    @classmethod
    def of(cls, features: Features, sketch: Sketch) -> "Space":
        centred = features.mean - features.whole.mean
        if sketch.axes is None:
            axes = np.eye(features.width)
            for _ in range(_PASSES if features.width <= _NARROW else 1):
                axes = axes @ _whitening(centred @ axes)
        else:  # One step of subspace iteration brings the sketch's axes much nearer to the principal ones.
            shares = (features.weight / features.weight.sum())[:, None]
            axes = np.linalg.qr(centred.T @ (sketch.points * shares))[0]
            points = centred @ axes
            variance, turn = np.linalg.eigh(points.T @ points)
            turn *= np.maximum(variance / (variance.max() or 1.0), 1e-3) ** -_FLATTENING
            return cls(points @ turn, axes @ turn, True)
        return cls(centred @ axes, axes, False)

    @property
    def placed(self) -> np.ndarray:
        """The points as neighbours are judged. In many columns, direction tells more than distance from the middle."""
        if not self.projected:
            return self.points
        squared = squared_norms(self.points)
        return self.points / np.sqrt(squared + (_FLOOR * np.median(squared) or squared.max() or 1.0))[:, None]


def _whitening(points: np.ndarray) -> np.ndarray:
    count, width = points.shape
    if count <= _NEIGHBOURS:
        return np.eye(width)
    step = count // _SAMPLE + 1
    nearest, distance = neighbours(points, _NEIGHBOURS, step)
    # Each neighbourhood counts alike, however sparse it is.
    reach = np.where(distance[:, -1] > 0, distance[:, -1], np.inf)[:, None, None]
    gaps = ((points[nearest] - points[::step, None]) / reach).reshape(-1, width)
    variance, axes = np.linalg.eigh(gaps.T @ gaps)
    whitening: np.ndarray = axes / np.sqrt(variance + (_FLOOR * variance.mean() or 1.0))
    return whitening
