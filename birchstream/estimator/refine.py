"""BIRCH's last phase: more passes over the rows, each a step of Lloyd's algorithm."""

from typing import Any

import numpy as np

from birchstream.estimator.matrices import pieces
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest
from birchstream.tree.rows import normalised

_GAIN = 1e-5


def refined_centers(
    centers: np.ndarray, rows: Any, weights: np.ndarray | None, metric: str, passes: int, threads: int
) -> np.ndarray:
    """The centres after at most `passes` steps. One that draws no row stays where it is."""
    error = np.inf
    for _ in range(passes):
        groups = _groups(centers, rows, weights, metric, threads)
        centers = np.where(groups.weight[:, None] > 0, groups.mean, centers)
        error, before = groups.error.sum(), error
        if error >= before * (1 - _GAIN):
            break
    return centers


def refined_leaves(
    centers: np.ndarray, rows: Any, weights: np.ndarray | None, metric: str, passes: int, threads: int
) -> Features:
    """The features of the rows nearest each centre, after `passes` steps."""
    groups = _groups(
        refined_centers(centers, rows, weights, metric, passes - 1, threads), rows, weights, metric, threads
    )
    return groups[groups.weight > 0]


def _groups(centers: np.ndarray, rows: Any, weights: np.ndarray | None, metric: str, threads: int) -> Features:
    search, count = Nearest(normalised(centers, metric)), len(centers)
    groups = Features.complete(np.zeros(count), centers, np.zeros(centers.shape))
    for span, piece in pieces(rows, metric):
        some = Features.complete(
            np.ones(len(piece)) if weights is None else weights[span], piece, np.zeros(piece.shape)
        )
        some = some.pooled(search.find(piece, threads=threads)[0], count)
        groups = Features.concatenate([groups, some]).pooled(np.tile(np.arange(count), 2), count)
    return groups
