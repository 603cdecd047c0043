"""Evidence that a series has left its past, weighed once a tick.

Each watch is a cumulative sum of log likelihood ratios (Page, 1954): for a rate three times or a fifth of the usual,
for a mean that has moved, or for other odds of a null. Real series are not as tidy as those likelihoods, so a sum
becomes a signal only when it also passes the peaks that the same watch has reached before.
"""

import math

import numpy as np

from birchstream._kernels.jit import as_index, helper, inline
from birchstream.anomaly import arrays as at
from birchstream.anomaly.arrays import Arrays
from birchstream.anomaly.rules import Rules
from birchstream.units.times import HOUR, SECOND

MEMORY = 512
"""The ticks over which a series' usual rate and means are taken."""
OPEN_ENDED = 256
"""A key that has had this many values is taken to have no end of them."""
FEWEST = 16
"""The rows from which a measure's mean and deviation are trusted."""
_HALF_LIFE = 2048
"""The ticks in which a past peak fades to half."""
_YOUTH = 32
"""The age in ticks at which a series needs twice the usual evidence."""
_RARE = 0.25
"""Rows a tick. A surge is at least so many more than usual."""
_ODDS = 8.0
_ALIKE = 4.0
"""The rows of one tick are seldom independent, so for a mean they count as no more than this many."""


@inline
def lasted(arrays: Arrays, rules: Rules, watch: np.void) -> bool:
    """Whether a signal has gone on for long enough, or for as long as the stream did before it, to be normal."""
    hours = min(6 * HOUR / arrays.ticks[0]["length"], 10 * rules.lasting) if arrays.tally[0]["timed"] else 0.0
    return bool(watch["rise"] - watch["onset"] >= min(max(rules.lasting, hours), max(watch["onset"], 2 * _YOUTH)))


@inline
def is_quiet(arrays: Arrays, rules: Rules, watch: np.void, patience: float) -> bool:
    """Whether a watch has long stopped rising. With slow ticks, two hours will do if that is half as many."""
    hours = 2 * HOUR / arrays.ticks[0]["length"]
    return bool(arrays.ticks[0]["number"] - watch["rise"] > min(patience * rules.quiet, max(hours, rules.quiet / 2)))


@inline
def _age(arrays: Arrays, series: np.void) -> int:
    """The ticks in which a series' value might have been seen. Before its first row, it had none in each."""
    return as_index(arrays.ticks[0]["number"] - arrays.keys[series["key"]]["born_tick"])


@inline
def _faded(holder: np.void, tick: int) -> float:
    return float(holder["past"] * math.exp((holder["past_tick"] - tick) * (math.log(2) / _HALF_LIFE)))


@inline
def _remember(holder: np.void, peak: float, tick: int) -> None:
    holder["past"], holder["past_tick"] = max(_faded(holder, tick), peak), tick


@inline
def _least(rules: Rules, which: int) -> float:
    """Rows come in bursts by chance far more often than they stay away, so a drop needs half the evidence."""
    return rules.evidence / 2 if which == at.DROP else rules.evidence


@helper
def _limit(arrays: Arrays, rules: Rules, number: int, which: int) -> float:
    series, tick = arrays.series[number], arrays.ticks[0]["number"]
    past = _faded(arrays.watches[number, which], tick)
    age = _age(arrays, series) if which == at.SURGE else tick - series["born_tick"]
    limit = max(_least(rules, which) * (1 + _YOUTH / max(age, 1e-9)), rules.margin * past)
    if which >= at.MEASURES or (which == at.SURGE and series["level"] < _RARE):
        limit = max(limit, rules.pooled * rules.margin * _faded(arrays.pasts[series["key"], which], tick))
    return limit / rules.sensitivity


@helper
def begin(arrays: Arrays, number: int, which: int) -> None:
    """Let a watch count from the current tick."""
    series, watch, ticks = arrays.series[number], arrays.watches[number, which], arrays.ticks[0]
    watch["onset"], watch["onset_row"], watch["onset_time"] = ticks["number"], series["first_row"], series["first"]
    if which == at.DROP and arrays.tally[0]["timed"]:
        watch["onset_time"] = ticks["start"]
    if which == at.DROP:
        watch["onset_row"] = arrays.tally[0]["rows"] - ticks["rows"]
    watch["sum"] = watch["peak"] = watch["rows"] = watch["ticks"] = watch["observed"] = watch["expected"] = 0.0


