"""Records as spans of one buffer, and the table of those that were refused."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.limits import MAX_RECORD_BYTES, RAW_BYTES
from birchstream_connectors.schemas import stack
from birchstream_connectors.source import REJECTED

NOT_UTF8 = "not UTF-8 text; --encoding names another encoding"
TOO_LONG = f"longer than the limit of {MAX_RECORD_BYTES >> 20} MiB"


class Decoded(NamedTuple):
    table: pa.Table
    kept: np.ndarray
    """The index of each row's value."""
    bad: np.ndarray
    """The indices of the other values."""
    reasons: list[str]
    """Why each of `bad` was refused."""


def concatenated(parts: Sequence[Decoded], counts: Sequence[int]) -> Decoded:
    """The results for consecutive runs of `counts` values, as one."""
    firsts = np.cumsum(counts) - counts
    return Decoded(
        stack([part.table for part in parts]),
        np.concatenate([part.kept + first for part, first in zip(parts, firsts, strict=True)]),
        np.concatenate([part.bad + first for part, first in zip(parts, firsts, strict=True)]),
        [reason for part in parts for reason in part.reasons],
    )


def spans(data: bytes | memoryview | np.ndarray | pa.Buffer, bounds: np.ndarray) -> pa.LargeBinaryArray:
    """View `data[bounds[i]:bounds[i + 1]]` as the values of an array."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(bounds, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)


def unpack(values: pa.LargeBinaryArray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `spans`: the bytes that the values cover, read-only, and their bounds from zero."""
    _, offsets, buffer = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, values.offset * 8)
    data = np.frombuffer(buffer or b"", np.uint8)[bounds[0] : bounds[-1]]
    data.flags.writeable = False
    return data, bounds - bounds[0]


def arrow_copy(data: np.ndarray) -> pa.Buffer:
    """The bytes in Arrow's own memory, for its threaded parsers.

    Their threads may drop a buffer after the call has returned. If it is Python's, and Python is exiting, that aborts.
    """
    buffer = pa.allocate_buffer(len(data))
    np.copyto(np.frombuffer(buffer, np.uint8), data)
    return buffer


def not_utf8(values: pa.LargeBinaryArray) -> list[int]:
    """The indices of the values that are not UTF-8."""
    text = values.view(pa.large_string())
    try:
        text.validate(full=True)
    except pa.ArrowInvalid:
        suspects = pc.indices_nonzero(pc.invert(pc.string_is_ascii(text)))
        pairs = zip(suspects.to_pylist(), values.take(suspects).to_pylist(), strict=True)
        return [index for index, raw in pairs if raw.decode(errors="ignore").encode() != raw]
    return []


def rejections(stream: str, offsets: Iterable[int], reasons: Sequence[str], raws: pa.LargeBinaryArray) -> pa.Table:
    texts = [
        raw.decode(errors="backslashreplace").rstrip("\r\n") for raw in pc.binary_slice(raws, 0, RAW_BYTES).to_pylist()
    ]
    return pa.table([[f"{stream}:{offset}" for offset in offsets], reasons, texts], schema=REJECTED)
