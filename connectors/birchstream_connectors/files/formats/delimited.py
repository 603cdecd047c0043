"""CSV, TSV and their kin.

A column is typed where that loses nothing, or where it is plainly a measure; else it is text."""

import codecs
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from birchstream_connectors.cells import DECIMAL_COMMAS, SPELLED_NUMBERS
from birchstream_connectors.files.formats import delimited_scan, dialect
from birchstream_connectors.files.formats.header import FIGURE
from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.files.text import Parsed, Text
from birchstream_connectors.limits import MAX_RECORD_BYTES
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.records import NOT_UTF8, TOO_LONG, arrow_copy, not_utf8, spans
from birchstream_connectors.source import SourceError

BLOCK_BYTES = 1 << 20
NUMBER = re.compile(r"-?(0|[1-9]\d*|(?=\.\d))(\.\d*)?([eE][-+]?\d+)?")
FRACTION = re.compile(r"-?\d*\.\d+([eE][-+]?\d+)?")
DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+")
SURE_POINT = re.compile(r"-?[\d,]*\.(\d\d?|\d{4,})")
SURE_COMMA = re.compile(r"-?[\d.]+,(\d\d?|\d{4,})")
MEASURE_VALUES = 100
MEASURE_COLUMNS = 50
"""Decimals with more distinct values than that, or in this many columns, are measures, whose spelling means nothing."""
CODE = r"^(\+|-?0[^.]|-?\d{16,}$|\d+[eE]\d+$)"
"""What a number would not give back as it was written: a phone number, 007, a long id, 12E3."""
TOTALS = re.compile(rb'"?((grand )?totals?|sum):?"?[,;|\t]', re.IGNORECASE)


def read(reading: Reading) -> Iterator[Piece]:
    text = Text(reading)
    yield from pieces(text, text.sample(dialect.enough, reading.options.skip_rows or 0))


def pieces(text: Text, sample: bytes | None) -> Iterator[Piece]:
    reading = text.reading
    layout = sample and dialect.sniff(reading.name, sample, reading.options)
    if layout:
        yield from text.pieces(Parser(layout, reading.options).parse, layout.data_start)
    elif sample and (not text.ended or text.window.partition(sample)[2].strip()) and not reading.growing:
        raise SourceError(f"{reading.name} has no table in its first lines. Say where it starts with --skip-rows.")