@inline
def raise_signal(arrays: Arrays, number: int, watch: np.void) -> None:
    watch["state"] = at.RAISED
    arrays.series[number]["signals"] += 1
    arrays.tally[0]["news"] = at.WAITING


@helper
def _note_peak(arrays: Arrays, number: int, which: int, peak: float, observed: float, expected: float) -> None:
    """The current tick, with what it has `observed` and `expected`, has taken a watch to a new peak."""
    series, watch, ticks = arrays.series[number], arrays.watches[number, which], arrays.ticks[0]
    watch["peak"], watch["rise"], watch["rise_time"] = peak, ticks["number"], series["last"]
    if which == at.DROP and arrays.tally[0]["timed"]:
        watch["rise_time"] = ticks["start"] + ticks["length"]
    watch["rise_last"] = series["last"]
    watch["rise_row"] = arrays.tally[0]["rows"] if which == at.DROP else series["last_row"]
    watch["peak_rows"], watch["peak_ticks"] = watch["rows"] + series["rows"], watch["ticks"] + 1
    watch["peak_observed"], watch["peak_expected"] = watch["observed"] + observed, watch["expected"] + expected


@helper
def _add(arrays: Arrays, rules: Rules, number: int, which: int, step: float, observed: float, expected: float) -> None:
    """Add a tick's evidence to a watch, and raise or end its signal."""
    series, watch, tick = arrays.series[number], arrays.watches[number, which], arrays.ticks[0]["number"]
    calm = watch["state"] == at.CALM
    if calm and watch["sum"] == 0:
        begin(arrays, number, which)
    # A signal's sum stays near its peak, so that a relapse is the same signal.
    # If a value hardly ever comes, each of its rows is a relapse.
    unheard_of = (
        not calm and which == at.SURGE and series["key"] != at.FLAGGED and series["level"] * rules.quiet < _RARE
    )
    watch["sum"] = max(watch["sum"] + step, 0.0 if calm else watch["peak"] - watch["limit"] / 2 * (not unheard_of))
    if watch["sum"] > watch["peak"]:
        _note_peak(arrays, number, which, watch["sum"], observed, expected)
        if calm and watch["sum"] * rules.sensitivity > _least(rules, which):
            watch["limit"] = _limit(arrays, rules, number, which)
            if watch["sum"] > watch["limit"]:
                raise_signal(arrays, number, watch)
    watch["rows"] += series["rows"]
    watch["ticks"] += 1
    watch["observed"] += observed
    watch["expected"] += expected
    if watch["sum"] == 0 or is_quiet(arrays, rules, watch, 5.0 if unheard_of else 1.0):
        key = arrays.keys[series["key"]]
        # What was reached against a young series' rough estimates says little about later peaks.
        age = watch["onset"] - (key["born_tick"] if which == at.SURGE else series["born_tick"])
        trust = max(age, 0) / (max(age, 0) + _YOUTH / 4)
        mild = calm or watch["peak"] < rules.severe * rules.margin * watch["limit"]
        if mild and watch["peak"] > 1:
            _remember(watch, trust * watch["peak"], tick)
        rare = which == at.SURGE and watch["peak_expected"] < _RARE * watch["peak_ticks"]
        if watch["peak"] > 1 and (rare or which >= at.MEASURES) and (mild or (rare and key["births"] >= OPEN_ENDED)):
            _remember(arrays.pasts[series["key"], which], trust * (watch["peak"] if mild else watch["limit"]), tick)
        watch["sum"] = 0.0
        if not calm:
            watch["state"], arrays.tally[0]["news"] = at.ENDED, at.WAITING
    elif not calm and lasted(arrays, rules, watch) and (number != at.STREAM or series["rows"] > 0):
        watch["state"], arrays.tally[0]["news"] = at.LASTED, at.WAITING


