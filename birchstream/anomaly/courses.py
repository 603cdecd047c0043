"""The course of a metric series, which sends one row a tick, judged against micro-clusters of its own past states.

A state has four views of each measure: its value, its running mean, its recent difference from the same time on
earlier days, and the change in that difference. States that were far from all others are kept as exemplars, and the
one unused for longest makes room. A state's novelty is its distance from the nearest exemplar that is not too recent.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline
from birchstream._kernels.simd import LANES
from birchstream.anomaly.arrays import record, restore, saved
from birchstream.tree.panels import aligned
from birchstream.units.times import DAY

VALUE, TREND, DAILY, CHANGE, VIEWS = range(5)
STATE, MEAN, VARIANCE, GAIN, OTHER = range(5)
"""The planes of a course. Each of the first four has a row for each view."""
OFFSET, SLOT_SUM, ORIGIN, DISTANCE = range(4)
"""The rows of the plane `OTHER`."""
SEEN, USUAL, BLAME = range(3)
"""The rows of a course's report on the strangest state of its signal."""

_EXEMPLARS, _SLOTS, _PEAKS = 4 * LANES, 96, 256
_BLOCK = 32
"""Each peak is the highest novelty of this many rows."""
_FAST, _SLOW, _MEMORY = 4, 16, 16_384
_WARY = 700
"""The rows over which wariness fades."""
_DROWNING = 100
_MATURE = 10
"""An exemplar explains later states from this age on."""
_NEW = 0.04
"""The share of states that become exemplars."""
_NOISE = (1.0, (2 * _SLOW - 1) ** -0.5, (2 * _FAST - 1) ** -0.5, 1.0)
"""What is left of white noise in each view."""
_BYTES = 2**24

COURSE = record("rows slot slot_rows blocks frozen spike settled", "radius peak level wary")
"""Until row `frozen` a signal is not learned, but for its spread until `spike`.
Until row `settled` a new normal is."""


