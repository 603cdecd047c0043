"""A watch: the evidence that a series has left its past in one respect, added up over ticks.

It is a cumulative sum of log likelihood ratios (Page, 1954). Real series are not as tidy as those likelihoods, so the
sum becomes a signal only when it also passes the peaks that the same watch has reached before.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline
from birchstream.anomaly import arrays as at
from birchstream.anomaly.ticks import ROWS_IN_A_TICK

MEMORY = 512
"""The ticks over which a series' usual rate and means are taken."""
YOUTH = 32
"""The age in ticks at which a series needs twice the usual evidence."""
RARE = 0.25
"""Rows a tick. A surge is at least so many more than usual."""
_SEVERE = 3.0
"""A signal that passes its limit by less than this factor is mild."""
_HALF_LIFE = 2048
"""The ticks in which a past peak fades to half."""


class Scene(NamedTuple):
    """A series with all that it is judged by. These are records, which cost a kernel less to pass than arrays."""

    rules: np.void
    tally: np.void
    ticks: np.void
    stream: np.void
    key: np.void
    series: np.void


@inline
def weigh(scene: Scene, watch: np.void, pool: np.void, which: int, step: float, observed: float, usual: float) -> None:
    """Add a tick's evidence to watch number `which`. `pool` has the past peaks of the key's other values."""
    if step > 0 or watch["sum"] > 0 or watch["state"] != at.CALM:
        _add(scene, watch, pool, which, step, observed, usual)


@inline
def doubt(scene: Scene, up: np.void, down: np.void) -> float:
    """How much of a tick to learn: little while a signal is building up, or it would explain itself away."""
    if up["state"] != at.CALM or down["state"] != at.CALM:
        return 0.0
    return 0.125 if up["sum"] + down["sum"] > scene.rules["evidence"] / 4 else 1.0


@helper
def limit_of(scene: Scene, watch: np.void, pool: np.void, which: int) -> float:
    rules, tick = scene.rules, scene.ticks["number"]
    past = _faded(watch, tick)
    if _is_pooled(scene, which):
        past = max(past, rules["pooled"] * _faded(pool, tick))
    # A value that first comes after many rows is news even if those rows took no time.
    age = max(tick - _birth(scene, which), scene.series["rows_before"] / ROWS_IN_A_TICK * (which == at.SURGE), 1e-9)
    least = _least(rules, which) * (1 + YOUTH / age)
    return float(max(least, rules["margin"] * past) / rules["sensitivity"])


@inline
def begin(scene: Scene, watch: np.void, which: int) -> None:
    """Let a watch count from the current tick."""
    series, ticks = scene.series, scene.ticks
    watch["onset"], watch["onset_row"], watch["onset_time"] = ticks["number"], series["first_row"], series["first"]
    if which == at.DROP:
        watch["onset_row"] = scene.tally["rows"] - ticks["rows"]
        watch["onset_time"] = ticks["start"] if scene.tally["timed"] else scene.stream["first"]
    watch["sum"] = watch["peak"] = watch["rows"] = watch["ticks"] = watch["observed"] = watch["expected"] = 0.0


@inline
def note_peak(scene: Scene, watch: np.void, which: int, peak: float, observed: float, expected: float) -> None:
    """The current tick, with what it has `observed` and `expected`, has taken a watch to a new peak."""
    series, ticks = scene.series, scene.ticks
    watch["peak"], watch["rise"], watch["rise_row"] = peak, ticks["number"], series["last_row"]
    watch["rise_time"] = watch["rise_last"] = series["last"]
    if which == at.DROP:
        watch["rise_row"] = scene.tally["rows"]
        watch["rise_time"] = ticks["start"] + ticks["length"] if scene.tally["timed"] else scene.stream["last"]
    watch["peak_rows"], watch["peak_ticks"] = watch["rows"] + series["rows"], watch["ticks"] + 1
    watch["peak_observed"], watch["peak_expected"] = watch["observed"] + observed, watch["expected"] + expected


@inline
def raise_signal(scene: Scene, watch: np.void, pool: np.void, which: int, limit: float) -> None:
    watch["state"], watch["limit"], scene.tally["news"] = at.RAISED, limit, at.WAITING
    scene.series["signals"] += 1
    if which == at.SURGE and scene.key["births"] >= at.OPEN_ENDED and _is_pooled(scene, which):
        _remember(pool, limit, scene.ticks["number"])  # Where newcomers never end, each makes the next less of a story.


