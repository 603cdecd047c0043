"""How far event time has run while a live source brings nothing. No result reads the wall clock but this one."""

import time

from birchstream.stream.model import Model
from birchstream.units.times import SECOND
from birchstream_connectors.source import Chunk

_HICCUP_SECONDS = 10
"""A shorter pause may be a producer that gathers its rows, or a broker that changes its leader."""


class Silence:
    """Watches one run's chunks. A source that lags, is unreachable or has only just been opened is not silent."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._delay = 0.0
        """How many seconds late the source has delivered. One that brings a file each hour is not silent."""

    def until(self, chunk: Chunk, model: Model) -> int | None:
        """The event time up to which no row has come, if the source is silent."""
        now = time.monotonic()
        if len(chunk.table):
            if self._since is not None:
                # As far as the wait was no gap in the rows' own times, it was only their delay.
                self._delay = max(0.99 * self._delay, now - self._since - max(model.gap, 0) / SECOND)
            self._since = None
        if not (chunk.caught_up and model.timed):
            self._since = None
            return None
        self._since = now if self._since is None else self._since
        quiet = now - self._since - 2 * self._delay
        return model.now + int(quiet * SECOND) if quiet > _HICCUP_SECONDS else None
