"""Progress on standard error: a bar on a terminal, and otherwise a plain line now and then."""

import time
from collections import deque
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from birchstream.app.terminal import err, out, say

_LINE_SECONDS = 10.0
_RATE_SECONDS = 5.0
_STEP_SECONDS = 0.1


class Meter:
    """Shows the rows so far, their recent rate, and the share of a file or the lag behind a topic."""

    def __init__(self, *, streams_to_stdout: bool = False) -> None:
        """Data on its way to the same terminal would tear a bar, so then there is none."""
        self.rows = 0
        self._share: float | None = None
        self._lag: int | None = None
        self._started = self._told = time.monotonic()
        self._rows_told = 0
        self._recent = deque([(self._started, 0)])
        self.live = err.is_terminal and not err.is_dumb_terminal and not (streams_to_stdout and out.is_terminal)
        columns = BarColumn(20), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        self._bar = Progress(*columns, console=err, transient=True, redirect_stdout=False, refresh_per_second=5)
        self._task = self._bar.add_task("starting", total=None)

    def advance(self, rows: int, share: float | None = None, lag: int | None = None) -> None:
        self.rows += rows
        self._share, self._lag = self._share if share is None else share, self._lag if lag is None else lag
        now = time.monotonic()
        if now - self._recent[-1][0] < _STEP_SECONDS and share != 1:
            return
        self._recent.append((now, self.rows))
        while len(self._recent) > 2 and now - self._recent[1][0] > _RATE_SECONDS:
            self._recent.popleft()
        if self.live:
            total = None if self._share is None else 1
            self._bar.update(self._task, description=self._line(), total=total, completed=min(self._share or 0, 0.999))
        elif now - self._told >= _LINE_SECONDS and self.rows > self._rows_told:
            self._told, self._rows_told = now, self.rows
            say(err, self._line())

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def __enter__(self) -> Self:
        if self.live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self._bar.stop()

    def _line(self) -> str:
        (then, before), (now, rows) = self._recent[0], self._recent[-1]
        parts = [f"{rows:,} rows", f"{(rows - before) / max(now - then, 1e-3):,.0f} rows/s"]
        parts += [] if self._share is None else [f"{self._share:.0%}"]
        return ", ".join(parts + ([] if self._lag is None else [f"lag {self._lag:,}"]))
