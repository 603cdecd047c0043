"""The kernel that takes each row to its series, and closes ticks as event time passes."""

import math

import numpy as np

from birchstream._kernels.jit import as_index, helper, inline, kernel
from birchstream.anomaly import arrays as at
from birchstream.anomaly import courses as course
from birchstream.anomaly import means, places, rates, watches
from birchstream.anomaly.arrays import NOBODY, Arrays
from birchstream.anomaly.courses import Courses
from birchstream.anomaly.ticks import count_row, is_over
from birchstream.anomaly.watches import Scene
from birchstream.units.times import HOUR

_USUAL_REACH = 4.0
"""A row adds to its score when it is more than this many deviations from the mean of one of its values."""
_SELDOM = 0.002
"""So it does when it has a value with less than this share, in a key whose values are few."""


@kernel
def follow(
    arrays: Arrays, courses: Courses | None, rules: np.ndarray, rows: tuple, start: int, until: int, out: tuple
) -> int:
    """Follow the rows from `start` on, and stop early when signals have begun or ended. Returns the next row.

    `rows` has their measures as they are encoded and in the user's units, the keys, the flags, the weights and the
    times. `out` gets each row's series, its strangeness in them, and its group. With no rows, time passes up to
    `until`. A stream of events has no `courses`, and then their code is not even compiled.
    """
    values, raw, keys, flags, weights, times = rows
    found, context, group = out
    tally, ticks = arrays.tally[0], arrays.ticks[0]
    for row in range(start, max(len(times), 1)):
        time = times[row] if len(times) else until
        clock = time if tally["timed"] else tally["rows"]
        while is_over(ticks, clock, len(times) == 0):
            _close_tick(arrays, rules[0])
            if tally["news"]:
                tally["news"] = at.BEFORE_ROW
                return row
        if len(times) == 0:
            break
        if tally["timed"]:
            time = min(time, ticks["start"] + ticks["length"])
        count_row(ticks, clock)
        ours, weight, strangeness, member = found[row], weights[row] / tally["unit"], 0.0, NOBODY
        for key in range(len(ours)):
            value = keys[key - at.FIRST_KEY, row] if key >= at.FIRST_KEY else flags[row] * (key == at.FLAGGED)
            ours[key] = NOBODY if key == at.FLAGGED and not value else places.find(arrays, key, value, time, weight)
        for key in range(len(ours)):
            number = as_index(ours[key])
            if number == NOBODY:
                continue
            series = arrays.series[number]
            scene = Scene(rules[0], tally, ticks, arrays.series[at.STREAM], arrays.keys[key], series)
            _count(scene, arrays.companions[number], ours, time, weight)
            furthest = means.add_row(arrays.moments[number], values, row) / _USUAL_REACH
            if courses is not None and key == tally["reporter"] and _has_course(courses, series):
                strangeness = _judge_course(scene, arrays.watches[number, at.COURSE], courses, raw[row], time)
            elif tally["reporter"] == NOBODY and key >= at.FIRST_KEY:
                if series["share"] < _SELDOM and scene.key["births"] < at.OPEN_ENDED:
                    furthest = max(furthest, _SELDOM / max(series["share"], 1 / (1 + tally["rows"])))
                strangeness = max(strangeness, math.log(furthest)) if furthest > 1 else strangeness
            if series["rows"] >= series["trigger"]:
                rates.check_surge(scene, arrays.watches[number, at.SURGE], arrays.pasts[key, at.SURGE])
            if series["group"] != NOBODY and _joins(scene, arrays.watches[number, series["lead"]]):
                member = series["group"]
        context[row], group[row] = strangeness, member
        tally["rows"] += 1
        # What many reporters see at once is one incident, so their signals wait for the last of them.
        if tally["news"] and (tally["reporter"] == NOBODY or ticks["rows"] >= tally["sweep"]):
            tally["news"] = at.AFTER_ROW
            return row + 1
    return len(times)


@inline
def _count(scene: Scene, companions: np.ndarray, ours: np.ndarray, time: int, weight: float) -> None:
    series = scene.series
    if series["rows"] == 0:
        series["first_row"], series["first"] = scene.tally["rows"], time
    series["last_row"], series["last"] = scene.tally["rows"], max(series["last"], time) if series["seen"] else time
    series["rows"] += weight
    series["count"] += 1
    series["seen"] += 1
    if series["count"] & (series["count"] - 1) == 0:  # The 1st, 2nd, 4th, ... of a tick, so that no burst takes over.
        for key in range(len(ours)):
            companions[series["noted"] & (at.COMPANIONS - 1), key] = ours[key]
        series["noted"] += 1


