"""A series' measures in a tick: evidence that a mean has moved, or that the odds of a null have."""

import math

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import inline
from birchstream._kernels.simd import WIDE_LANES
from birchstream.anomaly import arrays as at
from birchstream.anomaly import watches
from birchstream.anomaly.scoring import values_of
from birchstream.anomaly.watches import MEMORY, Scene

FEWEST = 16
"""The rows from which a measure's mean and deviation are trusted."""
FURTHEST = 6.0
"""One row pulls a mean by at most this many deviations."""
_TRACKING = 16
"""A mean follows about this many ticks, far fewer than its deviation, so that a drift or a daily cycle is no shift."""
_ODDS = 20.0
_ALIKE = 4.0
"""The rows of one tick are seldom independent, so for a mean they count as no more than this many."""


@inline
def add_row(moments: np.ndarray, values: np.ndarray, row: int) -> float:
    """Add a row to its series' sums. Returns how many deviations its furthest measure is from the usual."""
    lowest = simd.splat(0.0)
    for column in range(0, values.shape[1], WIDE_LANES):
        value, count = values_of(values, row, column), _get(moments, at.COUNT, column)
        present, first = value == value, _get(moments, at.KNOWN, column) + count == 0.0
        mean = simd.where(present & first, value, _get(moments, at.MEAN, column))
        gap = simd.where(present, value - mean, 0.0)
        pull = gap * _get(moments, at.GAIN, column)
        bounded = simd.minimum(simd.maximum(pull, -FURTHEST), FURTHEST)
        _put(moments, at.MEAN, column, mean)
        _put(moments, at.COUNT, column, simd.where(present, count + 1.0, count))
        _put(moments, at.GAPS, column, _get(moments, at.GAPS, column) + gap)
        _put(moments, at.SQUARES, column, _get(moments, at.SQUARES, column) + gap * gap)
        _put(moments, at.PULL, column, _get(moments, at.PULL, column) + bounded)
        lowest = simd.minimum(simd.minimum(pull, 0.0 - pull), lowest)
    return float(-simd.least(lowest))


@inline
def judge_measures(scene: Scene, moments: np.ndarray, ours: np.ndarray, pools: np.ndarray, means: bool) -> None:
    """Weigh the last tick in each measure's watches, then learn it. Without `means`, only nulls are judged."""
    measures, count = (len(ours) - at.MEASURES) // 4, float(scene.series["count"])
    for column in range(0, measures, WIDE_LANES):
        # Most measures are at rest, and their watches need not even be read.
        present, pull = _get(moments, at.COUNT, column), _get(moments, at.PULL, column)
        moved = simd.mask_bits(simd.maximum(pull, 0.0 - pull) > present * scene.rules["shift"] * 0.5) * means
        moved |= simd.mask_bits(_get(moments, at.STIRRED, column) > 0.0)
        gappy = simd.mask_bits((present != count) | (_get(moments, at.NULLS, column) > 0.5))
        gappy |= simd.mask_bits(_get(moments, at.NULLS_STIRRED, column) > 0.0)
        for lane in range(min(WIDE_LANES, measures - column) if moved | gappy else 0):
            if moved >> lane & 1:
                _weigh_mean(scene, moments, column + lane, ours, pools, means)
            if gappy >> lane & 1:
                _weigh_nulls(scene, moments, column + lane, ours, pools)
    for column in range(0, measures if count else 0, WIDE_LANES):
        _learn(scene.series, moments, column)


@inline
def clear(moments: np.ndarray, first_plane: int) -> None:
    for place in range(first_plane * moments.shape[1], moments.size, WIDE_LANES):
        simd.store(moments, place, simd.splat(0.0))


@inline
def _get(moments: np.ndarray, plane: int, column: int) -> simd.Vector:
    return simd.load(moments, plane * moments.shape[1] + column)


@inline
def _put(moments: np.ndarray, plane: int, column: int, vector: simd.Vector) -> None:
    simd.store(moments, plane * moments.shape[1] + column, vector)


