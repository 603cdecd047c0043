"""Parse many JSON documents at once: exactly one row or one rejection for each.

A scan finds the bad ones and the types, and the columns are filled from its tape. Text is never taken for a date, and a
field of mixed types arrives as text. NaN is null, and a number in MongoDB's wrapping is that number.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors import json_scan as js
from birchstream_connectors.json_columns import columns
from birchstream_connectors.json_schema import Plan
from birchstream_connectors.limits import MAX_COLUMNS, MAX_RECORD_BYTES
from birchstream_connectors.records import TOO_LONG, Decoded, not_utf8, unpack

MONGO_NUMBER = r'\{\s*"\$number(?:Long|Int|Double|Decimal)"\s*:\s*"(-?\d[\d.eE+-]*|-?Infinity|NaN)"\s*\}'
"""How MongoDB's extended JSON wraps a number."""
OVERSIZE, NOT_UTF8, EMPTY, CROWDED = range(js.REPEATED_KEY + 1, js.REPEATED_KEY + 5)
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
}


class JsonDecoder:
    def decode(self, values: pa.LargeBinaryArray) -> Decoded:
        """Decode under 2 GiB of documents; a null counts as empty."""
        values = values.cast(pa.large_binary())
        values = values.fill_null(b"") if values.null_count else values
        if len(values) and (unpack(values)[0] == ord("$")).any():
            values = pc.replace_substring_regex(values, MONGO_NUMBER, r"\1")
        verdicts = np.zeros(len(values), np.uint8)
        table = self._scan_and_parse(values, verdicts) if len(values) else pa.table({})
        bad = np.flatnonzero(verdicts)
        return Decoded(table, np.flatnonzero(verdicts == 0), bad, [REASONS[code] for code in verdicts[bad].tolist()])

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
        if not len(kept):
            return pa.table({})
        table, twice = columns(data, scan, plan)
        verdicts[kept[twice]] = js.REPEATED_KEY
        return table.filter(~twice) if twice.any() else table