class Courses(NamedTuple):
    units: np.ndarray
    """A multiplier for each measure, which brings it within the range of float32."""
    used: np.ndarray
    scratch: np.ndarray
    facts: np.ndarray
    planes: np.ndarray
    exemplars: np.ndarray
    ages: np.ndarray
    """The row at which each exemplar was made, and the row at which it was last used; 0 if there is none."""
    profiles: np.ndarray
    """Each measure's usual value in each quarter of an hour of the day, and last the number of days seen."""
    peaks: np.ndarray
    """The latest peaks in ascending order, and each one's block."""
    reports: np.ndarray

    @classmethod
    def empty(cls, units: np.ndarray, wanted: int) -> "Courses":
        measures = len(units)
        most = min(wanted, _BYTES // (4 * (VIEWS * _EXEMPLARS + _SLOTS) * measures + 8 * _PEAKS)) if measures else 0
        return cls(
            units,
            np.zeros(1, np.int64),
            np.zeros(_EXEMPLARS, np.float32),
            np.zeros(most, COURSE),
            np.zeros((most, 5, VIEWS, measures)),
            aligned((most, VIEWS * measures, _EXEMPLARS), np.float32),
            np.zeros((most, 2, _EXEMPLARS), np.int64),
            np.zeros((most, _SLOTS, measures + 1), np.float32),
            np.zeros((most, 2, _PEAKS), np.float32),
            np.zeros((most, 3, measures)),
        )

    def keep(self, numbers: np.ndarray) -> None:
        """Keep only these courses, as numbers 0, 1, ..."""
        for array in self[3:]:
            array[: len(numbers)], array[len(numbers) : self.used[0]] = array[numbers], 0
        self.used[0] = len(numbers)

    def state(self) -> dict[str, Any]:
        arrays = {name: saved(getattr(self, name)[: self.used[0]]) for name in self._fields[3:]}
        return arrays | {"units": self.units.copy(), "wanted": len(self.facts)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Courses":
        courses = cls.empty(np.array(state["units"]), state["wanted"])
        courses.used[0] = len(state["planes"])
        for name in cls._fields[3:]:
            restore(getattr(courses, name), slice(courses.used[0]), state[name])
        return courses


@helper
def novelty(courses: Courses, rules: np.void, number: int, row: np.ndarray, time: int) -> float:
    """Take a series' next row, and return its novelty over the series' threshold.

    That is below 1 if noise explains it. The more series and measures there are, the more noise does.
    """
    facts, planes, ages = courses.facts[number], courses.planes[number], courses.ages[number]
    _advance(courses, rules, number, row, time)
    now, measures = facts["rows"], len(row)
    if now % _SLOW == 0:
        for view in range(VIEWS):
            weight = 1.2 if view == VALUE else rules["trend"] if view == TREND else 1.0
            for measure in range(measures):
                floor = 0.01 * planes[VARIANCE, VALUE, measure] + 1e-12
                planes[GAIN, view, measure] = weight / math.sqrt(planes[VARIANCE, view, measure] + floor)
    _search(courses, number)
    nearest = mature = -1
    stalest, squares = 0, courses.scratch
    for each in range(_EXEMPLARS):
        if ages[1, each] < ages[1, stalest]:
            stalest = each
        if ages[1, each] and (nearest < 0 or squares[each] < squares[nearest]):
            nearest = each
        if ages[1, each] and ages[0, each] + _MATURE < now and (mature < 0 or squares[each] < squares[mature]):
            mature = each
    distance = _distance(courses, number, mature) if mature >= 0 else 0.0
    _learn_peak(courses, number, distance)
    if now >= _SLOW and now > facts["frozen"]:
        if nearest < 0 or squares[nearest] > facts["radius"]:
            facts["radius"] = facts["radius"] * 1.04 if facts["radius"] else squares[nearest] / 4 * (nearest >= 0)
            ages[0, stalest] = ages[1, stalest] = now
            for view in range(VIEWS):
                for measure in range(measures):
                    courses.exemplars[number, view * measures + measure, stalest] = planes[STATE, view, measure]
        else:
            facts["radius"] *= 1 - 0.04 * _NEW
            ages[1, nearest] = now
    ratio = distance / (rules["novelty"] * facts["level"]) if facts["level"] else 0.0
    if ratio * rules["sensitivity"] > 1 and _within_noise(courses, rules, number, mature):
        return 1 / rules["sensitivity"]
    return float(ratio)


@inline
def daily_gap(courses: Courses, number: int) -> float:
    """How far the series has lately been from the same time on earlier days. Unlike novelty, that lasts."""
    planes, total = courses.planes[number], 0.0
    for measure in range(planes.shape[2]):
        total += ((planes[STATE, DAILY, measure] - planes[MEAN, DAILY, measure]) * planes[GAIN, DAILY, measure]) ** 2
    return math.sqrt(total / planes.shape[2])


@inline
def freeze(courses: Courses, number: int, ratio: float) -> None:
    """Keep the latest states from becoming exemplars.

    The first few still widen the spreads, so that a measure that is given to spikes counts for less, unless they are so
    far off that this would drown the rest of their own signal.
    """
    facts, ages = courses.facts[number], courses.ages[number]
    if facts["frozen"] < facts["rows"] and ratio < _DROWNING:
        facts["spike"] = facts["rows"] + _MATURE
    facts["frozen"] = facts["rows"] + 1
    for each in range(_EXEMPLARS):
        if ages[0, each] + _MATURE >= facts["rows"]:
            ages[1, each] = 0


@inline
def report(courses: Courses, number: int, row: np.ndarray, first: bool) -> None:
    """Note the latest row as the strangest of its signal. What is usual is taken from before the `first` of them."""
    planes, into = courses.planes[number], courses.reports[number]
    for measure in range(into.shape[1]):
        value, unit, origin = planes[STATE, VALUE, measure], courses.units[measure], planes[OTHER, ORIGIN, measure]
        into[SEEN, measure], into[BLAME, measure] = row[measure], planes[OTHER, DISTANCE, measure]
        if first:
            into[USUAL, measure] = origin + (_SLOW * planes[STATE, TREND, measure] - value) / (_SLOW - 1) / unit


@inline
def _advance(courses: Courses, rules: np.void, number: int, row: np.ndarray, time: int) -> None:
    """Move the state on by a row, and learn the spread of each view. A null repeats the last value."""
    facts, planes, profiles = courses.facts[number], courses.planes[number], courses.profiles[number]
    slot, measures = time % DAY * _SLOTS // DAY, len(row)
    if slot != facts["slot"] and facts["slot_rows"]:
        profile = profiles[facts["slot"]]
        profile[measures] += rules["cycles"]
        for measure in range(measures if rules["cycles"] else 0):
            gap = planes[OTHER, SLOT_SUM, measure] / facts["slot_rows"] - profile[measure]
            most = 2 * math.sqrt(planes[VARIANCE, DAILY, measure]) if profile[measures] > 2 else np.inf
            profile[measure] += min(max(gap, -most), most) / min(profile[measures], 4)
            planes[OTHER, SLOT_SUM, measure] = 0.0
        facts["slot_rows"] = 0
    facts["slot"] = slot
    facts["wary"] *= 1 - 1 / _WARY
    facts["slot_rows"] += 1
    facts["rows"] += 1
    state, other, profile = planes[STATE], planes[OTHER], profiles[slot]
    for measure in range(measures):
        if facts["rows"] == 1:
            other[ORIGIN, measure] = np.nan
        if not math.isnan(row[measure]):
            if math.isnan(other[ORIGIN, measure]):
                other[ORIGIN, measure] = row[measure]
            state[VALUE, measure] = min(
                max((row[measure] - other[ORIGIN, measure]) * courses.units[measure], -1e9), 1e9
            )
        value = state[VALUE, measure]
        other[SLOT_SUM, measure] += value
        daily = value - (profile[measure] if profile[measures] else planes[MEAN, VALUE, measure])
        other[OFFSET, measure] += (daily - other[OFFSET, measure]) / _SLOW
        state[TREND, measure] += (value - state[TREND, measure]) / _SLOW
        state[DAILY, measure] += (daily - state[DAILY, measure]) / _FAST
        state[CHANGE, measure] = daily - other[OFFSET, measure]
    if facts["frozen"] < facts["rows"] or facts["rows"] <= facts["spike"]:
        rate, size = 1 / min(facts["rows"], _MEMORY), VIEWS * measures
        for cell in range(0, size, simd.WIDE_LANES):
            mean = simd.load_first(planes, MEAN * size + cell, size - cell)
            variance = simd.load_first(planes, VARIANCE * size + cell, size - cell)
            gap = simd.load_first(planes, cell, size - cell) - mean
            simd.store_first(planes, MEAN * size + cell, mean + gap * rate, size - cell)
            simd.store_first(planes, VARIANCE * size + cell, (variance + gap * gap * rate) * (1 - rate), size - cell)


@inline
def _search(courses: Courses, number: int) -> None:
    """The squared distance from the state to every exemplar, into `scratch`."""
    planes, exemplars = courses.planes[number], courses.exemplars[number]
    first = second = third = fourth = simd.splat(np.float32(0))
    for cell in range(len(exemplars)):
        gain = simd.get(planes, GAIN * len(exemplars) + cell)
        factor, value = simd.splat(np.float32(-gain)), simd.splat(np.float32(gain * simd.get(planes, cell)))
        start = cell * _EXEMPLARS
        first = _add_square(simd.load(exemplars, start), factor, value, first)
        second = _add_square(simd.load(exemplars, start + LANES), factor, value, second)
        third = _add_square(simd.load(exemplars, start + 2 * LANES), factor, value, third)
        fourth = _add_square(simd.load(exemplars, start + 3 * LANES), factor, value, fourth)
    for block, sums in enumerate((first, second, third, fourth)):
        simd.store(courses.scratch, block * LANES, sums)


@inline
def _add_square(exemplars: simd.Vector, factor: simd.Vector, value: simd.Vector, sums: simd.Vector) -> simd.Vector:
    gap = simd.fma(exemplars, factor, value)
    return simd.fma(gap, gap, sums)


@inline
def _gap(courses: Courses, number: int, exemplar: int, view: int, measure: int) -> float:
    planes = courses.planes[number]
    return float(planes[STATE, view, measure] - courses.exemplars[number, view * planes.shape[2] + measure, exemplar])


@inline
def _distance(courses: Courses, number: int, exemplar: int) -> float:
    """The mean over the measures of their distances, so that many that move count for more than one that jumps."""
    planes, total = courses.planes[number], 0.0
    for measure in range(planes.shape[2]):
        square = 0.0
        for view in range(VIEWS):
            square += (_gap(courses, number, exemplar, view, measure) * planes[GAIN, view, measure]) ** 2
        planes[OTHER, DISTANCE, measure] = math.sqrt(square)
        total += math.sqrt(square)
    return total / planes.shape[2]


@inline
def _within_noise(courses: Courses, rules: np.void, number: int, exemplar: int) -> bool:
    """Whether noise explains the state's gap from an exemplar. A measure that is all noise must also be extreme."""
    planes = courses.planes[number]
    variance = planes[VARIANCE]
    deviations = rules["noise"] * (1 + math.log(courses.used[0] * variance.shape[1]) / 6) / rules["sensitivity"]
    for measure in range(variance.shape[1]):
        noise = math.sqrt(min(variance[VALUE, measure], variance[CHANGE, measure])) + 1e-6
        white = variance[TREND, measure] < 2 * _NOISE[TREND] ** 2 * variance[VALUE, measure]
        for view in range(VIEWS):
            off = abs(planes[STATE, view, measure] - planes[MEAN, view, measure])
            if white and off < 2 * deviations * math.sqrt(variance[view, measure]):
                continue
            if abs(_gap(courses, number, exemplar, view, measure)) > deviations * noise * _NOISE[view]:
                return False
    return True


@inline
def _learn_peak(courses: Courses, number: int, distance: float) -> None:
    """At the end of a block, sort its peak in among the others. The level is what four in five of them stay under."""
    facts, peaks = courses.facts[number], courses.peaks[number]
    facts["peak"] = max(facts["peak"], distance)
    if facts["rows"] % _BLOCK or facts["rows"] < 2 * _BLOCK:
        return
    count = min(facts["blocks"] + 1, _PEAKS)
    place = count - 1
    for each in range(count if facts["blocks"] >= _PEAKS else 0):
        if peaks[1, each] == facts["blocks"] % _PEAKS:
            place = each
    while True:
        down = place > 0 and peaks[0, place - 1] > facts["peak"]
        if not down and not (place + 1 < count and peaks[0, place + 1] < facts["peak"]):
            break
        other = place - 1 if down else place + 1
        peaks[0, place], peaks[1, place], place = peaks[0, other], peaks[1, other], other
    peaks[0, place], peaks[1, place] = facts["peak"], facts["blocks"] % _PEAKS
    facts["peak"] = 0.0
    facts["blocks"] += 1
    facts["level"] = peaks[0, count * 4 // 5] * (1 + 1 / count) + 0.15
