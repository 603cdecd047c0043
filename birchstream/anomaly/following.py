"""The kernel that takes each row to its series, and closes ticks as event time passes."""

import math

import numpy as np

from birchstream._kernels.jit import as_index, helper, inline, kernel
from birchstream.anomaly import arrays as at
from birchstream.anomaly import courses as course
from birchstream.anomaly import watches
from birchstream.anomaly.arrays import NOBODY, WAYS, Arrays
from birchstream.anomaly.courses import Courses
from birchstream.anomaly.rules import Rules
from birchstream.anomaly.ticks import count_row, is_over
from birchstream.units.times import HOUR

_PROMOTED = 8
"""The rows, close together, that earn a series for a value of a key that has no end of values."""
_SPARE = 16
"""Such a value loses its series when it has less than a row in this many ticks."""
_FURTHEST = 4.0
"""One row pulls a mean by at most this many deviations."""
_FADING = 0.9
"""How much of a metric's novelty is left in the score of its next row."""


@kernel
def follow(
    arrays: Arrays, courses: Courses | None, rules: Rules, rows: tuple, start: int, until: int, out: tuple
) -> int:
    """Follow the rows from `start` on, and stop early when signals have begun or ended. Returns the next row.

    `rows` has their encoded values, the slots of the measures, the measures in the user's units, the keys, the flags,
    the weights and the times. `out` gets each row's series, its strangeness in them, and its group. With no rows,
    time passes up to `until`. A stream of events has no `courses`, and then their code is not even compiled.
    """
    values, slots, raw, keys, flags, weights, times = rows
    found, context, group = out
    tally, ticks = arrays.tally[0], arrays.ticks[0]
    for row in range(start, max(len(times), 1)):
        time = times[row] if len(times) else until
        clock = time if tally["timed"] else tally["rows"]
        while is_over(ticks, clock, len(times) == 0):
            _close_tick(arrays, rules)
            if tally["news"]:
                tally["news"] = at.BEFORE_ROW
                return row
        if len(times) == 0:
            break
        if tally["timed"]:
            time = min(time, ticks["start"] + ticks["length"])
        count_row(ticks, clock)
        ours, strangeness, member = found[row], 0.0, NOBODY
        for key in range(len(ours)):
            value = keys[key - at.FIRST_KEY, row] if key >= at.FIRST_KEY else flags[row] * (key == at.FLAGGED)
            ours[key] = NOBODY if key == at.FLAGGED and not value else _find(arrays, key, value, time, weights[row])
        for key in range(len(ours)):
            number = as_index(ours[key])
            if number == NOBODY:
                continue
            series = arrays.series[number]
            _count(arrays, number, ours, time, weights[row])
            furthest = _add_measures(arrays.moments[number], values[row], slots) if key != at.FLAGGED else 0.0
            if courses is not None and key == tally["reporter"] and _has_course(courses, series):
                strangeness = _judge_course(arrays, courses, rules, number, raw[row], time)
            elif tally["reporter"] == NOBODY and key != at.STREAM and furthest > _FURTHEST:
                strangeness = max(strangeness, math.log(furthest / _FURTHEST))
            if series["rows"] >= series["trigger"]:
                watches.check_surge(arrays, rules, number)
            if series["group"] != NOBODY and _is_member(arrays, number):
                member = series["group"]
        context[row], group[row] = strangeness, member
        tally["rows"] += 1
        # What many reporters see at once is one incident, so their signals wait for the last of them.
        if tally["news"] and (tally["reporter"] == NOBODY or ticks["rows"] >= tally["sweep"]):
            tally["news"] = at.AFTER_ROW
            return row + 1
    return len(times)