@inline
def _learn(series: np.void, moments: np.ndarray, column: int) -> None:
    """Let the usual course of eight measures follow a tick that had rows."""
    count, one = simd.splat(float(series["count"])), simd.splat(1.0)
    present, nulls = _get(moments, at.COUNT, column), _get(moments, at.NULLS, column)
    trust, pace = one - _get(moments, at.NULLS_DOUBT, column), max(series["count"] / series["seen"], 1 / MEMORY)
    _put(moments, at.NULLS, column, nulls + ((count - present) / count - nulls) * trust * pace)
    trust, level = one - _get(moments, at.DOUBT, column), simd.maximum(present, max(series["level"], 1.0))
    learning, known = present * trust > 0.0, _get(moments, at.KNOWN, column)
    known = simd.where(learning, simd.minimum(known + present * trust, MEMORY * level), known)
    mean, variance = _get(moments, at.MEAN, column), _get(moments, at.VARIANCE, column)
    gain = _get(moments, at.GAIN, column)
    gaps = simd.where(gain > 0.0, _get(moments, at.PULL, column) / gain, _get(moments, at.GAPS, column))
    step = trust * gaps / simd.minimum(known, _TRACKING * level)
    widened = trust / known * (_get(moments, at.SQUARES, column) - present * variance - gaps * step)
    mean, variance = simd.where(learning, mean + step, mean), simd.where(learning, variance + widened, variance)
    least = simd.maximum((1e-13 * mean) * (1e-13 * mean), 1e-250)
    gain = simd.where(learning & (known >= FEWEST), one / simd.sqrt(simd.maximum(variance, least)), gain)
    _put(moments, at.KNOWN, column, known)
    _put(moments, at.MEAN, column, mean)
    _put(moments, at.VARIANCE, column, variance)
    _put(moments, at.GAIN, column, gain)


@inline
def _weigh_mean(
    scene: Scene, moments: np.ndarray, measure: int, ours: np.ndarray, pools: np.ndarray, means: bool
) -> None:
    first, present, shift = at.MEASURES + 4 * measure + at.RISE, moments[at.COUNT, measure], scene.rules["shift"]
    pull, rows = moments[at.PULL, measure] / max(present, 1.0), min(present, _ALIKE) * means
    for side in range(2):
        step, which = rows * shift * ((1 - 2 * side) * pull - shift / 2), first + side
        watches.weigh(scene, ours[which], pools[which], which, step, moments[at.GAPS, measure], present)
    moments[at.STIRRED, measure], moments[at.DOUBT, measure] = _unrest(scene, ours[first], ours[first + 1])


@inline
def _weigh_nulls(scene: Scene, moments: np.ndarray, measure: int, ours: np.ndarray, pools: np.ndarray) -> None:
    first, count = at.MEASURES + 4 * measure + at.EMPTIES, float(scene.series["count"])
    present, usual = moments[at.COUNT, measure], moments[at.NULLS, measure]
    for side in range(2):
        odd, share = (present, 1 - usual) if side else (count - present, usual)
        step, which = -1.0, first + side
        if share < 0.5 and (odd > 0 or ours[which]["sum"] > 0) and scene.series["seen"] > count + FEWEST:
            step = odd * math.log(_ODDS) - count * math.log(1 + max(share, 0.01) * (_ODDS - 1))
            step *= min(1.0, 4 * _ALIKE / max(count, 1.0))
        watches.weigh(scene, ours[which], pools[which], which, step, count - present, count)
    moments[at.NULLS_STIRRED, measure], moments[at.NULLS_DOUBT, measure] = _unrest(scene, ours[first], ours[first + 1])


@inline
def _unrest(scene: Scene, up: np.void, down: np.void) -> tuple[float, float]:
    """Whether either watch has evidence, and the share of a tick that is not to be learned."""
    stirred = up["sum"] > 0 or down["sum"] > 0 or up["state"] != at.CALM or down["state"] != at.CALM
    return 1.0 if stirred else 0.0, 1 - watches.doubt(scene, up, down)
