"""Parquet, a few pages at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.limits import CHUNK_BYTES
from birchstream_connectors.tables import rows_per_chunk

LEAST_ROWS = 1024
PANDAS_INDEX = "__index_level_0__"


def read(reading: Reading) -> Iterator[Piece]:
    with reading.random_access() as source:
        width = pq.read_metadata(source).num_columns
        # Without a buffer size, and with pre-buffering, whole row groups are held in memory.
        buffer_size = max(4096, min(1 << 20, CHUNK_BYTES // max(width * reading.readers(), 1)))
        file = pq.ParquetFile(
            source,
            pre_buffer=False,
            buffer_size=buffer_size,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # in nanoseconds, dates past 2262 wrap around
        )
        sizes = np.array([file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)], np.int64)
        first_rows = np.cumsum(sizes) - sizes
        groups = np.arange(len(sizes))[reading.groups]
        ends = np.cumsum(sizes[groups])  # in rows of these groups alone, as the cursor counts
        done = reading.cursor.get("rows", 0)
        left = groups[(ends > done) & (sizes[groups] > 0)]
        if not len(left):
            return
        row = int(ends[-1] - sizes[left].sum())
        batch_size = rows_per_chunk(_row_bytes(file.metadata.row_group(left[0])))

        def portion() -> int:
            return max(batch_size // reading.readers(), min(batch_size, LEAST_ROWS))

        for batch in file.iter_batches(portion(), left.tolist()):
            file.reader.set_batch_size(portion())
            start, row = row, row + batch.num_rows
            if row <= done:
                continue
            table = pa.Table.from_batches([batch.slice(max(0, done - start))])
            if PANDAS_INDEX in table.schema.names:
                table = table.drop_columns(PANDAS_INDEX)
            offsets = np.arange(max(start, done), row) + 1
            last = np.searchsorted(ends, row)
            if reading.groups.step > 1:
                offsets += (first_rows[groups] + sizes[groups] - ends)[np.searchsorted(ends, offsets)]
            touched = [reading.groups.start, int(groups[last]) + 1, reading.groups.step]
            yield Piece(table, offsets, {"rows": row, "groups": touched}, share=row / ends[-1])


def _row_bytes(group: pq.RowGroupMetaData) -> float:
    """A row's size in memory, which encodings may hide: count eight bytes a value, or text as long as its maximum."""
    total = 0
    for column in map(group.column, range(group.num_columns)):
        text = column.physical_type == "BYTE_ARRAY" and column.is_stats_set and column.statistics.has_min_max
        value_bytes = 8 + (len(column.statistics.max_raw) if text else 0)
        total += max(column.total_uncompressed_size, column.num_values * value_bytes)
    return total / group.num_rows