@inline
def _find(arrays: Arrays, key: int, value: int, time: int, weight: float) -> int:
    """The series of a key's value, or `NOBODY`."""
    mixed = np.uint64(value + arrays.keys[key]["salt"]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    first = 0 if key == at.STREAM else WAYS + WAYS * as_index(mixed * np.uint64(len(arrays.series) // WAYS - 1) >> 32)
    for number in range(first, first + WAYS):
        if arrays.series[number]["hash"] == value and arrays.series[number]["key"] == key:
            return number
    return _admit(arrays, key, value, first, as_index(mixed) & (len(arrays.candidates) - 1), time, weight)


@helper
def _admit(arrays: Arrays, key: int, value: int, first: int, place: int, time: int, weight: float) -> int:
    """Give a value a series in one of the places from `first` on, if it has earned one and is busier than some."""
    tally, tick, candidate = arrays.tally[0], arrays.ticks[0]["number"], arrays.candidates[place]
    earned = arrays.keys[key]["births"] >= watches.OPEN_ENDED
    if earned:
        stale = tick - candidate["tick"] > _PROMOTED or candidate["rows"] <= 0
        if candidate["hash"] != value + key and not stale:
            candidate["rows"] -= weight / tally["unit"]
            return NOBODY
        if stale:
            candidate["hash"], candidate["rows"] = value + key, 0.0
            candidate["first_row"], candidate["first"] = tally["rows"], time
        candidate["tick"] = tick
        if candidate["rows"] + weight / tally["unit"] < _PROMOTED:
            candidate["rows"] += weight / tally["unit"]
            return NOBODY
    number, least = NOBODY, 0.5
    for each in range(first, first + WAYS):
        other = arrays.series[each]
        busy = -1.0 if other["key"] == NOBODY else other["level"] + other["rows"] + other["signals"]
        if busy < least and (busy < 0 or arrays.keys[other["key"]]["births"] >= watches.OPEN_ENDED):
            number, least = each, busy
    carried, candidate["rows"] = (candidate["rows"], 0.0) if earned else (0.0, candidate["rows"])
    if number != NOBODY:
        series = arrays.series[number]
        if series["key"] == NOBODY:
            series["place"], arrays.live[tally["series"]] = tally["series"], number
            tally["series"] += 1
        _clear(arrays, number)
        arrays.keys[key]["births"] += 1
        tally["births"] += 1
        series["key"], series["hash"], series["born_tick"], series["born_row"] = key, value, tick, tally["rows"]
        series["rows"], series["first_row"], series["first"] = carried, candidate["first_row"], candidate["first"]
    return number


@inline
def _clear(arrays: Arrays, number: int) -> None:
    """The stream has the first places to itself, so the last of those is always blank."""
    series = arrays.series[number]
    place = series["place"]
    arrays.series[number] = arrays.series[WAYS - 1]
    series["place"], series["group"], series["course"] = place, NOBODY, NOBODY
    series["dispersion"], series["bursts"], series["low"], series["trigger"] = 1.0, 2.0, np.inf, 2.0
    for each in range(arrays.moments.shape[1]):
        arrays.moments[number, each] = arrays.moments[WAYS - 1, 0]
    for each in range(arrays.watches.shape[1]):
        arrays.watches[number, each] = arrays.watches[WAYS - 1, 0]
    for each in range(arrays.cycles.shape[1]):
        arrays.cycles[number, each] = 0.0


@inline
def _count(arrays: Arrays, number: int, ours: np.ndarray, time: int, weight: float) -> None:
    series, tally = arrays.series[number], arrays.tally[0]
    if series["rows"] == 0:
        series["first_row"], series["first"] = tally["rows"], time
    series["last"] = max(series["last"], time) if series["seen"] else time
    series["rows"] += weight / tally["unit"]
    series["last_row"] = tally["rows"]
    series["count"] += 1
    series["seen"] += 1
    if series["count"] & (series["count"] - 1) == 0:  # The 1st, 2nd, 4th, ... of a tick, so that no burst takes over.
        for key in range(len(ours)):
            arrays.companions[number, series["noted"] % at.COMPANIONS, key] = ours[key]
        series["noted"] += 1


@inline
def _add_measures(moments: np.ndarray, values: np.ndarray, slots: np.ndarray) -> float:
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
            moment["pull"] += min(max(pull, -_FURTHEST), _FURTHEST)
            furthest = max(furthest, abs(pull))
    return furthest


@inline
def _has_course(courses: Courses, series: np.void) -> bool:
    if series["course"] == NOBODY and courses.used[0] < len(courses.facts):
        series["course"] = courses.used[0]
        courses.used[0] += 1
    return bool(series["course"] != NOBODY)


@helper
def _judge_course(arrays: Arrays, courses: Courses, rules: Rules, number: int, row: np.ndarray, time: int) -> float:
    """Judge a metric series' row, and raise or prolong its signal. Returns its novelty, or what is left of the last."""
    series, watch = arrays.series[number], arrays.watches[number, at.COURSE]
    facts, calm = courses.facts[series["course"]], watch["state"] == at.CALM
    ratio = course.novelty(courses, rules, series["course"], row, time)
    facts["held"] = max(ratio, _FADING * facts["held"])
    ratio *= rules.sensitivity * (facts["rows"] > facts["settled"])
    if calm:
        ratio /= 1 + facts["wary"]
    if ratio > 1 and calm:
        facts["wary"] += rules.wariness
        watches.begin(arrays, number, at.COURSE)
        watches.raise_signal(arrays, number, watch)
        watch["limit"] = 1.0
    if ratio > (1 if calm else 0.8):
        if ratio > watch["peak"]:
            watch["peak"] = ratio
            course.report(courses, series["course"], calm)
        watch["rows"] += series["rows"] / series["count"]
        watch["rise"], watch["rise_time"], watch["peak_rows"] = arrays.ticks[0]["number"], time, watch["rows"]
        watch["rise_row"] = series["last_row"]
        if watch["peak"] > rules.severe:
            course.freeze(courses, series["course"])
    return float(facts["held"])


@inline
def _is_member(arrays: Arrays, number: int) -> bool:
    """Whether a row of a series belongs to its group: while the signal grows, or if such rows are seldom innocent."""
    lead = arrays.series[number]["lead"]
    watch, tick = arrays.watches[number, lead], arrays.ticks[0]["number"]
    rare = lead == at.SURGE and 10 * watch["peak_expected"] < watch["peak_observed"]
    return bool(rare or tick - watch["rise"] <= (lead != at.COURSE))


@helper
def _close_tick(arrays: Arrays, rules: Rules) -> None:
    """Judge the tick in every series, unless most of its rows were from another time, and begin the next."""
    tally, ticks = arrays.tally[0], arrays.ticks[0]
    judged = 2 * ticks["late"] <= ticks["rows"]
    ticks["empty"] = 0 if ticks["rows"] else ticks["empty"] + 1
    for place in range(tally["series"] if judged else 0):
        number = arrays.live[place]
        series = arrays.series[number]
        watches.judge_rate(arrays, rules, number)
        if series["key"] != at.FLAGGED and (series["count"] or series["signals"]):
            means = tally["reporter"] == NOBODY or (series["key"] == tally["reporter"] and series["course"] == NOBODY)
            watches.judge_measures(arrays, rules, number, means)
        watch = arrays.watches[number, at.COURSE]
        if series["signals"] and watch["state"] == at.GROUPED:
            if watches.is_quiet(arrays, rules, watch, 1.0):
                watch["state"], tally["news"] = at.ENDED, at.WAITING
            elif watches.lasted(arrays, rules, watch):
                watch["state"], tally["news"] = at.LASTED, at.WAITING
    tally["sweep"] = ticks["rows"]
    ticks["number"] += judged
    ticks["start"] += ticks["length"]
    ticks["rows"] = ticks["late"] = 0
    hour = (ticks["start"] + ticks["length"] // 2) // HOUR if tally["timed"] and rules.cycles else 0
    for place in range(tally["series"] - 1, -1, -1):
        number = arrays.live[place]
        series = arrays.series[number]
        if hour != tally["hour"]:
            watches.turn_hour(arrays, number, tally["hour"], hour)
        for measure in range(0 if judged else arrays.moments.shape[1]):
            moment = arrays.moments[number, measure]
            moment["count"] = moment["gaps"] = moment["squares"] = moment["pull"] = 0.0
        series["count"], series["rows"], series["trigger"] = 0, 0.0, 2 * max(series["level"], series["high"]) + 2
        spare = arrays.keys[series["key"]]["births"] >= watches.OPEN_ENDED and not series["signals"]
        if spare and series["level"] * _SPARE < 1 and series["previous"] == 0 and arrays.watches[number, 0]["sum"] == 0:
            _retire(arrays, number)
    tally["hour"] = hour


@inline
def _retire(arrays: Arrays, number: int) -> None:
    series, tally = arrays.series[number], arrays.tally[0]
    tally["series"] -= 1
    moved = arrays.live[series["place"]] = arrays.live[tally["series"]]
    arrays.series[moved]["place"], series["key"] = series["place"], NOBODY
