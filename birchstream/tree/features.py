"""Clustering features: weight, mean and per-column sum of squared deviations.

They hold what BIRCH's (N, LS, SS) holds, without its cancellation (Lang and Schubert, BETULA, 2022). Features are
combined by the pairwise update of Chan, Golub and LeVeque, and never subtracted.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES


@dataclass(frozen=True)
class Features:
    """A table of features, one a row."""

    weight: np.ndarray
    mean: np.ndarray
    """Where a feature has seen no value of a column, its mean there is only a finite stand-in."""
    ssd: np.ndarray
    """The weighted sum of squared deviations from the mean, for each column."""
    present: np.ndarray
    """The weight of the rows that had a value, for each column."""

    @classmethod
    def complete(cls, weight: np.ndarray, mean: np.ndarray, ssd: np.ndarray) -> "Features":
        """Features of rows without nulls."""
        return cls(weight, mean, ssd, np.broadcast_to(weight[:, None], mean.shape))

    @classmethod
    def of_rows(cls, rows: np.ndarray, weight: np.ndarray | None = None) -> "Features":
        """A feature for each row. NaN is a null."""
        rows = np.asarray(rows, np.float64)
        weight = np.ones(len(rows)) if weight is None else np.asarray(weight, np.float64)
        null = np.isnan(rows)
        return cls(weight, np.where(null, 0.0, rows), np.zeros(rows.shape), np.where(null, 0.0, weight[:, None]))

    @classmethod
    def zeros(cls, count: int, width: int) -> "Features":
        """Features that hold nothing yet."""
        return cls(np.zeros(count), *(np.zeros((count, width)) for _ in range(3)))

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        tables = list(zip(*(part.arrays for part in parts), strict=True))
        if all(part._complete for part in parts):
            return cls.complete(*(np.concatenate(arrays) for arrays in tables[:3]))
        return cls(*(np.concatenate(arrays) for arrays in tables))

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, which: np.ndarray | slice) -> "Features":
        if self._complete:
            return Features.complete(self.weight[which], self.mean[which], self.ssd[which])
        return Features(*(array[which] for array in self.arrays))

    @functools.cached_property
    def _complete(self) -> bool:
        """Whether `present` is only a view of the weights, which costs no memory."""
        return self.present.strides[1] == 0 and np.may_share_memory(self.present, self.weight)

    @property
    def has_nulls(self) -> bool:
        return not self._complete and bool((self.present != self.weight[:, None]).any())

    @property
    def centres(self) -> np.ndarray:
        """The means as rows, with a null where a feature has seen no value."""
        return self.mean if self._complete else np.where(self.present > 0, self.mean, np.nan)

    @functools.cached_property
    def whole(self) -> "Features":
        """The one feature of all the rows."""
        return self.pooled(np.zeros(len(self), np.int64), 1)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.weight, self.mean, self.ssd, self.present

    @property
    def width(self) -> int:
        return self.mean.shape[1]

    @property
    def variance(self) -> np.ndarray:
        """The variance of each column, over the rows that had it."""
        return np.divide(self.ssd, self.present, out=np.zeros(self.ssd.shape), where=self.present > 0)

    @property
    def error(self) -> np.ndarray:
        """The weighted sum of squared distances from the centroid."""
        return np.einsum("ij->i", self.ssd)

    def scaled_error(self, scale: np.ndarray) -> np.ndarray:
        """The error of `scaled(scale)`, without making those."""
        return np.einsum("ij,j->i", self.ssd, scale * scale)

    @property
    def radius(self) -> np.ndarray:
        """The root mean square distance from the centroid."""
        return np.sqrt(self.variance.sum(axis=1))

    @property
    def diameter(self) -> np.ndarray:
        """The root mean square distance between two different rows; zero for a weight of at most one."""
        pairs = self.weight - 1
        return np.sqrt(np.divide(2 * self.error, pairs, out=np.zeros(len(self)), where=pairs > 0))

    def classic(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """BIRCH's (N, LS, SS): the weight, the linear sum and the sum of squared norms."""
        linear = self.present * self.mean
        return self.weight, linear, self.error + (linear * self.mean).sum(axis=1)

    def scaled(self, scale: np.ndarray) -> "Features":
        """The features of the same rows with each column multiplied by its scale."""
        return Features(self.weight, self.mean * scale, self.ssd * (scale * scale), self.present)

    def weighted(self, factor: float | np.ndarray) -> "Features":
        """The features of the same rows with every weight multiplied by one factor, or by its feature's."""
        each = np.reshape(factor, (-1, 1))
        if self._complete:
            return Features.complete(self.weight * factor, self.mean, self.ssd * each)
        return Features(self.weight * factor, self.mean, self.ssd * each, self.present * each)

    def pooled(self, labels: np.ndarray, count: int | None = None) -> "Features":
        """One feature for each label in `range(count)`. Negative labels are left out."""
        count = int(labels.max(initial=-1)) + 1 if count is None else count
        nulls = not self._complete
        pools = np.zeros(count), *(np.zeros((count * used, self.width)) for used in (1, 1, nulls))
        given = *self.arrays[:3], self.present if nulls else self.mean
        _pool(pools, tuple(readonly(array) for array in given), readonly(labels, np.int64), nulls)
        return Features(*pools) if nulls else Features.complete(*pools[:3])


