"""When snapshots are taken. It depends on the rows alone, never on how they were batched."""

from dataclasses import dataclass

import numpy as np

from birchstream.encoding import WARM_UP_ROWS
from birchstream.units.times import HOUR, duration

_MILLION = 1_000_000
_ROWS_FOR_AN_HOUR = 1000


@dataclass
class Schedule:
    every_rows: int | None
    every_time: int | None
    """With neither: at doubling row counts up to every million, and after each hour that brought 1,000 rows."""
    timed: bool
    number: int = 0
    """How many snapshots there have been."""
    last_rows: int = 0
    next_rows: int = 0
    period: int = 0
    """The number of the period, or hour, that the clock is in."""
    period_began: int = 0
    """The row count at which it began."""

    @classmethod
    def of(cls, every: int | str | None, timed: bool) -> "Schedule":
        """For the option `refresh_every`."""
        return cls(None, duration(every), timed) if isinstance(every, str) else cls(every, None, timed)

    def rows_until_due(self, rows: int, clock: np.ndarray) -> int | None:
        """How many of the coming rows, at which the clock reads `clock`, precede the next snapshot; None for more."""
        due = self.next_rows - rows
        if len(firsts := self._first_rows(clock)):
            brought = np.diff(rows + firsts, prepend=self.period_began)
            worthy = (rows + firsts > self.last_rows) & (brought >= (1 if self.every_time else _ROWS_FOR_AN_HOUR))
            due = int(firsts[worthy].min(initial=due))
        return due if due <= len(clock) else None

    def passed(self, rows: int, clock: np.ndarray) -> None:
        """Note that the rows after the first `rows` have been learned."""
        if len(firsts := self._first_rows(clock)):
            self.period, self.period_began = int(clock[-1]) // (self.every_time or HOUR), rows + int(firsts[-1])

    def taken(self, rows: int) -> None:
        self.number, self.last_rows = self.number + 1, rows
        if self.every_rows:
            self.next_rows = (rows // self.every_rows + 1) * self.every_rows
        elif self.every_time:
            self.next_rows = 2**62
        elif rows >= self.next_rows:
            self.next_rows = min(2 * rows if rows >= WARM_UP_ROWS else WARM_UP_ROWS, (rows // _MILLION + 1) * _MILLION)

    def _first_rows(self, clock: np.ndarray) -> np.ndarray:
        """The rows that begin a new period."""
        length = self.every_time or HOUR
        if not self.timed or self.every_rows or int(clock[-1]) // length == self.period:
            return clock[:0]
        periods = clock // length
        return np.flatnonzero(np.append(periods[0] != self.period, periods[1:] != periods[:-1]))
