"""Arrow IPC, as a file (Feather) or as a stream."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from birchstream_connectors.files.pipes import peek
from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS
from birchstream_connectors.tables import slices

MAX_BATCHES = 256


def read(reading: Reading) -> Iterator[Piece]:
    with ExitStack() as stack:
        if peek(reading.stream, 6) == b"ARROW1":
            file = pa.ipc.open_file(stack.enter_context(reading.random_access()))
            batches = map(file.get_batch, range(file.num_record_batches))
        else:
            batches = pa.ipc.open_stream(reading.stream)
        size, n_bytes = reading.stream.size() if reading.seekable else None, 0
        row, done = 0, reading.cursor.get("rows", 0)
        for table in _gathered(batches, 1 if reading.live or reading.readers() > 4 else MAX_BATCHES):
            skipped = min(max(0, done - row), table.num_rows)
            row, n_bytes = row + skipped, n_bytes + table.nbytes
            for part in slices(table.slice(skipped)):
                row += part.num_rows
                yield Piece(
                    part, np.arange(row - part.num_rows, row) + 1, {"rows": row}, share=size and min(1, n_bytes / size)
                )


def _gathered(batches: Iterable[pa.RecordBatch], most: int) -> Iterator[pa.Table]:
    """Join small batches, since a chunk has a cost of its own."""
    held, rows, size = [], 0, 0
    for batch in batches:
        batch.validate(full=True)  # damaged offsets would otherwise be followed out of bounds
        held.append(batch)
        rows, size = rows + batch.num_rows, size + batch.get_total_buffer_size()
        if len(held) == most or 2 * rows > CHUNK_ROWS or 2 * size > CHUNK_BYTES:
            yield pa.Table.from_batches(held)
            held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