@inline
def _weigh(arrays: Arrays, rules: Rules, number: int, which: int, step: float, observed: float, usual: float) -> None:
    watch = arrays.watches[number, which]
    if step > 0 or watch["sum"] > 0 or watch["state"] != at.CALM:
        _add(arrays, rules, number, which, step, observed, usual)


@inline
def _doubt(rules: Rules, up: np.void, down: np.void) -> float:
    """How much of a tick to learn: little while a signal is building up, or it would explain itself away."""
    return 0.125 if up["sum"] + down["sum"] > rules.evidence / 4 else 1.0


@inline
def _in_step(arrays: Arrays, series: np.void) -> float:
    """The rows that a series would have in this tick if it had kept its share beside the rest of the stream."""
    share = min(series["share"], 0.9)
    return float(share / (1 - share) * (arrays.series[at.STREAM]["rows"] - series["rows"]))


@helper
def _surge(arrays: Arrays, rules: Rules, number: int) -> float:
    series = arrays.series[number]
    usual = max(series["level"], series["high"], _in_step(arrays, series), 0.5 / (1 + _age(arrays, series)))
    more = max(2 * usual, _RARE)
    step = series["rows"] * math.log(1 + more / usual) - more if series["rows"] > 0 else -more
    return float(step / series["dispersion"] if rules.dispersion else step)


@helper
def check_surge(arrays: Arrays, rules: Rules, number: int) -> None:
    """Raise a surge before its tick is over, if the rows so far would be enough at its end."""
    series, watch, ticks = arrays.series[number], arrays.watches[number, at.SURGE], arrays.ticks[0]
    series["trigger"] = 1.1 * series["rows"]
    if watch["state"] == at.CALM and 2 * ticks["late"] <= ticks["rows"]:
        total = watch["sum"] + _surge(arrays, rules, number)
        limit = _limit(arrays, rules, number, at.SURGE) if total * rules.sensitivity > rules.evidence else np.inf
        if total > limit:
            if watch["sum"] == 0:
                begin(arrays, number, at.SURGE)
            _note_peak(arrays, number, at.SURGE, limit, series["rows"], series["level"])
            watch["limit"] = limit
            raise_signal(arrays, number, watch)


@helper
def judge_rate(arrays: Arrays, rules: Rules, number: int) -> None:
    """Weigh a series' rows in the tick against the most and the fewest that are usual, then learn them."""
    series, ticks, rows = arrays.series[number], arrays.ticks[0], arrays.series[number]["rows"]
    if rows > 0 or arrays.watches[number, at.SURGE]["sum"] > 0:
        _weigh(arrays, rules, number, at.SURGE, _surge(arrays, rules, number), rows, series["level"])
    if series["key"] != at.FLAGGED:
        usual = min(2 * series["level"], series["low"]) if series["low"] < np.inf else series["level"]
        if series["share"] < 0.9:
            usual = min(usual, _in_step(arrays, series))
        step, spread = 0.8 * usual - rows * math.log(5), series["dispersion"] if rules.dispersion else 1.0
        if step > 0 or arrays.watches[number, at.DROP]["sum"] > 0:
            step *= math.log(spread) / (spread - 1) if spread > 1 else 1 / spread  # As for a negative binomial.
        if arrays.tally[0]["timed"]:  # A pause of a few seconds is no outage, however busy the stream.
            step = min(step, rules.evidence * ticks["length"] / (10 * SECOND))
        _weigh(arrays, rules, number, at.DROP, step, rows, series["level"])
    series["hour_rows"] += rows
    series["hour_ticks"] += 1
    if arrays.watches[number, at.SURGE]["state"] == at.CALM and arrays.watches[number, at.DROP]["state"] == at.CALM:
        rate = 1 / min(_age(arrays, series) + 1, MEMORY)
        if _age(arrays, series) > _YOUTH:
            rate *= _doubt(rules, arrays.watches[number, at.SURGE], arrays.watches[number, at.DROP])
        series["level"] += rate * (rows - series["level"])
        series["share"] = series["level"] / max(arrays.series[at.STREAM]["level"], series["level"], 1e-9)
        both = rows + series["previous"]
        if both > 0 and series["level"] > _RARE and ticks["number"] > 1:
            series["bursts"] = min(series["bursts"] + 1, MEMORY / 4)
            seen = min((rows - series["previous"]) ** 2 / both, 10 * series["dispersion"])
            series["dispersion"] = max(series["dispersion"] + (seen - series["dispersion"]) / series["bursts"], 0.1)
    series["previous"] = rows