@inline
def _combine(mean: simd.Vector, ssd: simd.Vector, other: simd.Vector, weight: Any, share: Any) -> tuple:
    """Chan's update of some columns of a feature of `weight`, by a mean `other` with `share` of the joint weight."""
    gap = other - mean
    return simd.fma(gap, share, mean), simd.fma(gap * share, gap * weight, ssd)


@inline
def combine_present(
    mean: simd.Vector, ssd: simd.Vector, present: simd.Vector, other: simd.Vector, other_present: simd.Vector
) -> tuple:
    """As `_combine`, with a weight for each column, which may be zero on either side."""
    joint = present + other_present
    new_mean, new_ssd = _combine(mean, ssd, other, present, other_present / joint)
    new_mean = simd.where(present > 0.0, new_mean, other)
    counts = other_present > 0.0
    return simd.where(counts, new_mean, mean), simd.where(counts, new_ssd, ssd), joint


@inline
def add_row(
    mean: np.ndarray,
    ssd: np.ndarray,
    present: np.ndarray,
    feature: int,
    held: float,
    rows: np.ndarray,
    row: int,
    weight: float,
    nulls: bool,
) -> None:
    """Add a row to a feature of weight `held`, in tables padded to whole vectors. Only `nulls` keeps `present`."""
    width, stride, share = rows.shape[1], mean.shape[1], weight / (held + weight)
    for column in range(0, width, WIDE_LANES):
        to = feature * stride + column
        values = simd.load_first(rows, row * width + column, width - column)
        means, deviations = simd.load(mean, to), simd.load(ssd, to)
        if nulls:
            brought = simd.where(values == values, simd.splat(weight), 0.0)
            means, deviations, weights = combine_present(means, deviations, simd.load(present, to), values, brought)
            simd.store(present, to, weights)
        else:
            means, deviations = _combine(means, deviations, values, held, share)
        simd.store(mean, to, means)
        simd.store(ssd, to, deviations)


@inline
def add_feature(pools: tuple, pool: int, features: tuple, feature: int, nulls: bool) -> None:
    """Add a feature to another. Both tables are `Features.arrays`; only `nulls` reads and keeps `present`."""
    weight, mean, ssd, present = pools
    other_weight, other_mean, other_ssd, other_present = features
    width, held = mean.shape[1], weight[pool]
    weight[pool] += other_weight[feature]
    share = other_weight[feature] / weight[pool] if held > 0.0 else 1.0
    for column in range(0, width, WIDE_LANES):
        to, at, left = pool * width + column, feature * width + column, width - column
        other = simd.load_first(other_mean, at, left)
        means = simd.load_first(mean, to, left) if held > 0.0 else other
        deviations = simd.load_first(ssd, to, left) + simd.load_first(other_ssd, at, left)
        if nulls:
            weights, brought = simd.load_first(present, to, left), simd.load_first(other_present, at, left)
            means, deviations, weights = combine_present(means, deviations, weights, other, brought)
            simd.store_first(present, to, weights, left)
        else:
            means, deviations = _combine(means, deviations, other, held, share)
        simd.store_first(mean, to, means, left)
        simd.store_first(ssd, to, deviations, left)


@kernel
def _pool(pools: tuple, features: tuple, labels: np.ndarray, nulls: bool) -> None:
    for feature in range(len(labels)):
        if labels[feature] >= 0:
            add_feature(pools, labels[feature], features, feature, nulls)
