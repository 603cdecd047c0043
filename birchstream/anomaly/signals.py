"""A signal: one watch of one series that has passed its threshold, in the user's columns and units."""

import dataclasses
import math
from typing import Any

import numpy as np

from birchstream.anomaly import arrays as at
from birchstream.anomaly import courses
from birchstream.anomaly.recent import Piece
from birchstream.anomaly.table import MOST_REASONS
from birchstream.anomaly.tracker import Tracker
from birchstream.anomaly.watches import RARE
from birchstream.encoding.columns import Column
from birchstream.units.times import SECOND

Reason = dict[str, Any]
TOGETHER = 3
"""Onsets within this many ticks are taken for the same moment."""
_STRONGEST = 1000.0
_BROAD = 0.8
"""A value that has more than this share of the stream says little about whose rows they are."""


@dataclasses.dataclass(eq=False)
class Signal:
    series: int
    watch: int
    column: str | None
    """None for the stream, whose `hash` is 0, and for flagged rows, whose `hash` is their flag."""
    hash: int
    name: str | None
    broad: bool
    within: list[dict[str, Any]]
    """The values that its rows have: `column`, `hash`, `name`, their `rows`, `share` and `usual` share."""
    reasons: list[Reason] = dataclasses.field(default_factory=list)
    sampled: int = 0
    """How many rows `within` rests on."""
    middle: list[float | None] = dataclasses.field(default_factory=list)
    place: list[float] = dataclasses.field(default_factory=list)
    """For flagged rows, the median of each measure: as it is encoded, and in the stream's deviations."""
    kind: str = "shift"
    rare: bool = False
    """Whether it is a surge of rows that hardly ever come."""
    onset: int = 0
    rise: int = 0
    first: int = 0
    last: int = 0
    first_row: int = 0
    last_row: int = 0
    count: float = 0.0
    evidence: float = 0.0
    """A log likelihood ratio. Among signals of one incident, it is highest for the series that fits its rows best."""
    severity: float = 1.0
    live: bool = True
    stand: list[float] = dataclasses.field(default_factory=list)
    """The watch's peak and rows when all this was worked out."""

    @property
    def flagged(self) -> bool:
        return self.column is None and self.hash != 0

    @property
    def symptoms(self) -> set[tuple]:
        if self.watch <= at.DROP and not self.flagged:
            return {(self.watch,)}
        return {(r["column"], r["of"], r["of"] == "distance" or r["value"] > r["usual"]) for r in self.reasons}

    def is_like(self, other: "Signal") -> bool:
        """Whether two signals show the same symptom or, for flagged rows, lie in the same place."""
        near = 0 < len(self.place) == len(other.place) and np.abs(np.subtract(self.place, other.place)).max() < 1
        return bool(near or self.symptoms & other.symptoms)

    def share_in(self, other: "Signal") -> float:
        """The share of its rows that are in the other's series."""
        if self.series == other.series:
            return 1.0
        return sum(
            item["share"] for item in self.within if (item["column"], item["hash"]) == (other.column, other.hash)
        )

    def telling(self) -> list[dict[str, Any]]:
        """The values that most of its rows have and far fewer other rows do, beyond what chance would give."""
        common = [item for item in self.within if item["name"] is not None and item["share"] >= 0.6]
        return [i for i in common if (lift := i["usual"] / i["share"]) < 0.75 and lift ** i["rows"] < 0.01]


