"""Zeek's logs: cells between tabs, under lines that start with # and give their names and types."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.files.formats.logs.layout import Columns, Layout, Sample, unless
from birchstream_connectors.source import SourceError
from birchstream_connectors.tables import distinct

TYPES = dict.fromkeys(("count", "int", "port"), pa.int64()) | dict.fromkeys(
    ("double", "interval", "time"), pa.float64()
)


class Zeek(Layout):
    fault = "does not have the cells that #fields names"
    traces = False
    comment = "#"

    def __init__(self, sample: Sample) -> None:
        header: dict[str, list[str]] = {}
        for line in sample.lines.to_pylist():
            key, *values = line.split("\t")
            header.setdefault(key, values)
        if not header.get("#fields"):
            raise SourceError("a Zeek log needs a line of #fields, with tabs between them")
        self._names = distinct(header["#fields"])
        self._types = dict(zip(self._names, header.get("#types", []), strict=False))
        self._blanks = [*(header.get("#unset_field") or ["-"]), *(header.get("#empty_field") or ["(empty)"])]

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        cells = pc.split_pattern(lines, "\t")
        bounds = cells.offsets.to_numpy()
        fits = (np.diff(bounds) == len(self._names)) & ~pc.starts_with(lines, "#").to_numpy(zero_copy_only=False)
        return {
            name: _typed(unless(cells.values.take(pa.array(bounds[:-1] + at, mask=~fits)), *self._blanks), kind)
            for at, name in enumerate(self._names)
            for kind in [self._types.get(name, "time" if name == "ts" else "")]
        }, fits


def _typed(cells: pa.Array, kind: str) -> pa.Array:
    """The cells in their declared type, or as text if one of them is not of it."""
    with suppress(pa.ArrowInvalid):
        if kind == "bool" and pc.is_in(cells.drop_null(), pa.array(["T", "F"], cells.type)).false_count == 0:
            return pc.equal(cells, "T")
        if kind == "time":
            return pc.round(pc.multiply(cells.cast(TYPES[kind]), 1e6)).cast(pa.int64()).cast(pa.timestamp("us", "UTC"))
        if kind in TYPES:
            return cells.cast(TYPES[kind])
    return cells
