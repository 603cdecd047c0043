"""Kafka's record batches as arrays, in both directions, with no Python object for a record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from crc32c import crc32c
from numpy.lib.stride_tricks import sliding_window_view

from birchstream_connectors.kafka import kernels
from birchstream_connectors.kafka.compression import CODECS, FAILURES
from birchstream_connectors.kafka.kernels import HEADER_BYTES, LENGTH_END
from birchstream_connectors.kafka.positions import Epochs
from birchstream_connectors.limits import MAX_EXPANDED_BYTES
from birchstream_connectors.records import spans, unpack

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_timestamp", ">i8"),
        ("max_timestamp", ">i8"),
        ("producer", ">i8"),
        ("producer_epoch", ">i2"),
        ("sequence", ">i4"),
        ("count", ">i4"),
    ]
)
MAGIC, MAGIC_AT, CHECKED_FROM = 2, 16, 21
CODEC, APPEND_TIME, TRANSACTIONAL, CONTROL = 0x07, 0x08, 0x10, 0x20
MIN_RECORD_BYTES = 7
MAX_MILLISECONDS = 2**63 // 1000


class UnreadableBatch(Exception):
    def __init__(self, reason: str, next_offset: int) -> None:
        super().__init__(reason)
        self.next_offset = next_offset


@dataclass(frozen=True)
class Records:
    """The committed records of a partition, from some offset up to `next_offset`."""

    offsets: np.ndarray
    timestamps: np.ndarray
    """In microseconds."""
    values: pa.LargeBinaryArray
    """Null for a tombstone."""
    next_offset: int
    epochs: Epochs = ()
    """Of the batches that were read, markers and aborted ones too."""

    @classmethod
    def none(cls, next_offset: int) -> "Records":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), pa.array([], pa.large_binary()), next_offset)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> "Records":
        stop = rows.indices(len(self))[1]
        next_offset = int(self.offsets[stop]) if stop < len(self) else self.next_offset
        return Records(self.offsets[rows], self.timestamps[rows], self.values[rows], next_offset, self.epochs)


def read_batches(
    fetched: bytes, offset: int, aborted: Sequence[tuple[int, int]] = (), budget: int = 1 << 24
) -> Records:
    """The records from `offset` on. `aborted` holds the producer and first offset of each aborted transaction.

    Reading stops before a batch that is cut short or damaged, and after `budget` decompressed bytes.
    Damage to the very first batch raises `UnreadableBatch`.
    """
    data = np.frombuffer(fetched, np.uint8)
    if len(data) > MAGIC_AT and data[MAGIC_AT] != MAGIC:
        raise UnreadableBatch("is damaged, or in the message format of Kafka before 0.11", offset + 1)
    bounds = np.empty(len(data) // HEADER_BYTES + 1, np.int64)
    bounds = bounds[: kernels.frame(data, bounds) + 1]
    if len(bounds) == 1:
        if len(data) > MAGIC_AT and int.from_bytes(fetched[LENGTH_END - 4 : LENGTH_END]) < HEADER_BYTES - LENGTH_END:
            raise UnreadableBatch("is shorter than its header", offset + 1)
        return Records.none(offset)
    headers = sliding_window_view(data, HEADER_BYTES)[bounds[:-1]].view(HEADER).ravel().astype(HEADER.newbyteorder("="))

    def up_to(batch: int, fault: str) -> Records:
        if batch == 0:
            raise UnreadableBatch(fault, _next_offset(headers[0], offset + 1))
        return read_batches(fetched[: bounds[batch]], offset, aborted, budget)

    checked = map(
        memoryview(fetched).__getitem__, map(slice, (bounds[:-1] + CHECKED_FROM).tolist(), bounds[1:].tolist())
    )
    damaged = (np.fromiter(map(crc32c, checked), np.uint32) != headers["crc"]) | (headers["magic"] != MAGIC)
    if damaged.any():
        return up_to(int(damaged.argmax()), "fails its checksum")

    live = np.flatnonzero(_committed(headers, aborted) & (headers["count"] != 0))
    starts, ends, last = bounds[live] + HEADER_BYTES, bounds[live + 1], len(headers) - 1
    if (codecs := headers["attributes"][live] & CODEC).any():
        data, edges = _decompress(data, starts, ends, codecs, budget)
        if len(edges) == 1:
            return up_to(live[0], f"cannot be decompressed within {MAX_EXPANDED_BYTES >> 20} MiB")
        if len(edges) <= len(live):
            live, last = live[: len(edges) - 1], live[len(edges) - 1] - 1
        starts, ends = edges[:-1], edges[1:]

    counts = headers["count"][live].astype(np.int64)
    if (impossible := (counts < 0) | (counts * MIN_RECORD_BYTES > ends - starts)).any():
        return up_to(live[impossible.argmax()], "is malformed")
    rows = counts.sum()
    deltas, present, edges = np.empty((2, rows), np.int64), np.empty(rows, bool), np.empty(rows + 1, np.int64)
    copied = pa.allocate_buffer((ends - starts).sum())
    malformed = kernels.walk(data, starts, ends, counts, deltas, present, edges, np.frombuffer(copied, np.uint8))
    if malformed >= 0:
        return up_to(live[malformed], "is malformed")

    offsets = deltas[0] + np.repeat(headers["base_offset"][live], counts)
    timestamps = deltas[1] + np.repeat(headers["base_timestamp"][live], counts)
    if (appended := headers["attributes"][live] & APPEND_TIME != 0).any():
        timestamps = np.where(
            np.repeat(appended, counts), np.repeat(headers["max_timestamp"][live], counts), timestamps
        )
    values = spans(copied, edges)
    if not present.all():
        values = pa.Array.from_buffers(values.type, rows, [pa.array(present).buffers()[1], *values.buffers()[1:]])
    next_offset, epochs = _next_offset(headers[last], offset), _epochs(headers[: last + 1], offset)
    records = Records(offsets, timestamps.clip(0, MAX_MILLISECONDS) * 1000, values, next_offset, epochs)
    # A fetch starts with the whole batch that holds its offset.
    return records[int(np.searchsorted(offsets, offset)) :]


def write_batch(keys: pa.LargeBinaryArray, values: pa.LargeBinaryArray, milliseconds: int) -> bytes:
    """One uncompressed batch. An empty key stands for none."""
    key_data, key_bounds = unpack(keys)
    value_data, value_bounds = unpack(values)
    out = np.empty(HEADER_BYTES + len(key_data) + len(value_data) + kernels.RECORD_OVERHEAD * len(keys), np.uint8)
    out = out[: HEADER_BYTES + kernels.pack(key_data, key_bounds, value_data, value_bounds, out[HEADER_BYTES:])]
    header = out[:HEADER_BYTES].view(HEADER)
    header[0] = 0
    header[["leader_epoch", "producer", "producer_epoch", "sequence"]] = -1
    header[["base_timestamp", "max_timestamp"]] = milliseconds
    header[["magic", "length", "count", "last_offset_delta"]] = MAGIC, len(out) - LENGTH_END, len(keys), len(keys) - 1
    header["crc"] = crc32c(out[CHECKED_FROM:].data)
    return out.tobytes()


def _next_offset(header: np.void, at_least: int) -> int:
    # From the header, not the last record: compaction may have removed that.
    return max(at_least, int(header["base_offset"]) + int(header["last_offset_delta"]) + 1)


def _epochs(headers: np.ndarray, offset: int) -> Epochs:
    firsts = headers[np.append(True, np.diff(headers["leader_epoch"]) != 0)]
    return tuple(zip(firsts["leader_epoch"].tolist(), firsts["base_offset"].clip(offset).tolist(), strict=True))


def _committed(headers: np.ndarray, aborted: Sequence[tuple[int, int]]) -> np.ndarray:
    """Which batches hold data. An aborted transaction runs from its first offset to its producer's next marker."""
    marker = headers["attributes"] & CONTROL != 0
    keep = ~marker
    firsts = np.array(aborted, np.int64).reshape(-1, 2)
    for producer in np.unique(firsts[:, 0]):
        own = np.flatnonzero((headers["producer"] == producer) & (headers["attributes"] & TRANSACTIONAL != 0))
        offsets = headers["base_offset"][own]
        # The broker also lists transactions that begin past the data. Those must not claim a batch before them.
        begun = np.sort(np.append(-1, firsts[firsts[:, 0] == producer, 1]))
        last_begun = begun[np.searchsorted(begun, offsets + headers["last_offset_delta"][own], side="right") - 1]
        last_marker = np.maximum.accumulate(np.where(marker[own], offsets, -1))
        keep[own[last_begun > last_marker]] = False
    return keep


def _decompress(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, codecs: np.ndarray, budget: int
) -> tuple[np.ndarray, np.ndarray]:
    """The batches' records end to end, and their edges, as far as they decompress and the budget goes."""
    out, edges = np.empty(MAX_EXPANDED_BYTES, np.uint8), [0]  # Only the pages that get written take memory.
    for start, end, codec in zip(starts.tolist(), ends.tolist(), codecs.tolist(), strict=True):
        try:
            edges.append(edges[-1] + CODECS[codec](data[start:end], out[edges[-1] :]))
        except FAILURES:
            break
        if edges[-1] >= budget:
            break
    out.flags.writeable = False
    return out, np.array(edges, np.int64)
