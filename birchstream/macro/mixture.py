"""A mixture of Gaussians, and the two steps that fit it to entries.

The rows of an entry share their responsibilities, and its spread counts in both steps (Lang and Schubert, BETULA,
2022). Features hold no covariances, so that spread adds only to the diagonal.
"""

from typing import NamedTuple

import numpy as np

from birchstream.macro.sketch import WIDEST
from birchstream.tree.features import Features

_FLOOR = 1e-6
"""This share of a column's variance within the components is added to each component's."""


class Mixture(NamedTuple):
    shares: np.ndarray
    means: np.ndarray
    whiteners: np.ndarray
    """For each component, the matrix that gives its rows unit covariance; above 64 columns, only a diagonal."""

    @classmethod
    def fitted(cls, features: Features, responsibilities: np.ndarray) -> "Mixture":
        """The maximisation step. `responsibilities` has a row for each entry, and a column for each component."""
        weights = responsibilities * (features.weight / features.weight.sum())[:, None]
        shares = np.maximum(weights.sum(axis=0), 1e-300)
        weights, origin = weights / shares, features.whole.mean
        points = features.mean - origin
        means, inside = weights.T @ points, weights.T @ (features.ssd / features.weight[:, None])
        spreads, full = [], features.width <= WIDEST
        for mean, own in zip(means, weights.T, strict=True):
            near = own > 1e-15
            gaps = (points[near] - mean) * np.sqrt(own[near])[:, None]
            spreads.append(gaps.T @ gaps if full else np.einsum("ij,ij->j", gaps, gaps))
        between = np.array(spreads)
        variance = shares @ (inside + (np.einsum("kii->ki", between) if full else between))
        fallback = variance.mean() or features.whole.variance.mean() or 1.0
        inside += _FLOOR * np.where(variance > _FLOOR * fallback, variance, fallback)
        if not full:
            return cls(shares, means + origin, 1 / np.sqrt(between + inside))
        covariances = between + inside[:, :, None] * np.eye(features.width)
        return cls(shares, means + origin, np.linalg.inv(np.linalg.cholesky(covariances)).transpose(0, 2, 1))

    def reordered(self, order: np.ndarray) -> "Mixture":
        return Mixture(self.shares[order] / self.shares[order].sum(), self.means[order], self.whiteners[order])

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        """For each row, the probability of each component."""
        return self.expected(rows)[0]

    def expected(self, rows: np.ndarray, variance: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The expectation step: the probabilities, and each row's log density less a constant.

        With `variance`, each row stands for an entry with that spread.
        """
        full = self.whiteners.ndim == 3
        scores = np.empty((len(self.shares), len(rows)))
        for score, mean, whitener in zip(scores, self.means, self.whiteners, strict=True):
            white = (rows - mean) @ whitener if full else (rows - mean) * whitener
            np.einsum("ij,ij->i", white, white, out=score)
        if variance is not None:
            scores += ((self.whiteners**2).sum(axis=2) if full else self.whiteners**2) @ variance.T
        diagonals = np.einsum("kii->ki", self.whiteners) if full else self.whiteners
        scores = (np.log(self.shares) + np.log(diagonals).sum(axis=1))[:, None] - np.minimum(scores, 1e300) / 2
        best = scores.max(axis=0)
        odds = np.exp(scores - best)
        total = odds.sum(axis=0)
        return (odds / total).T, best + np.log(total)
