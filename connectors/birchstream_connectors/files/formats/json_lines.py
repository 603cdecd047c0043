"""JSON Lines: an object on each line."""

import codecs
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.files.text import Parsed, Text
from birchstream_connectors.json_records import CROWDED, REASONS, JsonDecoder
from birchstream_connectors.limits import CHUNK_ROWS
from birchstream_connectors.records import spans
from birchstream_connectors.source import SourceError

ONE_DOCUMENT = re.compile(rb"\s*(\[\s*\{|\{\s*\n\s*\")")
WHOLE_LINE = re.compile(rb"^\{.*\}\s*\n\{.*\}\s*$", re.MULTILINE)


def read(reading: Reading) -> Iterator[Piece]:
    text = Text(reading)
    sample = text.sample(lambda lines: True)
    if sample is None:
        return
    if ONE_DOCUMENT.match(sample) and not WHOLE_LINE.search(sample):
        fix = "jq -c '.[]'" if sample.lstrip().startswith(b"[") else "jq -c ."
        raise SourceError(f"{reading.name} is JSON, but not an object on each line. Convert it with: {fix}")
    yield from text.pieces(partial(_parse, JsonDecoder()))


def _parse(decoder: JsonDecoder, window: bytes, final: bool) -> Parsed | None:
    newlines = np.flatnonzero(np.frombuffer(window, np.uint8) == ord("\n"))
    unended = [len(window)] if final and not window.endswith(b"\n") else []
    bounds = np.concatenate([[0], newlines + 1, np.array(unended, np.int64)])[: CHUNK_ROWS + 1]
    if len(bounds) == 1:
        return None
    lines = spans(window, bounds)
    if (np.frombuffer(window, np.uint8)[bounds[:-1]] == codecs.BOM_UTF8[0]).any():  # files joined end to end
        lines = pa.array([line.removeprefix(codecs.BOM_UTF8) for line in lines.to_pylist()], lines.type)
    decoded = decoder.decode(lines)
    while REASONS[CROWDED] in decoded.reasons and len(lines) > 1:
        lines = lines[: (len(lines) + 3) // 4]
        decoded = decoder.decode(lines)
    raws = lines.take(decoded.bad)
    filled = pc.match_substring_regex(raws, r"\S").to_numpy(zero_copy_only=False)
    reasons = [reason for reason, keep in zip(decoded.reasons, filled, strict=True) if keep]
    size, n_lines = int(bounds[len(lines)]), min(len(lines), len(newlines))
    return Parsed(size, n_lines, decoded.table, decoded.kept, decoded.bad[filled], reasons, raws.filter(filled))