class Parser:
    def __init__(self, layout: dialect.Dialect, options: SourceOptions) -> None:
        self._layout, self._quote = layout, options.quote
        columns = {name: [row[index] for row in layout.rows if row[index]] for index, name in enumerate(layout.names)}
        # Beside decimal commas, 1.234 may well be a thousand and more.
        cells = [cell for row in layout.rows for cell in row]
        self._points_are_decimal = layout.delimiter == "," or not any(map(DECIMAL_COMMA.fullmatch, cells))
        self._decimal_commas = (
            not self._points_are_decimal
            and not _count(SURE_POINT, cells)
            and (layout.delimiter == ";" or _count(SURE_COMMA, cells) > 0)
        )
        numbers = {name: _count(NUMBER, cells) for name, cells in columns.items()}
        self._text = set(options.as_text) | {
            name
            for name, cells in columns.items()
            if 2 * numbers[name] < len(cells) or (numbers[name] < len(cells) and _count(DECIMAL_COMMA, cells))
        }
        decimals = {
            name: set(cells)
            for name, cells in columns.items()
            if self._points_are_decimal and numbers[name] == len(cells) and any(map(FRACTION.fullmatch, cells))
        }
        self._floats = {
            name
            for name, values in decimals.items()
            if len(decimals) >= MEASURE_COLUMNS or MEASURE_VALUES < len(values) == len(set(map(float, values)))
        } - self._text
        self._numeric = np.array([_start_like_numbers(cells[:50]) for cells in columns.values()])
        self._totals_are_data = any(TOTALS.match(f"{row[0]},".encode()) for row in layout.rows[:-1])

    def parse(self, window: bytes, final: bool) -> Parsed | None:
        width = len(self._layout.names)
        records = delimited_scan.split(window, final, self._layout.delimiter, self._quote, self._numeric)
        if not len(records.cells):
            return None
        size, raws = int(records.bounds[-1]), spans(window, records.bounds)
        reasons = self._faults(records, raws, final and size == len(window))
        bad = np.array(sorted(reasons), np.int64)
        good = records.cells == width
        good[bad] = False

        data, lengths = np.frombuffer(window, np.uint8, size), np.diff(records.bounds)
        if records.padding is not None or not good.all():
            keep = np.repeat(good, lengths)
            data = data[keep if records.padding is None else keep & ~records.padding[:size]]
        table = pa.table({})
        if good.any():
            table = self._table(
                arrow_copy(data),
                lengths.max(),
                bool((np.diff(records.lines) > 1).any() or self._quote.encode() in raws[-1].as_py()),
            )
        lines = records.lines[:-1]
        why = [reasons[index] for index in bad.tolist()]
        return Parsed(size, int(records.lines[-1]), table, lines[good], lines[bad], why, raws.take(bad))

    def _faults(self, records: delimited_scan.Records, raws: pa.LargeBinaryArray, last: bool) -> dict[int, str]:
        """Why each bad record is bad."""
        width, cells, header = len(self._layout.names), records.cells, self._layout.header
        ragged = np.flatnonzero((cells != width) & (cells != delimited_scan.BLANK))
        reasons = {
            index: "a quote is not closed"
            if found == delimited_scan.OPEN_QUOTE
            else f"expected {width} cells, found {found}"
            for index, found in zip(ragged.tolist(), cells[ragged].tolist(), strict=True)
        }
        reasons |= dict.fromkeys(not_utf8(raws), NOT_UTF8)
        reasons |= dict.fromkeys(np.flatnonzero(np.diff(records.bounds) > MAX_RECORD_BYTES).tolist(), TOO_LONG)
        if header and not FIGURE.fullmatch(self._layout.names[-1]):
            for written in (header, codecs.BOM_UTF8 + header):
                for index in pc.indices_nonzero(pc.starts_with(raws, written)).to_pylist():
                    if raws[index].as_py().rstrip(b"\r\n") == written:
                        reasons[index] = "the header again"
        if last and not self._totals_are_data and cells.any():
            index = int(np.flatnonzero(cells)[-1])
            if TOTALS.match(raws[index].as_py()):
                reasons[index] = "a row of totals"
        return reasons

    def _table(self, data: pa.Buffer, longest: int, multiline: bool) -> pa.Table:
        names = self._layout.names

        def parse(floats: set[str]) -> pa.Table:
            types = {name: pa.float64() if name in floats else pa.string() for name in names}
            return pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=max(BLOCK_BYTES, 2 * longest, 1024 * len(names))
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._layout.delimiter, quote_char=self._quote or False, newlines_in_values=multiline
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
                ),
            )

        try:
            table = parse(self._floats)
        except pa.ArrowInvalid:
            table, self._floats = parse(set()), set()
        columns, fields = table.columns, list(table.schema)
        for index, name in enumerate(names):
            notes = None
            if name not in self._text and name not in self._floats:
                columns[index], notes = self._typed(name, columns[index])
            if self._decimal_commas and columns[index].type == pa.string():
                notes = DECIMAL_COMMAS
            if notes or columns[index].type != fields[index].type:
                fields[index] = pa.field(name, columns[index].type, metadata=notes)
        return pa.table(columns, pa.schema(fields))

    def _typed(self, name: str, cells: pa.ChunkedArray) -> tuple[pa.ChunkedArray, dict[bytes, bytes] | None]:
        """The column, and its metadata."""
        if cells.null_count == len(cells):
            return pa.chunked_array([pa.nulls(len(cells))]), None
        bare = pc.ascii_trim_whitespace(cells)
        if (integers := _cast(bare, pa.int64())) is not None:
            codes = pc.and_(pc.less(bare, "1"), pc.not_equal(bare, "0"))
            suspects = bare.filter(pc.and_not(codes, pc.less(integers, 0)))
            return cells if len(suspects) else integers, None
        if not self._points_are_decimal or _cast(bare[:64], pa.float64()) is None:
            return cells, None
        spellings = pc.unique(bare).drop_null()
        values = _cast(spellings, pa.float64())
        if values is None or pc.any(pc.match_substring_regex(spellings, CODE)).as_py():
            return cells, None
        if MEASURE_VALUES < len(values) <= 1.01 * len(pc.unique(values)):
            self._floats.add(name)
        elif values.cast(pa.string()) != spellings:
            return cells, SPELLED_NUMBERS
        return bare.cast(pa.float64()), None


def _start_like_numbers(cells: list[str]) -> bool:
    return 0 < len(cells) <= 1.1 * sum(cell[0] in "0123456789+-." for cell in cells)


def _count(pattern: re.Pattern[str], cells: list[str]) -> int:
    return len(list(filter(pattern.fullmatch, cells)))


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        cells[:64].cast(kind)  # a cast that fails is slow, so try a few first
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
