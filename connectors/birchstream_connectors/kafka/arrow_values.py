"""Values that each hold an Arrow IPC stream or file."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from birchstream_connectors.kafka import arrow_scan
from birchstream_connectors.kafka.arrow_size import FILE_MAGIC, expanded_size
from birchstream_connectors.kafka.decoded import merged
from birchstream_connectors.limits import CHUNK_BYTES, MAX_CELLS, MAX_EXPANDED_BYTES
from birchstream_connectors.records import Decoded, unpack
from birchstream_connectors.schemas import stack
from birchstream_connectors.tables import plain

ARROW_MAGICS = (b"\xff\xff\xff\xff", FILE_MAGIC)
FAILURES = (pa.ArrowException, OSError, EOFError, ValueError)


class TooMuch(Exception):
    """Compressed values that together hold more than one table should. Decode fewer at a time."""


def decode_arrow(values: pa.LargeBinaryArray) -> Decoded:
    table, rows = _read_together(values)
    alike, others = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)
    parts = [(alike, Decoded(table, np.repeat(np.arange(len(alike)), rows[alike]), alike[:0], []))]
    if len(others):
        parts.append((others, _read_each(values.take(others))))
    return merged(parts)


def _read_together(values: pa.LargeBinaryArray) -> tuple[pa.Table, np.ndarray]:
    """The uncompressed streams that have the middle value's schema, and each one's rows; -1 for the other values."""
    data, bounds = unpack(values)
    model = data[bounds[len(values) // 2] :]
    schema = model[: arrow_scan.PREFIX_BYTES + int.from_bytes(model[4:8].tobytes(), "little")]
    if model[:4].tobytes() == ARROW_MAGICS[0] and len(schema) % arrow_scan.ALIGNMENT == 0:
        rows, stream = np.empty(len(values), np.int64), pa.allocate_buffer(len(schema) + len(data))
        size = arrow_scan.join(data, bounds, schema, rows, np.frombuffer(stream, np.uint8))
        with suppress(*FAILURES):
            table = pa.ipc.open_stream(stream[:size]).read_all()
            if _cells(table) <= MAX_CELLS and 0 < table.num_rows == rows[rows >= 0].sum():
                table.validate(full=True)
                return plain(table).combine_chunks(), rows
    return pa.table({}), np.full(len(values), -1)


def _read_each(values: pa.LargeBinaryArray) -> Decoded:
    tables, rows, bad, reasons = [], np.zeros(len(values), np.int64), [], []
    cells = size = 0
    for index, value in enumerate(values):
        if cells > MAX_CELLS or size > CHUNK_BYTES:
            raise TooMuch
        try:
            tables.append(_read(value.as_buffer()))
            rows[index] = tables[-1].num_rows
            cells, size = cells + _cells(tables[-1]), size + tables[-1].get_total_buffer_size()
        except FAILURES as error:
            bad.append(index)
            reasons.append(f"not valid Arrow IPC: {str(error)[:200]}")
    return Decoded(stack(tables), np.repeat(np.arange(len(values)), rows), np.array(bad, np.int64), reasons)


def _read(value: pa.Buffer) -> pa.Table:
    if value.address % 8:  # Arrow's kernels expect aligned buffers.
        value = pa.py_buffer(value.to_pybytes())
    is_file = value[: len(FILE_MAGIC)].to_pybytes() == FILE_MAGIC
    if expanded_size(value, is_file) > MAX_EXPANDED_BYTES:
        raise ValueError(f"more than the limit of {MAX_EXPANDED_BYTES >> 20} MiB once decompressed")
    table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(value).read_all()
    if _cells(table) > MAX_CELLS:
        raise ValueError(f"more than the limit of {MAX_CELLS:,} cells")
    table.validate(full=True)
    return plain(table)


def _cells(table: pa.Table) -> int:
    return table.num_rows * max(1, table.num_columns)