@inline
def _has_course(courses: Courses, series: np.void) -> bool:
    if series["course"] == NOBODY and courses.used[0] < len(courses.facts):
        series["course"] = courses.used[0]
        courses.used[0] += 1
    return bool(series["course"] != NOBODY)


@inline
def _judge_course(scene: Scene, watch: np.void, courses: Courses, row: np.ndarray, time: int) -> float:
    """Judge a metric series' row, and raise or prolong its signal. Returns how strange the row is."""
    rules, series, which = scene.rules, scene.series, as_index(at.COURSE)
    facts, calm = courses.facts[series["course"]], watch["state"] == at.CALM
    novelty = course.novelty(courses, rules, series["course"], row, time)
    ratio = novelty * rules["sensitivity"] * (facts["rows"] > facts["settled"]) / (1 + facts["wary"] * calm)
    if ratio > 1 and calm:
        facts["wary"] += rules["wariness"]
        watches.begin(scene, watch, which)
        watches.raise_signal(scene, watch, watch, which, 1.0)
    if ratio > (1 if calm else 0.8):
        if ratio > watch["peak"]:
            watch["peak"] = ratio
            course.report(courses, series["course"], row, calm)
        watch["rows"] += series["rows"] / series["count"]
        watch["rise"], watch["rise_row"], watch["rise_time"] = scene.ticks["number"], series["last_row"], time
        watch["peak_rows"] = watch["rows"]
        if rules["unlearned"]:
            course.freeze(courses, series["course"], watch["peak"])
    return novelty * math.sqrt(0.25 + course.daily_gap(courses, series["course"]))


@inline
def _joins(scene: Scene, watch: np.void) -> bool:
    """Whether a row of a series belongs to its group: while the signal grows, or if such rows are seldom innocent."""
    series, idle = scene.series, scene.ticks["number"] - watch["rise"]
    rare = 10 * watch["peak_expected"] < watch["peak_observed"]
    if series["lead"] == at.SURGE and (idle == 0 or (rare and idle == 1)):  # It counts before its tick is over.
        watch["peak_rows"] = watch["peak_observed"] = watch["rows"] + series["rows"]
        watch["rise_row"], watch["rise_time"] = series["last_row"], series["last"]
    return bool((rare and series["lead"] == at.SURGE) or idle <= (series["lead"] != at.COURSE))


@helper
def _close_tick(arrays: Arrays, rules: np.void) -> None:
    """Judge the tick in every series, unless most of its rows were from another time, and begin the next."""
    tally, ticks = arrays.tally[0], arrays.ticks[0]
    judged = 2 * ticks["late"] <= ticks["rows"]
    ticks["empty"] = 0 if ticks["rows"] else ticks["empty"] + 1
    for place in range(tally["series"] if judged else 0):
        number = arrays.live[place]
        series, ours = arrays.series[number], arrays.watches[number]
        scene = Scene(rules, tally, ticks, arrays.series[at.STREAM], arrays.keys[series["key"]], series)
        rates.judge_rate(scene, ours, arrays.pasts[series["key"]])
        if series["key"] != at.FLAGGED and (series["count"] or series["signals"]):
            wanted = tally["reporter"] == NOBODY or (series["key"] == tally["reporter"] and series["course"] == NOBODY)
            means.judge_measures(scene, arrays.moments[number], ours, arrays.pasts[series["key"]], wanted)
        if series["signals"] and ours[at.COURSE]["state"] == at.GROUPED:
            watches.check_end(scene, ours[at.COURSE], rules["quiet"])
    tally["sweep"] = ticks["rows"]
    ticks["number"] += judged
    ticks["start"] += ticks["length"]
    ticks["rows"] = ticks["late"] = 0
    hour = (ticks["start"] + ticks["length"] // 2) // HOUR if tally["timed"] and rules["cycles"] else 0
    for place in range(tally["series"] - 1, -1, -1):
        number = arrays.live[place]
        series = arrays.series[number]
        if hour != tally["hour"]:
            rates.turn_hour(series, arrays.cycles[number], ticks["length"], tally["hour"], hour)
        if series["count"]:
            means.clear(arrays.moments[number], as_index(at.COUNT))
        series["count"], series["rows"], series["trigger"] = 0, 0.0, 2 * max(series["level"], series["high"]) + 2
        places.retire_if_spare(arrays, number)
    tally["hour"] = hour