def new_signal(
    tracker: Tracker, columns: list[Column], number: int, which: int, rows: list[tuple[Piece, np.ndarray]]
) -> Signal:
    """The signal of a watch that has just been raised. `rows` are its series' recent rows since the onset."""
    series = tracker.arrays.series[number]
    onset = int(tracker.arrays.watches[number, which]["onset"])
    broad = series["key"] == at.STREAM or (series["key"] != at.FLAGGED and _share(tracker, number, onset) > _BROAD)
    about = tracker.keys[series["key"]], int(series["hash"]), tracker.names[number], bool(broad)
    signal = Signal(number, which, *about, _within(tracker, number, onset, [] if which == at.DROP else rows))
    signal.sampled = sum(len(some) for _, some in rows)
    if signal.flagged and rows:
        blamed = next(column for column in columns if column.size and column.start == (signal.hash - 1) // 2)
        if blamed in tracker.measures:
            values = np.sort(np.concatenate([piece.values[some] for piece, some in rows])[:, tracker.slots], axis=0)
            middle = np.take_along_axis(values, np.count_nonzero(~np.isnan(values), axis=0)[None] // 2, axis=0)[0]
            signal.middle = [None if math.isnan(value) else value for value in middle.tolist()]
        else:
            signal.reasons = [_reason(blamed.name, "distance", None, None, 6.0)]
    return refreshed(tracker, signal)


def refreshed(tracker: Tracker, signal: Signal) -> Signal:
    """A signal as its watch now stands."""
    if not signal.live:
        return signal
    series, watch = tracker.arrays.series[signal.series], tracker.arrays.watches[signal.series, signal.watch]
    if (stand := [float(watch["peak"]), float(watch["peak_rows"])]) == signal.stand:
        return signal
    signal = dataclasses.replace(signal, onset=int(watch["onset"]), rise=int(watch["rise"]), stand=stand)
    signal.first, signal.last = sorted((int(watch["onset_time"]), int(watch["rise_time"])))
    signal.first_row, signal.last_row = int(watch["onset_row"]), int(watch["rise_row"])
    signal.count = float(watch["peak_rows"] * tracker.tally["unit"])
    describe = _rate if signal.watch < at.COURSE else _course if signal.watch == at.COURSE else _measure
    describe(tracker, signal, series, watch)
    if signal.rare and signal.sampled < min(series["noted"], at.COMPANIONS):  # Its series knows its rows better by now.
        signal.within, signal.sampled = _within(tracker, signal.series, signal.onset, []), int(series["noted"])
    if signal.middle:
        _compare_flagged(tracker, signal)
    strength = max((reason["strength"] for reason in signal.reasons), default=1.0)
    signal.severity = round(1 + math.log2(max(watch["peak"] / watch["limit"], 1)) + math.log10(max(strength / 3, 1)), 2)
    return signal


def _reason(column: str | None, of: str, value: Any, usual: Any, strength: float, never_seen: bool = False) -> Reason:
    if isinstance(value, float) and 0 < (size := max(abs(value), abs(usual))) < math.inf:
        value, usual = (round(float(each), 13 - math.ceil(math.log10(size))) + 0.0 for each in (value, usual))
    elif isinstance(value, float):
        value, usual = float(value), float(usual)
    told = {"column": column, "value": value, "usual": usual, "strength": float(min(abs(strength), _STRONGEST))}
    return told | {"never_seen": never_seen, "of": of}


def _surprise(seen: float, expected: float) -> float:
    """The Poisson log likelihood ratio of a count."""
    expected = max(expected, 0.1)
    return float((seen * math.log(seen / expected) if seen > 0 else 0.0) - seen + expected)


def _rate(tracker: Tracker, signal: Signal, series: np.void, watch: np.void) -> None:
    seen, expected, ticks = watch["peak_observed"], watch["peak_expected"], watch["peak_ticks"]
    signal.evidence, signal.rare = _surprise(seen, expected), bool(signal.watch == at.SURGE and seen > 10 * expected)
    signal.kind = "unusual" if signal.flagged else "surge" if signal.watch == at.SURGE else "drop"
    if signal.flagged:
        return
    timed, length = tracker.tally["timed"], tracker.ticks["length"]
    silent = timed and signal.last - watch["rise_last"] > max(length, (signal.last - signal.first) / 2)
    if signal.kind == "drop" and (silent or 20 * seen < expected):
        signal.kind, signal.count, seen = "silence", 0.0, 0.0
        signal.first = int(watch["rise_last"]) if silent else signal.first
    strength = (seen - expected) / math.sqrt(expected + 1)
    if not timed:
        of, value, usual = "share", min(seen / ticks / length, 1.0), expected / ticks / length
    else:
        per_second = tracker.tally["unit"] * SECOND
        # A burst within one tick is told by its own span.
        span = min(ticks * length, max(signal.last - signal.first, SECOND)) if signal.rare else ticks * length
        of, value, usual = "rate", seen * per_second / span, expected * per_second / (ticks * length)
    signal.reasons = [_reason("rows", of, value, usual, strength)]
    if signal.rare and signal.column is not None:
        key, used = tracker.arrays.keys[series["key"]], tracker.arrays.used
        siblings = used[tracker.arrays.series["key"][used] == series["key"]]
        commonest = tracker.names[int(siblings[tracker.arrays.series["level"][siblings].argmax()])]
        new = bool(series["born_tick"] >= signal.onset and key["births"] < at.OPEN_ENDED)
        value = _reason(signal.column, "value", signal.name, commonest, strength, new)
        if new:
            signal.kind, signal.reasons = "unusual", [value]
        elif signal.name != commonest:
            signal.reasons.insert(0, value)


def _measure(tracker: Tracker, signal: Signal, series: np.void, watch: np.void) -> None:
    measure, kind = divmod(signal.watch - at.MEASURES, 4)
    column, moment = tracker.measures[measure], tracker.arrays.moments[signal.series, :, measure]
    rows, mean = watch["peak_expected"], watch["peak_observed"] / watch["peak_expected"]
    if kind >= at.EMPTIES:
        usual = float(min(max(moment[at.NULLS], 0.0), 1.0))
        signal.evidence = _surprise(mean * rows, usual * rows) + _surprise((1 - mean) * rows, (1 - usual) * rows)
        signal.reasons = [_reason(column.name, "nulls", mean, usual, math.sqrt(2 * max(signal.evidence, 0)))]
        return
    gain = tracker.arrays.moments[at.STREAM, at.GAIN, measure]
    signal.evidence = float(rows * min(abs(mean * gain), _STRONGEST) ** 2 / 2)
    value, usual = column.restore(moment[at.MEAN] + np.array([mean, 0.0]))
    signal.reasons = [_reason(column.name, "value", value, usual, mean * moment[at.GAIN])]


def _course(tracker: Tracker, signal: Signal, series: np.void, watch: np.void) -> None:
    report = tracker.courses.reports[series["course"]]
    blame = np.where(np.isnan(report).any(axis=0), 0, report[courses.BLAME])
    signal.evidence = float(watch["peak"] * 100)
    signal.reasons = [
        _reason(tracker.measures[measure].name, "value", *report[:, measure])
        for measure in np.argsort(-blame, kind="stable")[:MOST_REASONS].tolist()
        if blame[measure] >= 0.4 * blame.max() and not np.isnan(report[:, measure]).any()
    ]


def _compare_flagged(tracker: Tracker, signal: Signal) -> None:
    """Give as reasons the measures in which flagged rows are far from the other rows with the same keys."""
    arrays, middle = tracker.arrays, np.array(signal.middle, float)
    like = [item["series"] for item in signal.telling() if arrays.series[item["series"]]["level"] > RARE / 4]
    planes = arrays.moments[:, :, : len(middle)]
    moments = planes[next((each for each in like if planes[each, at.GAIN].any()), at.STREAM)]
    means = moments[at.MEAN] + np.where(moments[at.KNOWN], 0, moments[at.GAPS] / np.maximum(moments[at.COUNT], 1))
    z, whole = np.nan_to_num(np.abs(middle - means) * moments[at.GAIN]), planes[at.STREAM]
    signal.place, signal.reasons = np.nan_to_num((middle - whole[at.MEAN]) * whole[at.GAIN]).tolist(), []
    telling = ((z > 4) | (tracker.slots == (signal.hash - 1) // 2)) & ~np.isnan(middle)
    for measure in np.flatnonzero(telling)[np.argsort(-z[telling], kind="stable")][:MOST_REASONS].tolist():
        column = tracker.measures[measure]
        value, usual = column.restore(np.array([middle[measure], means[measure]]))
        signal.reasons.append(_reason(column.name, "value", value, usual, z[measure]))


def _share(tracker: Tracker, number: int, onset: int) -> float:
    """A series' share of the stream before tick `onset`, counting a surge that was already under way."""
    series, surge = tracker.arrays.series, tracker.arrays.watches[number, at.SURGE]
    if surge["state"] != at.CALM and surge["onset"] + TOGETHER < onset:
        return float(surge["peak_observed"] / surge["peak_ticks"] / max(series[at.STREAM]["level"], 1e-9))
    return float(series[number]["share"])


def _within(tracker: Tracker, number: int, onset: int, rows: list[tuple[Piece, np.ndarray]]) -> list[dict[str, Any]]:
    """From the rows since the onset or, if there are few, from the series' earlier ones."""
    arrays, series = tracker.arrays, tracker.arrays.series
    if (total := sum(len(some) for _, some in rows)) >= 4:
        hashes, used = np.concatenate([piece.hashes(some) for piece, some in rows], axis=1), arrays.used
        used = used[np.isin(series["hash"][used], hashes)]
        counts = np.count_nonzero(hashes[series["key"][used]] == series["hash"][used, None], axis=1)
    else:
        seen = arrays.companions[number, : series[number]["noted"]]
        right = (seen >= 0) & (series["key"][seen] == np.arange(seen.shape[1]))
        (used, counts), total = np.unique(seen[right], return_counts=True), len(seen)
    return [
        {"series": other, "column": tracker.keys[series[other]["key"]], "hash": int(series[other]["hash"])}
        | {"name": tracker.names[other], "rows": count, "share": count / total, "usual": _share(tracker, other, onset)}
        for count, other in sorted(zip(counts.tolist(), used.tolist(), strict=True), reverse=True)
        if count >= 0.1 * total and other not in (number, at.STREAM)
    ]
