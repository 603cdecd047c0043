"""Event times for sources that merge files or partitions by them, before the engine has seen their rows."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from birchstream.encoding.encoder import Encoder
from birchstream.encoding.event_time import read_times
from birchstream.encoding.layout import infer_event_time
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tables import flatten
from birchstream.encoding.tally import TELLING_ROWS
from birchstream.errors import DataError

_MOST_TRIES = 8


def event_times(options: ColumnOptions, encoder: Encoder | None) -> Callable[[pa.Table], np.ndarray | None]:
    """A reader of tables' event times, with `times.NO_TIME` for an unknown one. Any thread may call it.

    Without an encoder, the first table that shows a time column decides.
    """
    column, tries = (encoder.time, 0) if encoder else (None, _MOST_TRIES)

    def read(table: pa.Table) -> np.ndarray | None:
        nonlocal column, tries
        if column is None and tries > 0:
            column, tries = infer_event_time(table, options), tries - (len(table) >= TELLING_ROWS)
        if column is None:
            return None
        wanted = {column.name, column.clock} - {""}
        try:
            table = table if wanted.issubset(table.schema.names) else flatten(table)
        except DataError:
            return None  # The engine refuses this table, with the reason.
        return read_times(column, table.column) if wanted.issubset(table.schema.names) else None

    return read
