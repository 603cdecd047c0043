"""A series' measures in a tick: evidence that a mean has moved, or that the odds of a null have."""

import math

import numpy as np

from birchstream._kernels.jit import inline
from birchstream.anomaly import arrays as at
from birchstream.anomaly import watches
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
def add_row(moments: np.ndarray, values: np.ndarray, slots: np.ndarray) -> float:
    """Add a row to its series' sums. Returns how many deviations its furthest measure is from the usual."""
    furthest = 0.0
    for measure in range(len(slots)):
        moment, value = moments[measure], values[slots[measure]]
        if not math.isnan(value):
            if moment["known"] + moment["count"] == 0:
                moment["mean"] = value
            gap = value - moment["mean"]
            pull = gap * moment["gain"]
            moment["count"] += 1
            moment["gaps"] += gap
            moment["squares"] += gap * gap
            moment["pull"] += min(max(pull, -FURTHEST), FURTHEST)
            furthest = max(furthest, abs(pull))
    return furthest


@inline
def judge_measures(scene: Scene, moments: np.ndarray, ours: np.ndarray, pools: np.ndarray, means: bool) -> None:
    """Weigh the last tick in each measure's watches, then learn it. Without `means`, only nulls are judged."""
    series, count = scene.series, float(scene.series["count"])
    for measure in range(len(moments)):
        moment, first = moments[measure], at.MEASURES + 4 * measure
        present, nulls, trust = moment["count"], count - moment["count"], 1.0
        moved = means and abs(moment["pull"]) > present * scene.rules["shift"] / 2
        if moved or nulls or moment["nulls"] > 0.5 or moment["stirred"]:  # Else the watches need not even be read.
            _weigh(scene, moment, ours, pools, first, means)
            trust = watches.doubt(scene, ours[first + at.EMPTIES], ours[first + at.FILLS])
        if count and (nulls or moment["nulls"]):
            moment["nulls"] += (nulls / count - moment["nulls"]) * trust * max(count / series["seen"], 1 / MEMORY)
        trust = watches.doubt(scene, ours[first + at.RISE], ours[first + at.FALL]) if moment["stirred"] else 1.0
        if present and trust:
            moment["known"] = min(moment["known"] + present * trust, MEMORY * max(series["level"], present, 1.0))
            rate = trust / moment["known"]
            gaps = moment["pull"] / moment["gain"] if moment["gain"] else moment["gaps"]
            step = trust * gaps / min(moment["known"], _TRACKING * max(series["level"], present, 1.0))
            moment["mean"] += step
            moment["variance"] += rate * (moment["squares"] - present * moment["variance"] - gaps * step)
            if moment["known"] >= FEWEST:
                moment["gain"] = 1 / math.sqrt(max(moment["variance"], (1e-13 * moment["mean"]) ** 2, 1e-250))


@inline
def _weigh(scene: Scene, moment: np.void, ours: np.ndarray, pools: np.ndarray, first: int, means: bool) -> None:
    """Weigh a measure in its four watches, which begin at number `first`."""
    count, present, shift = float(scene.series["count"]), moment["count"], scene.rules["shift"]
    pull, rows, nulls = moment["pull"] / max(present, 1.0), min(present, _ALIKE) * means, count - present
    for side in range(2):
        step, which = rows * shift * ((1 - 2 * side) * pull - shift / 2), first + at.RISE + side
        watches.weigh(scene, ours[which], pools[which], which, step, moment["gaps"], present)
        odd, share = (present, 1 - moment["nulls"]) if side else (nulls, moment["nulls"])
        step, which = -1.0, first + at.EMPTIES + side
        if share < 0.5 and (odd > 0 or ours[which]["sum"] > 0) and scene.series["seen"] > count + FEWEST:
            step = odd * math.log(_ODDS) - count * math.log(1 + max(share, 0.01) * (_ODDS - 1))
            step *= min(1.0, 4 * _ALIKE / max(count, 1.0))
        watches.weigh(scene, ours[which], pools[which], which, step, nulls, count)
    moment["stirred"] = 0
    for which in range(first, first + 4):
        moment["stirred"] |= ours[which]["sum"] > 0 or ours[which]["state"] != at.CALM
