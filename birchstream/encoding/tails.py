"""Choosing a log-like transform, `asinh((x - origin) / knee)`, for a heavy-tailed column."""

import numpy as np

from birchstream.encoding.valleys import find_groups
from birchstream.tree.features import Features

_FEWEST_VALUES = 30
_SHARES = np.array([0.01, 0.25, 0.5, 0.75, 0.99])
_LONG_TAIL = 8.0
"""A tail's length in interquartile ranges, to the 99th percentile. A Gaussian has 1.7 and an exponential 3.6."""
_FAR_ABOVE = 9.0
"""The 99th percentile over the median. An exponential has 6.6 and a standard lognormal 10."""


def log_knee(values: np.ndarray) -> float:
    """A knee at the origin that leaves nearly all values on the logarithmic part."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return _below(np.sort(sizes), 0.05) if len(sizes) else 1.0


def _below(ranked: np.ndarray, share: float) -> float:
    """A quantile of sorted values, rounded down to one of them. NumPy's takes a hundred times as long."""
    return float(ranked[int(share * (len(ranked) - 1))])


def bend(values: np.ndarray) -> tuple[float, float]:
    """The origin and knee for a sample of finite values. A knee of zero means no transform."""
    if len(values) < _FEWEST_VALUES:
        return 0.0, 0.0
    ranked = np.sort(values)
    low, first, middle, third, high = ranked[np.rint(_SHARES * (len(values) - 1)).astype(np.int64)].tolist()
    sizes = ranked[ranked > 0]
    # Among few different values, such as small counts, each one would pass for a cluster.
    if low >= 0 and np.count_nonzero(np.diff(sizes)) >= _FEWEST_VALUES and _widths_grow(sizes):
        return 0.0, log_knee(values)
    if low >= 0 and _spans_magnitudes(sizes):
        # Among many zeros a low knee would open a gap above them, and make a cluster of the rest.
        origin, knee = 0.0, _below(sizes, min(max(float(np.mean(values == 0)), 0.05), 0.5))
    elif max(high - middle, middle - low) > _LONG_TAIL * (third - first) > 0:
        origin, knee = middle, third - first
    else:
        return 0.0, 0.0
    inner = values[(values >= low) & (values <= high)]
    return (0.0, 0.0) if high > low and _tail_is_clusters((inner - middle) / (high - low)) else (origin, knee)


def _widths_grow(sizes: np.ndarray) -> bool:
    """Whether sorted positive values form clusters that widen with their level, by Box and Cox's likelihood."""
    trim, knee = 1 + len(sizes) // 100, log_knee(sizes)
    sizes = sizes[trim:-trim] / knee
    if not 10 <= sizes[-1] < 1e100:
        return False
    both, slope = np.column_stack([np.arcsinh(sizes), sizes]), np.exp(np.log1p(sizes**2).mean())
    # Groups found on one scale flatter it, so the logarithm must win on those of both.
    for values in both.T:
        labels = _groups(values / values[-1])
        bent, straight = Features.of_rows(both).pooled(labels).ssd.sum(axis=0)
        if not (labels.any() and straight > 1.3 * bent * slope > 0):
            return False
    skewed = np.mean((sizes - sizes.mean()) ** 3) > 0.25 * sizes.std() ** 3
    return bool(skewed or _groups(sizes / sizes[-1], deep=True).any())


def _groups(values: np.ndarray, *, deep: bool = False) -> np.ndarray:
    return find_groups(Features.of_rows(values[:, None]), np.zeros(1), deep=deep)


def _spans_magnitudes(sizes: np.ndarray) -> bool:
    """Whether sorted positive values reach far above their median."""
    if len(sizes) < _FEWEST_VALUES // 3:
        return False
    middle, top = (sizes[len(sizes) // 2] + sizes[(len(sizes) - 1) // 2]) / 2, sizes[-2 - len(sizes) // 100]
    # Counts and sizes with a few huge values will bring larger ones. Among measurements, those are outliers.
    counts = np.all(sizes == np.rint(sizes)) and middle > 2 * log_knee(sizes)
    return bool(top > _FAR_ABOVE * middle or (counts and sizes[-2] > 2 * _FAR_ABOVE * middle))


def _tail_is_clusters(centred: np.ndarray) -> bool:
    """Whether the tail lies in clusters about as tight as the main one, which a transform would only squeeze."""
    groups = Features.of_rows(centred[:, None]).pooled(_groups(centred, deep=True))
    main = groups.weight.argmax()
    tail = np.arange(len(groups)) != main
    tight = tail & (groups.radius < 3 * groups.radius[main]) & (groups.weight >= 10)
    return bool(groups.weight[tight].sum() > 0.8 * groups.weight[tail].sum())
