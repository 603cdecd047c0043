"""Hashes of a few of a file's lines or rows, which tell an edited or shortened file from an unrelated one.

They are taken at distances from the first record that grow geometrically, and in text also back from the last one. So
whatever the file's length they are few, and lie close together where two files that start or end alike would part.
"""

import base64
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

import numpy as np
import pyarrow as pa

from birchstream_connectors.limits import MAX_RECORD_BYTES

SAMPLE = np.dtype([("at", "<i8"), ("hash", "<u4")])
"""A byte offset and the hash of the line around it; or a row's number and hash."""
FORWARD = np.unique(np.append(0, np.sqrt(2) ** np.arange(100)).astype(np.int64))
BACKWARD = 1 + np.append(0, 4 << np.arange(26))
MOST_COLUMNS = 16
TEXTS = pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())
TIMES = {
    kind.id for kind in (pa.timestamp("s"), pa.duration("s"), pa.date32(), pa.date64(), pa.time32("s"), pa.time64("us"))
}
MOST_SHIFT = 64
"""How many rows away from its old place a table's row is looked for."""
EDITED_SHARE = 0.7
"""A file that still has this much of what was read was edited. One that has less is new."""


class Hashed(NamedTuple):
    """Consecutive lines or rows."""

    starts: np.ndarray
    ends: np.ndarray
    hashes: np.ndarray


def packed(samples: np.ndarray) -> str:
    return base64.b64encode(samples.tobytes()).decode()


def unpacked(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), SAMPLE)


def thinned(samples: np.ndarray, start: int) -> np.ndarray:
    """The dozen that are kept of a file that was finished long ago."""
    forward = np.flatnonzero(np.isin(samples["at"] - start, FORWARD))
    backward = np.setdiff1d(np.arange(len(samples)), forward)
    return samples[np.unique([*forward[:1], *forward[-7:], *backward[::-3][:4]]).astype(np.int64)]


def with_lines(samples: np.ndarray, text: bytes, size: int, offset: int, start: int, ending: str | None) -> np.ndarray:
    """Add those of the lines `text[:size]`, which stand at `offset` in a file whose records begin at `start`.

    `ending` stands in for line ends, in text that does not go by lines.
    """
    mark, end = _line_end(text, size, ending), offset + size
    places = np.union1d(start + FORWARD, end - BACKWARD)
    added, last, line = [], -1, 0
    for at in (places[(places >= offset) & (places < end)] - offset).tolist():
        if at > last:
            last = found if (found := text.find(mark, at, size)) >= 0 else size
            line = crc32(text[text.rfind(mark, 0, at) + 1 : last].rstrip())
        added.append((offset + at, line))
    samples = np.concatenate([samples[samples["at"] < offset], np.array(added, SAMPLE)])
    keep = np.isin(samples["at"] - start, FORWARD)
    keep[np.unique(np.searchsorted(BACKWARD, end - samples["at"]), return_index=True)[1]] = True
    return samples[keep]


def with_rows(samples: np.ndarray, table: pa.Table, numbers: np.ndarray, *, last: bool) -> np.ndarray:
    """Add those of a table's rows. If it is a file's `last` piece, its last row is one."""
    if not len(numbers):
        return samples
    places = np.searchsorted(numbers, FORWARD[(numbers[0] <= FORWARD) & (numbers[-1] >= FORWARD)])
    if not len(places) and not last:
        return samples
    rows = np.unique(np.append(places, [len(numbers) - 1] * last).astype(np.int64))
    rows = rows[numbers[rows] > samples["at"].max(initial=0)]
    if not len(rows):
        return samples
    added = np.empty(len(rows), SAMPLE)
    added["at"], added["hash"] = numbers[rows], _row_hashes(table, rows)
    return np.concatenate([samples, added])


