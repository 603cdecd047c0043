"""Choosing a log-like transform for a heavy-tailed column."""

import numpy as np

_FEWEST_VALUES = 30


def bend(values: np.ndarray, *, forced: bool = False) -> tuple[float, float]:
    """The origin and knee of `asinh((x - origin) / knee)`. A knee of zero means no transform."""
    values = values[np.isfinite(values)]
    sizes = np.abs(values[values != 0])
    knee = float(np.quantile(sizes, 0.05, method="lower")) if len(sizes) else 1.0
    if forced:
        return 0.0, knee
    if len(values) < _FEWEST_VALUES:
        return 0.0, 0.0
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if low < 0 or high < 10 * knee:
        return 0.0, 0.0
    clipped = np.clip(values, low, high)
    skew = _skew(clipped / high)
    return 0.0, knee if skew > 1 and abs(_skew(np.arcsinh(clipped / knee))) < skew else 0.0


def _skew(values: np.ndarray) -> float:
    gaps = values - values.mean()
    return float(np.mean(gaps**3) / max(np.mean(gaps**2) ** 1.5, 1e-300))
