"""Choosing a log-like transform, `asinh((x - origin) / knee)`, for a heavy-tailed column."""

import numpy as np

from birchstream.encoding.valleys import find_groups
from birchstream.tree.features import Features

_FEWEST_VALUES = 30
_LONG_TAIL = 8.0
"""A tail's length in interquartile ranges, to the 99th percentile. A Gaussian has 1.7 and an exponential 3.6."""


def log_knee(values: np.ndarray) -> float:
    """A knee at the origin that leaves nearly all values on the logarithmic part."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.quantile(sizes, 0.05, method="lower")) if len(sizes) else 1.0


def bend(values: np.ndarray) -> tuple[float, float]:
    """The origin and knee for a sample of finite values. A knee of zero means no transform."""
    if len(values) < _FEWEST_VALUES:
        return 0.0, 0.0
    low, first, middle, third, high = np.quantile(values, [0.01, 0.25, 0.5, 0.75, 0.99], method="nearest").tolist()
    clipped = np.clip(values, low, high)
    if low >= 0 and _spans_magnitudes(clipped[clipped > 0]):
        origin, knee = 0.0, log_knee(values)
    elif max(high - middle, middle - low) > _LONG_TAIL * (third - first) > 0:
        origin, knee = middle, third - first
    else:
        return 0.0, 0.0
    return (0.0, 0.0) if _tail_is_a_cluster((values[values == clipped] - middle) / (high - low)) else (origin, knee)


def _spans_magnitudes(sizes: np.ndarray) -> bool:
    """Whether positive values are skewed, and less so on a logarithmic scale. Zeros would skew anything."""
    knee = log_knee(sizes)
    if len(sizes) < _FEWEST_VALUES // 3 or sizes.max() < 10 * knee:
        return False
    return _skew(sizes / sizes.max()) > max(1, abs(_skew(np.arcsinh(sizes / knee))))


def _skew(values: np.ndarray) -> float:
    gaps = values - values.mean()
    return float(np.mean(gaps**3) / max(np.mean(gaps**2) ** 1.5, 1e-300))


def _tail_is_a_cluster(centred: np.ndarray) -> bool:
    """Whether most of the tail lies in clusters about as tight as the main one, which a transform would squeeze."""
    rows = Features.of_rows(centred[:, None])
    labels = find_groups(rows, np.zeros(1), deep=True)
    groups = rows.pooled(labels)
    main = groups.weight.argmax()
    tail = np.arange(len(groups)) != main
    tight = tail & (groups.radius < 3 * groups.radius[main])
    return bool(
        2 * groups.weight[tight].sum() > groups.weight[tail].sum() and abs(_skew(centred[labels == main])) < 1.5
    )