def hashed_lines(blocks: Iterable[bytes], ending: str | None) -> Iterator[Hashed]:
    """The lines that have an end."""
    offset, rest = 0, b""
    for block in blocks:
        text = rest + block
        *lines, rest = text.split(_line_end(text, len(text), ending))
        sizes = np.fromiter(map(len, lines), np.int64, len(lines)) + 1
        ends = offset + np.cumsum(sizes)
        if lines:
            yield Hashed(ends - sizes, ends, np.fromiter(map(crc32, map(bytes.rstrip, lines)), np.uint32, len(lines)))
        rest = rest[-MAX_RECORD_BYTES:]
        offset += len(text) - len(rest)


def hashed_rows(tables: Iterable[tuple[pa.Table, np.ndarray]], samples: np.ndarray) -> Iterator[Hashed]:
    """The rows near the samples' places."""
    near = samples["at"][:, None] + np.arange(-MOST_SHIFT, MOST_SHIFT + 1)
    for table, numbers in tables:
        if len(rows := np.flatnonzero(np.isin(numbers, near))):
            yield Hashed(numbers[rows], numbers[rows] + 1, _row_hashes(table, rows))
        if numbers.max(initial=0) > near.max(initial=0):
            return


def agree(samples: np.ndarray, records: Iterable[Hashed]) -> bool:
    """Whether these records are the sampled ones, as far as they go."""
    for block in records:
        inside, same = _in_place(samples, block)
        if (inside & ~same).any():
            return False
    return True


def mostly_remain(samples: np.ndarray, records: Iterable[Hashed]) -> bool:
    """Whether most of the sampled stretch is among these records, in its order, though perhaps moved."""
    at = samples["at"]
    in_place, (counts, places, sizes) = np.zeros(len(at), bool), np.zeros((3, len(at)), np.int64)
    for block in records:
        in_place |= _in_place(samples, block)[1]
        hits = np.flatnonzero(np.isin(block.hashes, samples["hash"]))
        for index, wanted in enumerate(samples["hash"]):
            if len(own := hits[block.hashes[hits] == wanted]):
                counts[index] += len(own)
                places[index], sizes[index] = block.starts[own[0]], block.ends[own[0]] - block.starts[own[0]]
    # A record that occurs more than once says nothing about where its neighbours went.
    found = in_place | (counts == 1)
    # Among records that repeat, some are in their place by chance.
    repeated = counts > 1
    if (repeated & ~in_place).sum() > repeated.sum() / 8:
        found = counts == 1
    if found.sum() < max(2, len(found) / 3):
        return False
    was, now = np.diff(at[found]), np.diff(np.where(in_place, at, places)[found])
    kept = np.abs(now - was) <= was / 4 + sizes[found][1:] + sizes[found][:-1]
    return bool(was[kept].sum() >= EDITED_SHARE * (at[-1] - at[0]))


def _line_end(text: bytes, size: int, ending: str | None) -> bytes:
    return ending.encode() if ending else b"\n" if text.find(b"\n", 0, size) >= 0 else b"\r"


def _in_place(samples: np.ndarray, block: Hashed) -> tuple[np.ndarray, np.ndarray]:
    """Which samples were taken within the block, and which of those match it."""
    index = np.minimum(np.searchsorted(block.ends, samples["at"], "right"), len(block.ends) - 1)
    inside = (block.starts[index] <= samples["at"]) & (samples["at"] < block.ends[index])
    return inside, inside & (block.hashes[index] == samples["hash"])


def _row_hashes(table: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Of the first columns that hold numbers, times or text."""
    kinds = table.schema.types[: 8 * MOST_COLUMNS]
    plain = [index for index, kind in enumerate(kinds) if pa.types.is_primitive(kind) or kind in TEXTS]
    columns = [
        (values.cast(f"int{values.type.bit_width}") if values.type.id in TIMES else values).to_pylist()
        for values in table.select(plain[:MOST_COLUMNS]).take(rows).columns
    ]
    cells = zip(*columns, strict=True) if columns else [()] * len(rows)
    return np.fromiter((crc32(ascii(row).encode()) for row in cells), np.uint32, len(rows))
