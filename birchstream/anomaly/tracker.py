"""The series of one stream: their arrays, their names, and what happens to them between calls of the kernel."""

import math
import zlib
from typing import Any

import numpy as np

from birchstream._kernels.jit import kernel, readonly
from birchstream.anomaly import arrays as at
from birchstream.anomaly.arrays import FIRST_KEY, NOBODY, Arrays
from birchstream.anomaly.courses import Courses
from birchstream.anomaly.means import FEWEST
from birchstream.anomaly.rules import Rules
from birchstream.anomaly.ticks import ROWS_IN_A_TICK, UNTIMED_TICK, choose_tick, round_tick
from birchstream.encoding.batch import Batch
from birchstream.encoding.encoder import Encoder
from birchstream.units.times import HOUR

MOST_MEASURES = 128
"""Series have the first so many numeric columns. Rows are judged on all."""
_WAIT = 500
"""The rows by which a monitor that starts in mid-stream chooses its tick."""
_SETTLING = 64
"""The rows in which a metric series learns a new normal."""


class Tracker:
    def __init__(self, encoder: Encoder, timed: bool, most: int = 0) -> None:
        self.keys: list[str | None] = [None] * FIRST_KEY + [column.name for column in encoder.keys]
        self._forms = [None] * FIRST_KEY + [(column.name, column.templated) for column in encoder.keys]
        self.measures = encoder.measures[:MOST_MEASURES]
        self.slots = np.array([column.start for column in self.measures], np.int64)
        self._bends = np.array([(column.knee, column.origin) for column in self.measures], float).reshape(-1, 2)
        self._all_slots, self._bent = self.slots.tolist() == list(range(encoder.width)), self._bends[:, 0].any()
        self.arrays = Arrays.empty(len(encoder.keys), len(self.measures), most)
        self.arrays.keys["salt"] = [zlib.crc32(ascii(name).encode()) for name in self.keys]
        self.tally, self.ticks = self.arrays.tally[0], self.arrays.ticks[0]
        self.tally["timed"], self.tally["reporter"] = timed, NOBODY
        self.courses = Courses.empty(np.ones(len(self.measures)), 0)
        self.names: dict[int, str | None] = {}
        """The value of each series, by its number."""
        self._first_rows: dict[str, np.ndarray] = {}

    def wait(self, batch: Batch, raw: np.ndarray) -> int:
        """Take note of rows until there are enough to choose the tick by, and return how many of these that took."""
        count = min(len(batch), _WAIT - len(self._first_rows.get("times", ())))
        new = {"times": batch.times, "keys": batch.keys.T, "weights": batch.weights, "raw": raw}
        self._first_rows = {
            name: np.concatenate([self._first_rows.get(name, rows[:0]), rows[:count]]) for name, rows in new.items()
        }
        self.tally["rows"] += count
        if len(self._first_rows["times"]) == _WAIT:
            self.start(**self._first_rows, now=int(np.median(self._first_rows["times"][-15:])))
        return count

    def start(self, times: np.ndarray, keys: np.ndarray, weights: np.ndarray, raw: np.ndarray, now: int) -> None:
        """Choose the tick by some rows, and begin one at `now`. Here `keys` has a row for each row."""
        self.tally["unit"], self._first_rows = np.median(weights), {}
        self.arrays.keys["born_row"] = self.tally["rows"]
        if not self.tally["timed"]:
            self.ticks["length"], self.ticks["start"] = UNTIMED_TICK, self.tally["rows"]
            return
        length, reporter = choose_tick(times, keys.T)
        self.ticks["length"], self.ticks["start"] = length, now - now % length
        if reporter is not None:
            self.ticks["start"] = now - length // 4  # So that a sample which comes early is still in its tick.
            self.tally["reporter"] = at.STREAM if reporter < 0 else FIRST_KEY + reporter
            self.start_courses(raw)

    def start_courses(self, raw: np.ndarray) -> None:
        low, high = np.fmin.reduce(raw, initial=np.inf), np.fmax.reduce(raw, initial=-np.inf)
        size = np.where(high > low, high - low, np.where((high == low) & (high != 0), np.abs(high), 1.0))
        self.courses = Courses.empty(1 / size, 1 if self.tally["reporter"] == at.STREAM else len(self.arrays.series))

    @property
    def active_courses(self) -> Courses | None:
        return self.courses if len(self.courses.facts) else None

    def measured(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """The rows' measures as they are encoded, and in the user's units. Neither is a copy unless it must be."""
        values = raw = readonly(batch.values if self._all_slots else batch.values.take(self.slots, axis=1))
        if self._bent:
            _restore(values, self._bends, raw := np.empty(values.shape))
        return values, readonly(raw)

    def name_newborns(self, batch: Batch, first: int, start: int) -> None:
        """Name the series that began at row `start` or later of a batch, which begins with row number `first`."""
        series, used = self.arrays.series, self.arrays.used
        born = used[series["born_row"][used] >= first + start]
        for key in np.unique(series["key"][born]).tolist():
            some = born[series["key"][born] == key]
            rows = series["born_row"][some] - first
            names = batch.key_names(key - FIRST_KEY, rows) if key >= FIRST_KEY else [None] * len(some)
            self.names.update(zip(some.tolist(), names, strict=True))

    def calm(self, number: int, which: int) -> None:
        """End a watch's signal. If it has lasted, what it saw becomes usual."""
        series, watch = self.arrays.series[number], self.arrays.watches[number, which]
        measure, kind = divmod(which - at.MEASURES, 4)
        if watch["state"] == at.LASTED:
            if which == at.COURSE:
                facts = self.courses.facts[series["course"]]
                facts["frozen"], facts["settled"] = 0, facts["rows"] + _SETTLING
            elif which < at.COURSE:
                series["level"] = watch["peak_observed"] / watch["peak_ticks"]
            elif kind < at.EMPTIES:
                moment = self.arrays.moments[number, :, measure]
                moment[at.MEAN] += watch["peak_observed"] / watch["peak_expected"]
                moment[at.KNOWN] = FEWEST
            else:
                self.arrays.moments[number, at.NULLS, measure] = watch["peak_observed"] / watch["peak_expected"]
        watch["state"] = at.CALM
        watch["sum"] = watch["peak"] = 0.0
        series["signals"] -= 1

    def rising_flags(self, rules: Rules) -> np.ndarray:
        """The flags whose rows have begun to surge."""
        used = self.arrays.used[self.arrays.series["key"][self.arrays.used] == at.FLAGGED]
        return self.arrays.series["hash"][used[self.arrays.watches["sum"][used, at.SURGE] > rules.evidence / 4]]

    def better_tick(self) -> int | None:
        """Another tick, if the rate of events has moved far from the one that this was chosen for."""
        level, length = self.arrays.series[at.STREAM]["level"], self.ticks["length"]
        surge = self.arrays.watches[at.STREAM, at.SURGE]
        if surge["state"] != at.CALM and surge["peak_ticks"] * length >= 6 * HOUR:
            level = surge["peak_observed"] / surge["peak_ticks"]
        age = self.ticks["number"] - self.arrays.keys[at.STREAM]["born_tick"]
        if not self.tally["timed"] or self.tally["reporter"] != NOBODY or age < 4 or level <= 0:
            return None
        better = round_tick(max(length * ROWS_IN_A_TICK / level, self.ticks["grain"]))
        return better if not 1 / 20 < better / length < 20 else None

    def restart(self, length: int) -> None:
        """Forget all series, and go on with another tick."""
        self.retire(self.arrays.used)
        self.arrays.keys["births"] = self.arrays.pasts["past"] = self.arrays.candidates["rows"] = 0
        self.arrays.keys["born_tick"], self.arrays.keys["born_row"] = self.ticks["number"], self.tally["rows"]
        self.ticks["rows"] = self.ticks["late"] = 0
        self.ticks["length"], self.ticks["start"] = length, self.ticks["last"] // length * length

    def retire(self, numbers: np.ndarray) -> None:
        kept = self.arrays.used[~np.isin(self.arrays.used, numbers)]
        self.arrays.series["key"][numbers] = NOBODY
        self.arrays.live[: len(kept)], self.arrays.series["place"][kept] = kept, np.arange(len(kept))
        self.tally["series"] = len(kept)
        self.names = {number: self.names[number] for number in kept.tolist()}

    def free_courses(self) -> None:
        """Make room where the series of a course has gone."""
        series, used = self.arrays.series, self.arrays.used
        owners = used[series["course"][used] != NOBODY]
        if len(owners) < self.courses.used[0]:
            self.courses.keep(series["course"][owners])
            series["course"][owners] = np.arange(len(owners))

    def inherit(self, old: "Tracker") -> dict[int, int]:
        """Take over what the series of another layout have learned. Returns the new number of each watch kept."""
        ours, theirs = self.arrays, old.arrays
        ours.tally[:], ours.ticks[:], ours.live[:], ours.series[:] = (
            theirs.tally,
            theirs.ticks,
            theirs.live,
            theirs.series,
        )
        used, self.names = ours.used, old.names
        ours.cycles[used], ours.companions[used], ours.keys["born_tick"] = (
            theirs.cycles[used],
            NOBODY,
            old.ticks["number"],
        )
        ours.keys["born_row"] = old.tally["rows"]
        keys = {at.STREAM: at.STREAM} | {
            n: self._forms.index(k) for n, k in enumerate(old._forms) if k and k in self._forms
        }
        for before, now in keys.items():
            ours.keys[now], ours.companions[used, :, now] = theirs.keys[before], theirs.companions[used, :, before]
        ours.keys[at.FLAGGED] = theirs.keys[at.FLAGGED]
        watches = {which: which for which in range(at.MEASURES)}
        encodings = [(column.name, column.knee, column.origin) for column in self.measures]
        for before, column in enumerate(old.measures):
            if (encoding := (column.name, column.knee, column.origin)) in encodings:
                now = encodings.index(encoding)
                ours.moments[used, :, now] = theirs.moments[used, :, before]
                watches |= {at.MEASURES + 4 * before + kind: at.MEASURES + 4 * now + kind for kind in range(4)}
        self.tally["reporter"] = keys.get(old.tally["reporter"], NOBODY)
        if [column.name for column in old.measures] == [column.name for column in self.measures]:
            self.courses = old.courses
        else:
            ours.series["course"] = NOBODY
            del watches[at.COURSE]
        ours.watches[used[:, None], list(watches.values())] = theirs.watches[used[:, None], list(watches)]
        ours.pasts[np.ix_(list(keys.values()), list(watches.values()))] = theirs.pasts[
            np.ix_(list(keys), list(watches))
        ]
        ours.series["signals"][used] = (ours.watches["state"][used] != at.CALM).sum(axis=1)
        ours.series["key"][used] = [keys.get(key, NOBODY) for key in ours.series["key"][used].tolist()]
        self.retire(used[ours.series["key"][used] == NOBODY])
        return watches

    def state(self) -> dict[str, Any]:
        names = [self.names[number] for number in self.arrays.used.tolist()]
        return {
            "arrays": self.arrays.state(),
            "courses": self.courses.state(),
            "names": names,
            "first": self._first_rows,
        }

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Tracker":
        tracker = cls(encoder, False, len(state["arrays"]["live"]))
        tracker.arrays.load(state["arrays"])
        tracker.courses = Courses.from_state(state["courses"])
        tracker.names = dict(zip(tracker.arrays.used.tolist(), state["names"], strict=True))
        tracker._first_rows = state["first"]
        return tracker


@kernel
def _restore(values: np.ndarray, bends: np.ndarray, raw: np.ndarray) -> None:
    """As `Column.restore`, for all measures at once."""
    for row in range(len(values)):
        for measure in range(len(bends)):
            value = values[row, measure]
            if bends[measure, 0]:
                grown = math.exp(value)
                value = bends[measure, 1] + bends[measure, 0] * (grown - 1 / grown) / 2
            raw[row, measure] = value
