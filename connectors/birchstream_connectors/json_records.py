"""Parse many JSON documents at once: exactly one row or one rejection for each.

Documents that fit the last schema go straight to Arrow's parser. Any others are scanned first, which finds the
bad ones and the types. Text is never taken for a date, and a field of mixed types arrives as text. NaN is null,
and a number in MongoDB's wrapping is that number.
"""

import json
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from birchstream_connectors import json_scan as js
from birchstream_connectors.json_schema import Plan
from birchstream_connectors.limits import MAX_COLUMNS, MAX_RECORD_BYTES
from birchstream_connectors.records import TOO_LONG, Decoded, arrow_copy, not_utf8, spans, unpack

BLOCK_BYTES = 1 << 20
ARROW_DOCUMENT_BYTES = 1_000_000
"""Some versions of Arrow parse no longer document."""
MONGO_NUMBER = r'\{\s*"\$number(?:Long|Int|Double|Decimal)"\s*:\s*"(-?\d[\d.eE+-]*|-?Infinity|NaN)"\s*\}'
"""How MongoDB's extended JSON wraps a number."""
OVERSIZE, NOT_UTF8, EMPTY, CROWDED, UNREADABLE = range(js.REPEATED_KEY + 1, js.REPEATED_KEY + 6)
REASONS = {
    js.SYNTAX: "not valid JSON",
    js.NOT_OBJECT: "not a JSON object",
    js.TRAILING: "more follows the JSON object",
    js.TOO_DEEP: f"nested deeper than the limit of {js.MAX_DEPTH} levels",
    js.REPEATED_KEY: "a JSON object has the same key twice",
    OVERSIZE: TOO_LONG,
    NOT_UTF8: "not UTF-8 text",
    EMPTY: "empty",
    CROWDED: f"too many distinct field names (the limit is {MAX_COLUMNS:,}, and less among very many records)",
    UNREADABLE: "JSON that cannot be read as a row",
}


class JsonDecoder:
    """Decodes the batches of one stream, and remembers its schema between them. Not thread-safe."""

    def __init__(self) -> None:
        self._schema = pa.schema([])
        self._rows = 0
        self._clean = False

    def decode(self, values: pa.LargeBinaryArray) -> Decoded:
        """Decode under 2 GiB of documents; a null counts as empty. If each ends in a newline, none is copied."""
        values = values.cast(pa.large_binary())
        values = values.fill_null(b"") if values.null_count else values
        if len(values) and (unpack(values)[0] == ord("$")).any():
            values = pc.replace_substring_regex(values, MONGO_NUMBER, r"\1")
        verdicts = np.zeros(len(values), np.uint8)
        table = self._parse_as_before(values) if self._clean and len(values) else None
        if table is None:
            table = self._scan_and_parse(values, verdicts) if len(values) else pa.table({})
        bad = np.flatnonzero(verdicts)
        return Decoded(table, np.flatnonzero(verdicts == 0), bad, [REASONS[code] for code in verdicts[bad].tolist()])

    def _parse_as_before(self, values: pa.LargeBinaryArray) -> pa.Table | None:
        data, bounds = unpack(values)
        lengths = np.diff(bounds)
        if lengths.min() < 2 or lengths.max() > MAX_RECORD_BYTES or len(values) > 4 * self._rows + 1000:
            return None
        last = bounds[1:] - 1
        terminated = data[last] == js.NEWLINE
        last -= terminated
        last -= data[last] == js.RETURN
        # Lines in braces each give at least one row, so equal counts mean that none has slipped.
        if not ((data[bounds[:-1]] == js.OPEN_OBJECT) & (data[last] == js.CLOSE_OBJECT)).all():
            return None
        if not terminated.all():
            empty, newline = (pa.scalar(text, pa.large_binary()) for text in (b"", b"\n"))
            data, _ = unpack(pc.binary_join_element_wise(values, empty, newline))
        try:
            table = _parse(data, self._schema, lengths.max())
            table.validate(full=True)
        except pa.ArrowInvalid:
            return None
        return table if table.num_rows == len(values) else None

    def _scan_and_parse(self, values: pa.LargeBinaryArray, verdicts: np.ndarray) -> pa.Table:
        data, bounds = unpack(values)
        lengths = np.diff(bounds)
        verdicts[not_utf8(values)] = NOT_UTF8
        verdicts[lengths > MAX_RECORD_BYTES] = OVERSIZE
        verdicts[lengths == 0] = EMPTY
        while True:
            scan = js.scan(data, bounds[:-1], np.where(verdicts, bounds[:-1], bounds[1:]))
            verdicts[:] = np.where(verdicts, verdicts, scan.verdicts)
            plan = Plan(data, scan)
            if not len(plan.crowding):
                break
            crowding = np.flatnonzero(np.isin(scan.tape[:, js.FIELD], plan.crowding))
            verdicts[np.searchsorted(scan.first_values, crowding, side="right") - 1] = CROWDED

        kept = np.flatnonzero(verdicts == 0)
        self._clean = len(kept) == len(values) and not plan.edits.any()
        if not len(kept):
            return pa.table({})
        self._schema, self._rows = plan.schema, len(kept)
        # No edit more than triples a document: 1 becomes "1" or null, and is followed by a comma.
        lines = np.empty(3 * len(data) + len(kept), np.uint8)
        lines = lines[: js.rewrite(data, kept, scan.first_values, scan.tape, plan.edits, lines)]
        try:
            return _parse(lines, plan.schema, 3 * lengths[kept].max())
        except pa.ArrowInvalid:
            bounds = np.append(0, np.flatnonzero(lines == js.NEWLINE) + 1)
            return _bisect(spans(lines, bounds), kept, plan.schema, verdicts)


def _parse(lines: np.ndarray, schema: pa.Schema, longest: int) -> pa.Table:
    return pyarrow.json.read_json(
        pa.BufferReader(arrow_copy(lines)),
        pyarrow.json.ReadOptions(block_size=max(BLOCK_BYTES, longest + 2), use_threads=len(lines) > BLOCK_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
    )


def _bisect(lines: pa.LargeBinaryArray, indices: np.ndarray, schema: pa.Schema, verdicts: np.ndarray) -> pa.Table:
    """The last resort, for valid JSON that Arrow refuses, such as a long document or one key in two spellings."""
    data, _ = unpack(lines)
    try:
        return _parse(data, schema, len(data))
    except pa.ArrowInvalid:
        if len(lines) == 1:
            if len(data) >= ARROW_DOCUMENT_BYTES:
                with suppress(pa.ArrowException):
                    return pa.Table.from_pylist([json.loads(data.tobytes())], schema)
            verdicts[indices] = UNREADABLE
            return schema.empty_table()
    halves = slice(len(lines) // 2), slice(len(lines) // 2, None)
    return pa.concat_tables(_bisect(lines[half], indices[half], schema, verdicts) for half in halves)
