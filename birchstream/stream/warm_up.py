"""The first rows of a stream, kept as they came until there are enough to tell the columns' roles."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from birchstream.encoding import WARM_UP_ROWS, check, is_ignored, stack
from birchstream.options import EngineOptions
from birchstream_connectors.source import Chunk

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
        """How many more rows it takes."""
        return WARM_UP_ROWS - len(self)

    @property
    def times(self) -> np.ndarray:
        return self.origins["time"].to_numpy()

    def names(self, rows: np.ndarray) -> pa.Array:
        return self.origins["position"].take(rows).combine_chunks()

    def with_rows(self, chunk: Chunk, options: EngineOptions, arrival: int) -> "WarmUp":
        """These rows and the chunk's, copied. Ignored columns keep only their names, since warm-up is checkpointed."""
        table = stack([self.table, chunk.table] if len(self) else [chunk.table])
        for number, name in enumerate(table.column_names):
            if is_ignored(name, options) and name not in (options.time, options.weight):
                table = table.set_column(number, name, pa.nulls(len(table)))
        check(table, options)
        times = np.full(len(chunk.table), arrival) if chunk.timestamps is None else chunk.timestamps
        origins = pa.concat_tables([self.origins, pa.table([chunk.names(), times], schema=ORIGINS)]).combine_chunks()
        return WarmUp(table, origins, self.stamped and chunk.timestamps is not None)
