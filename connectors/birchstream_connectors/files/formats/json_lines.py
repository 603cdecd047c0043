"""JSON objects: as a rule one on each line, but also run together, indented, in an array, or in batches."""

import codecs
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.files.formats import json_documents
from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.files.text import SAMPLE_BYTES, Parsed, Text, line_bounds
from birchstream_connectors.json_records import CROWDED, REASONS, JsonDecoder
from birchstream_connectors.limits import MAX_EXPANDED_BYTES
from birchstream_connectors.otlp import unbatched
from birchstream_connectors.records import Decoded, concatenated, spans

THREAD_BYTES = 1 << 20
"""The least that is worth a thread."""
ONE_DOCUMENT = re.compile(rb"\s*(\[\s*\{|\{\s*\n\s*\")")
ENVELOPE = re.compile(rb'\s*\{\s*"Records"\s*:\s*\[')
WHOLE_LINE = re.compile(rb"^\{.*\}\s*\n\{.*\}\s*$", re.MULTILINE)


def read(reading: Reading) -> Iterator[Piece]:
    text = Text(reading)
    sample = text.sample(lambda start: b"\n" in start or len(json_documents.split(start, False)[0]) > 0, unended=True)
    if sample is None:
        return
    text.in_lines = "ending" not in reading.cursor if reading.cursor else _is_in_lines(sample)
    yield from text.pieces(partial(_parse_lines if text.in_lines else _parse_objects, JsonDecoder()))


def _is_in_lines(sample: bytes) -> bool:
    if ENVELOPE.match(sample) or (ONE_DOCUMENT.match(sample) and not WHOLE_LINE.search(sample)):
        return False
    start = sample[:SAMPLE_BYTES]
    return b"\n" in sample and len(json_documents.split(start, False)[0]) < 1.5 * max(1, start.count(b"\n"))


def _parse_lines(decoder: JsonDecoder, window: bytes, final: bool) -> Parsed | None:
    bounds = line_bounds(window, final)
    if len(bounds) == 1 and window.endswith(b"}") and json_documents.split(window, False)[1].tolist() == [len(window)]:
        bounds = line_bounds(window, True)  # a whole object need not wait for a line end that may never come
    if len(bounds) == 1:
        return None
    lines = spans(window, bounds)
    if (np.frombuffer(window, np.uint8)[bounds[:-1]] == codecs.BOM_UTF8[0]).any():  # files joined end to end
        lines = pa.array([line.removeprefix(codecs.BOM_UTF8) for line in lines.to_pylist()], lines.type)
    decoded, count = _decoded(decoder, lines)
    raws = lines.take(decoded.bad)
    filled = pc.match_substring_regex(raws, r"\S").to_numpy(zero_copy_only=False)
    reasons = [reason for reason, keep in zip(decoded.reasons, filled, strict=True) if keep]
    size = int(bounds[count])
    n_lines = count - (window[size - 1] != ord("\n"))
    return Parsed(size, n_lines, decoded.table, decoded.kept, decoded.bad[filled], reasons, raws.filter(filled))


def _parse_objects(decoder: JsonDecoder, window: bytes, final: bool) -> Parsed | None:
    starts, ends = json_documents.split(window, final)
    if not len(starts):
        return None
    objects = spans(window, np.column_stack([starts, ends]).ravel()).take(np.arange(0, 2 * len(starts), 2))
    (table, kept, bad, reasons), count = _decoded(decoder, objects)
    return Parsed(int(ends[count - 1]), count, table, kept, bad, reasons, objects.take(bad), int(ends[0]))


def _decoded(decoder: JsonDecoder, documents: pa.LargeBinaryArray) -> tuple[Decoded, int]:
    """As many of the documents as one table has room for, and their number."""
    threads = min(pa.cpu_count(), documents.nbytes // THREAD_BYTES, len(documents))
    if threads < 2:
        return _fitting(decoder, documents)
    step = -(-len(documents) // threads)
    shares = [documents[start : start + step] for start in range(0, len(documents), step)]
    with ThreadPoolExecutor(threads) as pool:
        parts, counts = zip(*pool.map(partial(_fitting, decoder), shares), strict=True)
    tables = [part.table for part in parts]
    # Tables with unlike fields grow when they are joined, by the nulls of all the others' fields.
    alike = all(table.schema == tables[0].schema for table in tables)
    if sum(counts) == len(documents) and (alike or threads * sum(one.nbytes for one in tables) < MAX_EXPANDED_BYTES):
        return concatenated(parts, counts), len(documents)
    return parts[0], counts[0]


def _fitting(decoder: JsonDecoder, documents: pa.LargeBinaryArray) -> tuple[Decoded, int]:
    decoded = decoder.decode(documents)
    while REASONS[CROWDED] in decoded.reasons and len(documents) > 1:
        documents = documents[: (len(documents) + 3) // 4]
        decoded = decoder.decode(documents)
    return unbatched(decoded, documents), len(documents)
