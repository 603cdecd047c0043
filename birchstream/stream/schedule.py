"""When snapshots are taken. It depends on the rows alone, never on how they were batched."""

from dataclasses import dataclass

import numpy as np

from birchstream.times import HOUR

_MILLION = 1_000_000
_ROWS_FOR_AN_HOUR = 1000


@dataclass
class Schedule:
    every_rows: int | None
    every_time: int | None
    """With neither: at doubling row counts up to every million, and on each hour that brought 1,000 rows."""
    timed: bool
    number: int = 0
    """How many snapshots there have been."""
    next_rows: int = 0
    next_time: int = 0
    timely_rows: int = 0
    """The row count that the next snapshot by time needs."""

    def rows_until_due(self, rows: int, clock: np.ndarray) -> int | None:
        """How many of the coming rows, at which the clock reads `clock`, precede the next snapshot; None for more."""
        due = self.next_rows - rows
        if self.timed and not self.every_rows and len(clock) and clock[-1] >= self.next_time:
            by_time = max(int(np.searchsorted(clock, self.next_time)), self.timely_rows - rows)
            # That row is not learned first, so it must be at hand: its time is what ends the period.
            due = min(due, by_time) if by_time < len(clock) else due
        return due if due <= len(clock) else None

    def taken(self, rows: int, now: int) -> None:
        self.number += 1
        if self.every_rows:
            self.next_rows = (rows // self.every_rows + 1) * self.every_rows
        elif self.every_time:
            self.next_rows = 2**62
        elif rows >= self.next_rows:
            self.next_rows = min(2 * rows, (rows // _MILLION + 1) * _MILLION)
        period = self.every_time or HOUR
        self.next_time = (now // period + 1) * period
        self.timely_rows = rows + (1 if self.every_time else _ROWS_FOR_AN_HOUR)
