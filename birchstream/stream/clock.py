"""The stream's clock: one watermark of event time that follows the bulk of the rows, and never reads the wall.

It follows a row at once if the step is of the usual size. A leap needs a sustained mass of rows ahead of the clock, so
a stray time moves nothing. A long leap may still be a burst of misdated rows, so it is on probation: the clock returns
if more rows stay behind than went ahead, and until then nothing is deleted or faded on its word.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, kernel, readonly
from birchstream.units.times import DAY, HOUR

_USUAL = 16
"""A step of up to this many times the running mean is followed at once."""
_VOTES = 200
"""A leap needs this many more rows ahead of the clock than not."""
_ABSURD, _VOTES_FOR_ABSURD = 200 * 365 * DAY, 10_000
_LONG, _NEVER = HOUR, -(2**62)
_FIRM_ROWS = 800
"""Decay follows a long leap once it has held for this many rows."""
_RECENT = 15
_COUNTERS = ("now", "step", "votes", "seen", "midpoint", "lead")
_NOW, _STEP, _TALLY, _SEEN, _MIDPOINT, _LEAD, _STRAYS = range(7)
"""`midpoint` is that of the last long leap, and `lead` how many more rows have come after it than before it."""


class Leap(NamedTuple):
    row: int
    before: int
    after: int


class Readings(NamedTuple):
    """The clock after each row."""

    now: np.ndarray
    firm: np.ndarray
    """The same, but slow to follow a long leap."""

    def between(self, start: int, stop: int) -> "Readings":
        return Readings(self.now[start:stop], self.firm[start:stop])


@dataclass
class Clock:
    counters: np.ndarray
    rows: int = 0
    leaps: list[Leap] = field(default_factory=list)
    """The long leaps that are on probation."""

    @classmethod
    def starting(cls, times: np.ndarray) -> "Clock":
        """A clock for a stream whose first rows have these times."""
        counters = np.zeros(_STRAYS + _RECENT, np.int64)
        first, steps = np.sort(times[:_RECENT]), np.diff(np.unique(times))
        counters[_MIDPOINT] = _NEVER
        counters[_NOW] = first[(len(first) - 1) // 2]
        counters[_STEP] = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else 0
        if counters[_STEP] > _ABSURD // _USUAL:
            counters[_STEP] = 0
        return cls(counters)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Clock":
        counters = np.array([*(state[name] for name in _COUNTERS), *state["strays"]], np.int64)
        return cls(counters, state["rows"], [Leap(**leap) for leap in state["leaps"]])

    def state(self) -> dict[str, Any]:
        numbers = self.counters.tolist()
        named = dict(zip(_COUNTERS, numbers, strict=False)) | {"strays": numbers[_STRAYS:], "rows": self.rows}
        return named | {"leaps": [leap._asdict() for leap in self.leaps]}

    @property
    def now(self) -> int:
        return int(self.counters[_NOW])

    @property
    def settled(self) -> int:
        """The clock without the leaps on probation. Retention counts back from here."""
        return min([self.now, *(leap.before for leap in self.leaps if self._on_probation(leap))])

    def advance(self, times: np.ndarray) -> Readings:
        times, now, done = readonly(times, np.int64), np.empty(len(times), np.int64), 0
        held: list[tuple[slice, int]] = []
        while done < len(times):
            before = self.now
            stop = done + _advance(self.counters, times[done:], now[done:])
            if self.leaps and (left := self.leaps[-1].row + _FIRM_ROWS - self.rows) > 0:
                held.append((slice(done, min(stop, done + left)), self.leaps[-1].before))
            self.rows += stop - done
            before = int(now[stop - 2]) if stop > done + 1 else before
            self.leaps = [leap for leap in self.leaps if self._on_probation(leap) and leap.after <= self.now]
            if before < self.counters[_MIDPOINT] < self.now:
                self.leaps.append(Leap(self.rows, before, self.now))
                held.append((slice(stop - 1, stop), before))
            done = stop
        firm = now.copy() if held else now
        for rows, reading in held:
            firm[rows] = reading
        return Readings(now, firm)

    def _on_probation(self, leap: Leap) -> bool:
        """It ends when the rows since the leap are a tenth of all, or have gone on for a day."""
        rows = self.rows - leap.row
        return rows < _FIRM_ROWS or (10 * rows < leap.row and self.now - leap.after < DAY)


@kernel
def _advance(counters: np.ndarray, times: np.ndarray, readings: np.ndarray) -> int:
    """Read rows up to the first that makes a long leap or undoes one, and return how many."""
    now, step, tally, lead = counters[_NOW], counters[_STEP], counters[_TALLY], counters[_LEAD]
    midpoint, row, pause = counters[_MIDPOINT], 0, False
    while row < len(times) and not pause:
        target = times[row]
        ahead, behind = target - now > _USUAL * step, lead > 0 and target < midpoint
        if ahead or behind:
            counters[_STRAYS + counters[_SEEN] % _RECENT] = target
            counters[_SEEN] += 1
        tally = tally + 1 if ahead else max(tally - 1, 0)
        lead += (lead > 0) - 2 * behind
        if ahead or behind:
            target = now
            if tally >= _VOTES or (behind and lead == 0):
                median, spacing = _median_and_spacing(counters[_STRAYS:])
                if behind and lead == 0:
                    now, midpoint, pause = min(median, now), _NEVER, True
                elif median - now < _ABSURD or tally >= _VOTES_FOR_ABSURD:
                    target = median
                    if median - now > _LONG:
                        midpoint, lead, pause = now + (median - now) // 2, tally + 1, True
                        now, step = median, min(max(step, spacing), _ABSURD // _USUAL)
                tally = 0 if target > now or pause else tally
        if target > now and not pause:
            step = min(step + ((target - now - step + 15) >> 4), _ABSURD // _USUAL)
            now = target
        readings[row] = now
        row += 1
    counters[_NOW], counters[_STEP], counters[_TALLY], counters[_LEAD] = now, step, tally, lead
    counters[_MIDPOINT] = midpoint
    return row


@helper
def _median_and_spacing(times: np.ndarray) -> tuple[int, int]:
    """The median of a few times, and the step from it to the next later one."""
    median = spacing = 0
    for candidate in times:
        below = above = step = 0
        for other in times:
            below += other < candidate
            above += other > candidate
            if other > candidate and (step == 0 or other - candidate < step):
                step = other - candidate
        if max(below, above) <= len(times) // 2:
            median, spacing = candidate, step
    return median, spacing