@helper
def judge_measures(arrays: Arrays, rules: Rules, number: int, means: bool) -> None:
    """Weigh each measure's mean and nulls in the tick, then learn them."""
    series, count = arrays.series[number], arrays.series[number]["count"]
    for measure in range(arrays.moments.shape[1]):
        moment, first = arrays.moments[number, measure], at.MEASURES + 4 * measure
        present, nulls = moment["count"], count - moment["count"]
        for side in range(2):
            pull = (1 - 2 * side) * moment["pull"] / max(present, 1)
            step = min(present, _ALIKE) * rules.shift * (pull - rules.shift / 2) if means else 0.0
            _weigh(arrays, rules, number, first + at.RISE + side, step, moment["gaps"], present)
            odd, share = (present, 1 - moment["nulls"]) if side else (nulls, moment["nulls"])
            step = -1.0
            if share < 0.5 and (odd > 0 or arrays.watches[number, first + at.EMPTIES + side]["sum"] > 0):
                step = odd * math.log(_ODDS) - count * math.log(1 + max(share, 0.01) * (_ODDS - 1))
                step *= min(1.0, 4 * _ALIKE / max(count, 1)) * (series["seen"] > count + FEWEST)
            _weigh(arrays, rules, number, first + at.EMPTIES + side, step, nulls, count)
        watches = arrays.watches[number, first:]
        if count and watches[at.EMPTIES]["state"] == at.CALM and watches[at.FILLS]["state"] == at.CALM:
            moment["nulls"] += (nulls / count - moment["nulls"]) * max(count / series["seen"], 1 / MEMORY)
        if present and watches[at.RISE]["state"] == at.CALM and watches[at.FALL]["state"] == at.CALM:
            weight = present * _doubt(rules, watches[at.RISE], watches[at.FALL])
            moment["known"] = min(moment["known"] + weight, MEMORY * max(series["level"], present, 1.0))
            rate = weight / moment["known"]
            moved = rate * moment["gaps"] / present
            moment["mean"] += moved
            moment["variance"] += rate * (moment["squares"] / present - moment["variance"]) - moved * moved
            if moment["known"] >= FEWEST:
                moment["gain"] = 1 / math.sqrt(max(moment["variance"], (1e-13 * moment["mean"]) ** 2, 1e-250))
        moment["count"] = moment["gaps"] = moment["squares"] = moment["pull"] = 0.0


@helper
def turn_hour(arrays: Arrays, number: int, old: int, new: int) -> None:
    """Learn the rate of the hour that has ended, and look up the range of rates for the one that begins.

    With shorter ticks that range covers the hours on either side as well, since few schedules keep to whole hours.
    """
    series, cycle, length = arrays.series[number], arrays.cycles[number], arrays.ticks[0]["length"]
    if old and series["hour_ticks"] * length >= HOUR / 2:
        rate = 1 + series["hour_rows"] / series["hour_ticks"]
        daily, weekly = old % at.DAY_HOURS, at.DAY_HOURS + old % at.WEEK_HOURS
        usual = cycle[daily] if cycle[daily] else (1 + series["level"] if series["signals"] else rate)
        rate = min(rate, 3 * usual) if series["signals"] else rate
        cycle[weekly] = 0.25 * (cycle[weekly] if cycle[weekly] else usual) + 0.75 * rate
        cycle[daily] = 0.75 * usual + 0.25 * rate
    series["hour_rows"] = series["hour_ticks"] = series["high"] = 0.0
    series["low"] = np.inf
    for hour in range(new - (length < HOUR), new + 1 + (length < HOUR)):
        for rate in (cycle[hour % at.DAY_HOURS], cycle[at.DAY_HOURS + hour % at.WEEK_HOURS]):
            if rate:
                series["low"], series["high"] = min(series["low"], rate - 1), max(series["high"], rate - 1)
