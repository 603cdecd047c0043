"""The first rows of a stream, kept as they came until there are enough to tell the columns' roles."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from birchstream.encoding import WARM_UP_ROWS, check, event_times, stack, without_ignored
from birchstream.options import EngineOptions
from birchstream.units.times import HOUR
from birchstream_connectors.source import UNKNOWN_TIME, Chunk

_FEWEST_ROWS, _SLOW = 200, HOUR
"""Warm-up ends at so many rows if they came no faster than in this time."""
ORIGINS = pa.schema([("position", pa.string()), ("time", pa.int64())])


@dataclass(frozen=True)
class WarmUp:
    table: pa.Table = field(default_factory=lambda: pa.table({}))
    origins: pa.Table = field(default_factory=ORIGINS.empty_table)
    """Each row's position, and its broker timestamp or else its arrival time."""
    stamped: bool = True
    """Whether every row came with a broker timestamp."""

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def room(self) -> int:
        """How many more rows it takes before it may be over."""
        return (_FEWEST_ROWS if len(self) < _FEWEST_ROWS else WARM_UP_ROWS) - len(self)

    def over(self, options: EngineOptions) -> bool:
        """A slow stream would wait days for the usual number of rows, and for its first alert."""
        if len(self) != _FEWEST_ROWS:
            return len(self) == WARM_UP_ROWS
        times = event_times(options, None)(self.table)
        times = self.times if times is None and self.stamped else times
        known = [] if times is None else times[times != UNKNOWN_TIME]
        return len(known) > _FEWEST_ROWS // 2 and np.ptp(np.quantile(known, [0.25, 0.75])) >= _SLOW / 2

    @property
    def times(self) -> np.ndarray:
        return self.origins["time"].to_numpy()

    def names(self, rows: np.ndarray) -> pa.Array:
        return self.origins["position"].take(rows).combine_chunks()

    def with_rows(self, chunk: Chunk, options: EngineOptions, arrival: int) -> "WarmUp":
        """These rows and the chunk's, copied. Ignored columns keep only their names, since warm-up is checkpointed."""
        table = without_ignored(stack([chunk.table]), options)
        table = stack([self.table, table]) if len(self) else table
        check(table, options)
        times = np.full(len(chunk.table), arrival) if chunk.timestamps is None else chunk.timestamps
        origins = pa.concat_tables([self.origins, pa.table([chunk.names(), times], schema=ORIGINS)]).combine_chunks()
        return WarmUp(table, origins, self.stamped and chunk.timestamps is not None)
