"""A series' rows in a tick: evidence of three times the most that are usual, or of a fifth of the fewest."""

import math

import numpy as np

from birchstream._kernels.jit import as_index, helper, inline
from birchstream.anomaly import arrays as at
from birchstream.anomaly import watches
from birchstream.anomaly.watches import MEMORY, RARE, YOUTH, Scene
from birchstream.units.times import HOUR, SECOND

_EDGE = 1.8
"""About the factor from which a rate counts as evidence of a surge or a drop."""


@inline
def judge_rate(scene: Scene, ours: np.ndarray, pools: np.ndarray) -> None:
    """Weigh the tick that has ended in a series' watches, then learn it."""
    rules, series, rows = scene.rules, scene.series, scene.series["rows"]
    surge, drop, age = ours[at.SURGE], ours[at.DROP], scene.ticks["number"] - scene.key["born_tick"]
    if rows > 0 or surge["sum"] > 0:
        watches.weigh(scene, surge, pools[at.SURGE], as_index(at.SURGE), _surge(scene), rows, series["level"])
    if series["key"] != at.FLAGGED:
        usual = min(1.5 * series["level"], series["low"]) if series["low"] < np.inf else series["level"]
        usual = min(usual, _in_step(scene)) if series["share"] < 0.9 else usual
        step = (0.8 * usual - rows * math.log(5)) * series["emptiness"]
        if scene.tally["timed"]:  # A pause of a few seconds is no outage, however busy the stream.
            step = min(step, rules["evidence"] * scene.ticks["length"] * (0.1 / SECOND))
        if scene.stream["rows"] == 0 and series["key"] != at.STREAM:
            drop["rise"] += 1  # A night in which nobody sends says nothing about one value, nor ends its silence.
        else:
            watches.weigh(scene, drop, pools[at.DROP], as_index(at.DROP), step, rows, series["level"])
    series["hour_rows"] += rows
    series["hour_ticks"] += 1
    trust, both = watches.doubt(scene, surge, drop), rows + series["previous"]
    if trust:
        series["level"] += (trust if age > YOUTH else 1.0) * (rows - series["level"]) / min(age + 1, MEMORY)
        series["share"] = series["level"] / max(scene.stream["level"], series["level"], 1e-9)
    if trust and both > 0 and series["level"] > RARE and age > 1 and rules["dispersion"]:
        series["bursts"] = min(series["bursts"] + 1, MEMORY / 4)
        seen = min((rows - series["previous"]) ** 2 / both, 10 * series["dispersion"])
        spread = series["dispersion"] = max(
            series["dispersion"] + (seen - series["dispersion"]) / series["bursts"], 0.1
        )
        series["emptiness"] = math.log(spread) / (spread - 1) if spread > 1 else 1 / spread  # A negative binomial's.
    series["previous"] = rows


@helper
def check_surge(scene: Scene, watch: np.void, pool: np.void) -> None:
    """Raise a surge before its tick is over, if the rows so far would be enough at its end."""
    series, which = scene.series, as_index(at.SURGE)
    series["trigger"] = 1.1 * series["rows"]
    total = watch["sum"] + _surge(scene)
    timely = 2 * scene.ticks["late"] <= scene.ticks["rows"]
    if watch["state"] == at.CALM and timely and total * scene.rules["sensitivity"] > scene.rules["evidence"]:
        limit = watches.limit_of(scene, watch, pool, which)
        if total > limit:
            if watch["sum"] == 0:
                watches.begin(scene, watch, which)
            watches.note_peak(scene, watch, which, limit, series["rows"], series["level"])
            watches.raise_signal(scene, watch, pool, which, limit)


@helper
def turn_hour(series: np.void, cycle: np.ndarray, length: int, old: int, new: int) -> None:
    """Learn the rate of the hour that has ended, and look up the range of rates for the one that begins.

    If the hour before or after is very different, the range covers it too, since few schedules keep to whole hours.
    An hour that has been empty twice running is expected to be.
    """
    if old and series["hour_ticks"] * length >= HOUR / 2:
        rate = series["hour_rows"] / series["hour_ticks"]
        daily, weekly = old % at.DAY_HOURS, at.DAY_HOURS + old % at.WEEK_HOURS
        usual = abs(cycle[daily]) - 1 if cycle[daily] else series["level"] if series["signals"] else rate
        rate = min(rate, 3 * usual + RARE) if series["signals"] else rate
        for slot, pace in ((weekly, 0.75), (daily, 0.25)):
            before = abs(cycle[slot]) - 1 if cycle[slot] else usual
            learned = 1.0 if cycle[slot] < 0 and rate == 0 else 1 + before + pace * (rate - before)
            cycle[slot] = learned if rate else -learned
    series["hour_rows"] = series["hour_ticks"] = series["high"] = 0.0
    series["low"] = np.inf
    for slot in (new % at.DAY_HOURS, at.DAY_HOURS + new % at.WEEK_HOURS):
        if cycle[slot]:
            rate = abs(cycle[slot]) - 1
            series["low"], series["high"] = min(series["low"], rate), max(series["high"], rate)
    for slot in ((new - 1) % at.DAY_HOURS, (new + 1) % at.DAY_HOURS):
        rate = abs(cycle[slot]) - 1
        if cycle[slot] and not series["low"] / _EDGE < rate < series["high"] * _EDGE:
            series["low"], series["high"] = min(series["low"], rate), max(series["high"], rate)


@inline
def _in_step(scene: Scene) -> float:
    """The rows that a series would have in this tick if it had kept its share beside the rest of the stream."""
    share = min(scene.series["share"], 0.9)
    return float(share / (1 - share) * (scene.stream["rows"] - scene.series["rows"]))


@inline
def _surge(scene: Scene) -> float:
    series, age = scene.series, scene.ticks["number"] - scene.key["born_tick"]
    usual = max(series["level"], series["high"], _in_step(scene), 0.5 / (1 + age))
    more = max(2 * usual, RARE)
    if age < YOUTH:  # Too few ticks have passed to tell by, so the rows before the value's first one must do.
        usual = max(usual, 0.5 * scene.stream["rows"] / (1 + series["rows_before"]))
        more = max(2 * usual, more, series["rows"] / 2)
    return float(
        ((series["rows"] * math.log(1 + more / usual) if series["rows"] else 0.0) - more) / series["dispersion"]
    )