@inline
def check_end(scene: Scene, watch: np.void, quiet: float) -> None:
    """End a signal that has stopped rising. One that has gone on as long as the stream did before it has lasted too."""
    lasting = min(scene.rules["lasting"], max(watch["onset"], 2 * YOUTH))
    if scene.ticks["number"] - watch["rise"] > quiet:
        watch["state"], scene.tally["news"] = at.ENDED, at.WAITING
    elif watch["rise"] == scene.ticks["number"] >= watch["onset"] + lasting and scene.stream["rows"] > 0:
        watch["state"], scene.tally["news"] = at.LASTED, at.WAITING


@helper
def _add(scene: Scene, watch: np.void, pool: np.void, which: int, step: float, observed: float, usual: float) -> None:
    rules, series, tick, calm = scene.rules, scene.series, scene.ticks["number"], watch["state"] == at.CALM
    if calm and watch["sum"] == 0:
        begin(scene, watch, which)
    # A signal's sum stays near its peak, so that a relapse is the same signal. For a value that hardly ever comes,
    # each row is a relapse.
    new = series["born_tick"] >= watch["onset"] or series["level"] * rules["patience"] < 2 * RARE
    sparse = new and which == at.SURGE
    unheard_of = sparse and series["key"] != at.FLAGGED
    lowest = 0.0 if calm else watch["peak"] - (0.0 if unheard_of else watch["limit"] / 2)
    watch["sum"] = max(watch["sum"] + step, lowest)
    if watch["sum"] >= watch["peak"] and step > 0:
        note_peak(scene, watch, which, watch["sum"], observed, usual)
        if calm and watch["sum"] * rules["sensitivity"] > _least(rules, which):
            limit = limit_of(scene, watch, pool, which)
            if watch["sum"] > limit:
                raise_signal(scene, watch, pool, which, limit)
    watch["rows"] += series["rows"]
    watch["ticks"] += 1
    watch["observed"] += observed
    watch["expected"] += usual
    if not calm:
        check_end(scene, watch, min(rules["patience"], np.inf if unheard_of else (1 + sparse) * rules["quiet"]))
    elif tick - watch["rise"] > rules["quiet"]:
        watch["sum"] = 0.0
    # A mild signal raises the limit, but not so far that its like would be missed. What was reached against a young
    # series' rough estimates says little about later peaks.
    mild = watch["state"] == at.ENDED and watch["peak"] * rules["unlearned"] < _SEVERE * watch["limit"]
    if mild or (calm and watch["sum"] == 0 and watch["peak"] > _least(rules, which) / 8):
        age = max(watch["onset"] - _birth(scene, which), 0)
        peak = watch["peak"] * age / (age + YOUTH / 4) * (0.7 / rules["margin"] if mild else 1.0)
        _remember(watch, peak, tick)
        if _is_pooled(scene, which):
            _remember(pool, peak, tick)


@inline
def _birth(scene: Scene, which: int) -> float:
    """The tick since which a watch has a past. Before a value's first row, it had none in each tick of its key."""
    return float(scene.key["born_tick"] if which == at.SURGE else scene.series["born_tick"])


@inline
def _is_pooled(scene: Scene, which: int) -> bool:
    """Whether a watch's peaks are of the same size for all values: not so for rates, unless they are rare."""
    return bool(which >= at.MEASURES or (which == at.SURGE and scene.series["level"] < RARE))


@inline
def _least(rules: np.void, which: int) -> float:
    """Rows come in bursts by chance far more often than they stay away, so a drop needs half the evidence."""
    return float(rules["evidence"] / 2 if which == at.DROP else rules["evidence"])


@inline
def _faded(holder: np.void, tick: int) -> float:
    return float(holder["past"] * math.exp((holder["past_tick"] - tick) * (math.log(2) / _HALF_LIFE)))


@inline
def _remember(holder: np.void, peak: float, tick: int) -> None:
    holder["past"], holder["past_tick"] = max(_faded(holder, tick), peak), tick
