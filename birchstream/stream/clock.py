"""The stream's clock: one watermark of event time, which never goes back and never reads the wall.

It follows a row at once if the step is of the usual size. A leap needs a sustained mass of rows ahead of the clock,
so a stray time moves nothing.
"""

import numpy as np

from birchstream._kernels.jit import kernel, readonly
from birchstream.units.times import DAY

_USUAL = 16
"""A step of up to this many times the running mean is followed at once."""
_VOTES = 200
"""A leap needs this many more rows ahead of the clock than not."""
_ABSURD, _VOTES_FOR_ABSURD = 200 * 365 * DAY, 10_000
_RECENT = 15
_NOW, _STEP, _TALLY, _SEEN, _AHEAD = range(5)


class Clock:
    def __init__(self, state: np.ndarray) -> None:
        self.state = state

    @classmethod
    def starting(cls, times: np.ndarray) -> "Clock":
        """A clock for a stream whose first rows have these times."""
        state = np.zeros(_AHEAD + _RECENT, np.int64)
        first, steps = np.sort(times[:_RECENT]), np.diff(np.unique(times))
        state[_NOW] = first[(len(first) - 1) // 2]
        state[_STEP] = np.sort(steps)[(len(steps) - 1) // 2] if len(steps) else 0
        if state[_STEP] > _ABSURD // _USUAL:
            state[_STEP] = 0
        return cls(state)

    @property
    def now(self) -> int:
        return int(self.state[_NOW])

    def advance(self, times: np.ndarray) -> np.ndarray:
        """The clock after each of these rows."""
        readings = np.empty(len(times), np.int64)
        _advance(self.state, readonly(times, np.int64), readings)
        return readings


@kernel
def _advance(state: np.ndarray, times: np.ndarray, readings: np.ndarray) -> None:
    now, step, tally = state[_NOW], state[_STEP], state[_TALLY]
    for row in range(len(times)):
        target = times[row]
        if target - now <= _USUAL * step:
            tally = max(tally - 1, 0)
        else:
            state[_AHEAD + state[_SEEN] % _RECENT] = target
            state[_SEEN] += 1
            tally += 1
            target = now
            if tally >= _VOTES:
                for candidate in state[_AHEAD:]:
                    below = above = 0
                    for other in state[_AHEAD:]:
                        below += other < candidate
                        above += other > candidate
                    if max(below, above) <= _RECENT // 2 and (candidate - now < _ABSURD or tally >= _VOTES_FOR_ABSURD):
                        target = candidate
                tally = 0 if target > now else tally
        if target > now:
            step += (target - now - step + 15) >> 4
            step = min(step, _ABSURD // _USUAL)
            now = target
        readings[row] = now
    state[_NOW], state[_STEP], state[_TALLY] = now, step, tally
