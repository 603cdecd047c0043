"""The first rows of a stream, kept as they came until there are enough to tell the columns' roles."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import check, stack
from birchstream.options import EngineOptions
from birchstream_connectors.source import Chunk

WHENCE = pa.schema([("position", pa.string()), ("time", pa.int64())])


@dataclass(frozen=True)
class WarmUp:
    table: pa.Table = field(default_factory=lambda: pa.table({}))
    whence: pa.Table = field(default_factory=WHENCE.empty_table)
    """Each row's position, and its broker timestamp or else its arrival time."""
    stamped: bool = True
    """Whether every row came with a broker timestamp."""

    def __len__(self) -> int:
        return len(self.whence)

    @property
    def names(self) -> pa.ChunkedArray:
        return self.whence["position"]

    @property
    def times(self) -> np.ndarray:
        return self.whence["time"].to_numpy()

    def with_rows(self, chunk: Chunk, options: EngineOptions, arrival: int) -> "WarmUp":
        """These rows and the chunk's, copied. Ignored columns keep only their names, since warm-up is checkpointed."""
        table, ignored = stack([chunk.table]), tuple(f"{name}." for name in options.ignore)
        for number, name in enumerate(table.column_names):
            if f"{name}.".startswith(ignored) and name not in (options.time, options.weight):
                table = table.set_column(number, name, pa.nulls(len(table)))
        table = stack([self.table, table]) if len(self) else table
        check(table, options)
        times = np.full(len(chunk.table), arrival) if chunk.timestamps is None else chunk.timestamps
        whence = pa.table([position_names(chunk, slice(None)), times], schema=WHENCE)
        whence = pa.concat_tables([self.whence, whence]).combine_chunks()
        return WarmUp(table, whence, self.stamped and chunk.timestamps is not None)


def position_names(chunk: Chunk, rows: np.ndarray | slice) -> pa.Array:
    return pc.binary_join_element_wise(chunk.stream, pa.array(chunk.offsets[rows]).cast(pa.string()), ":")
