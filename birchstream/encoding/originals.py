"""Rows as they arrived, as JSON text with dotted names.

Every cluster, frame and group asks for a few rows of each batch, so a kernel writes them straight from Arrow's buffers.
The text does not depend on the batch: a whole number has no point, even if other rows make its column one of floats.
"""

import functools
import json
import math
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, helper, inline, kernel, readonly
from birchstream.encoding.buffers import bit, byte, cells_of, peek, text_at, whole_characters, word
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.scrubbing import scrubbed
from birchstream.encoding.tables import TEXT, as_text, is_text, plain, rows_of, timeless
from birchstream_connectors.cells import as_json

MAX_CELL_BYTES = 16_384
"""A longer cell is cut."""

_TEXT, _INTEGER, _FLOAT, _JSON, _TIME, _UTC_TIME = range(6)
# A row of the kernel's table starts with a column's `Cells`. Those of a column that is taken hold only the wanted rows.
# `_NUMBERS` is the address of the values of floats, and for times the ticks of a second.
_KIND, _TAKEN, _NUMBERS, _ALWAYS, _BRACES = range(5, 10)
_QUOTE, _BACKSLASH, _OPEN, _CLOSE, _COMMA, _MINUS, _ZERO, _SPACE, _COLON, _POINT, _T, _Z = b'"\\{},-0 :.TZ'
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NULL, _UNICODE = (int.from_bytes(text, "little") for text in (b"null", b"\\u00"))


class Originals:
    """Writes rows of one flat table. A null is written only in the columns that are `always` shown, because whether a
    batch has any other depends on its other rows.
    """

    def __init__(self, columns: dict[str, Any], always: Collection[str], options: ColumnOptions) -> None:
        self._names, self._options = list(columns), options
        self._labels = _labels(tuple(columns))
        self._table = np.zeros((len(columns), _BRACES + 1), np.int64)
        self._table[:, _ALWAYS] = [name in always for name in columns]
        self._values = list(columns.values())
        self._count = min(map(len, self._values), default=math.inf)
        self._floats: dict[pa.DataType, dict[int, np.ndarray]] = {}
        self._others: list[int] = []
        for place, values in enumerate(self._values):
            kind = values.type
            if kind.id in (pa.lib.Type_DOUBLE, pa.lib.Type_FLOAT):
                self._floats.setdefault(kind, {})[place] = plain(values).to_numpy(zero_copy_only=False)
            elif is_text(kind) or kind.id == pa.lib.Type_INT64:
                self._values[place] = values = plain(values)
                self._table[place, : _KIND + 1] = *cells_of(values), _TEXT if is_text(kind) else _INTEGER
            elif kind.id == pa.lib.Type_TIMESTAMP:
                self._values[place] = values = plain(values)
                self._table[place, : _NUMBERS + 1] = (
                    *cells_of(values),
                    _UTC_TIME if kind.tz else _TIME,
                    False,
                    _TICKS[kind.unit],
                )
            else:
                self._others.append(place)

    def __call__(self, rows: np.ndarray) -> pa.Array:
        if len(rows) and not 0 <= rows.min() <= rows.max() < self._count:
            raise IndexError(f"The table has {self._count} rows.")
        table, held = self._table.copy(), list[Any]()  # The table has addresses, so what they point to is held.
        for columns in self._floats.values():
            numbers, places = np.array([values[rows] for values in columns.values()]), list(columns)
            text, numbers = pa.array(numbers.ravel()).cast(TEXT), numbers.astype(np.float64)
            table[places, : _NUMBERS + 1] = *cells_of(text), _FLOAT, True, numbers.ctypes.data
            table[places, 0] = np.arange(len(places)) * len(rows)
            held += text, numbers
        places, rows = self._others, readonly(rows, np.int64)
        for last in (False, True):
            for place in places:
                values = scrubbed(self._names[place], rows_of(self._values[place], rows), self._options)
                text, kind = _written(values)
                table[place, : _TAKEN + 1] = *cells_of(text), kind, True
                held.append(text)
            written = _lines(table, self._labels, rows)
            # Text with braces may be JSON that has an ignored field, and is written again without it.
            places = np.flatnonzero(table[:, _BRACES] & ~table[:, _TAKEN]).tolist()
            if last or not places:
                break
        return written.cast(pa.string())


@functools.lru_cache(maxsize=8)
def _labels(names: tuple[str, ...]) -> pa.Array:
    return pa.array([json.dumps(name, ensure_ascii=False) + ":" for name in names], pa.string())


def _written(values: pa.Array) -> tuple[pa.Array, int]:
    """Cells of any type as text, and whether that is JSON already."""
    kind = values.type
    if pa.types.is_nested(kind):
        cells = [cell if cell is None else _json(cell) for cell in values.cast(timeless(kind)).to_pylist()]
        return pa.array(cells, TEXT), _JSON
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return values.cast(TEXT), _JSON
    return (as_json(values), _JSON) if pa.types.is_floating(kind) else (as_text(values), _TEXT)


def _json(cell: Any) -> str:
    text = json.dumps(_tidied(cell), ensure_ascii=False, separators=(",", ":"), default=str)
    return text if len(text) <= MAX_CELL_BYTES else json.dumps(text[:MAX_CELL_BYTES], ensure_ascii=False)


def _tidied(cell: Any) -> Any:
    """A nested cell with its maps as objects, and without the null fields that other rows of its batch may add."""
    if isinstance(cell, list) and cell and isinstance(cell[0], tuple):
        cell = {str(key): item for key, item in cell}
    if isinstance(cell, dict):
        return {key: _tidied(item) for key, item in cell.items() if item is not None}
    if isinstance(cell, list):
        return list(map(_tidied, cell))
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell if math.isfinite(cell) else str(cell)
    return cell


def _lines(table: np.ndarray, labels: pa.Array, rows: np.ndarray) -> pa.Array:
    ends, size = np.zeros(len(rows) + 1, np.int64), len(rows) * (64 * len(table) + 256)
    while True:
        out = np.empty(size, np.uint8)
        _write(table, cells_of(labels), rows, out, ends)
        if ends[-1] <= size:
            return pa.LargeStringArray.from_buffers(len(rows), pa.py_buffer(ends), pa.py_buffer(out[: ends[-1]].copy()))
        size = int(ends[-1])


@inline
def _put(out: np.ndarray, at: int, letter: int) -> int:
    """Past the end of `out` nothing is written, but the count goes on, so that the caller learns the size."""
    if at < len(out):
        simd.put(out, at, letter)
    return at + 1


@inline
def _put_four(out: np.ndarray, at: int, letters: int) -> int:
    for place in range(4):
        at = _put(out, at, (letters >> 8 * place) & 255)
    return at


@helper
def _put_plain(out: np.ndarray, at: int, address: int, length: int) -> int:
    for place in range(length if at + length <= len(out) else 0):
        simd.put(out, at + place, byte(address, place))
    return at + length


@helper
def _put_integer(out: np.ndarray, at: int, number: int, digits: int) -> int:
    """Write a number with at least so many digits."""
    at = _put(out, at, _MINUS) if number < 0 else at
    rest = np.uint64(abs(number))
    while digits < 19 and rest >= np.uint64(10**digits):
        digits += 1
    for place in range(digits):
        _put(out, at + digits - 1 - place, _ZERO + int(rest % np.uint64(10)))
        rest //= np.uint64(10)
    return at + digits


@helper
def _put_time(out: np.ndarray, at: int, ticks: int, per_second: int) -> int:
    """Write ISO 8601. The date is found by Hinnant's `civil_from_days`, in years that start on 1 March."""
    seconds, fraction = divmod(ticks, per_second)
    days, second = divmod(seconds, 86_400)
    era, day = divmod(days + 719_468, 146_097)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    month = (5 * day + 2) // 153
    at = _put_integer(out, at, 400 * era + year + (month >= 10), as_index(4))
    parts = (month + 2) % 12 + 1, day - (153 * month + 2) // 5 + 1, second // 3600, second // 60 % 60, second % 60
    for place in range(5):
        at = _put_integer(
            out, _put(out, at, _MINUS if place < 2 else _T if place == 2 else _COLON), parts[place], as_index(2)
        )
    at = _put(out, at, _POINT) if fraction else at
    while fraction:
        per_second //= 10
        at, fraction = _put(out, at, _ZERO + fraction // per_second), fraction % per_second
    return at


@helper
def _put_text(out: np.ndarray, at: int, address: int, length: int) -> tuple[int, bool]:
    """Write a JSON string. Also return whether the text has both a brace and a quote."""
    at, brace, quote = _put(out, at, _QUOTE), False, False
    for place in range(whole_characters(address, length, MAX_CELL_BYTES)):
        letter = byte(address, place)
        brace, quote = brace | (letter == _OPEN), quote | (letter == _QUOTE)
        if letter < _SPACE:
            at = _put(out, _put_four(out, at, _UNICODE), _ZERO + (letter >> 4))
            letter = _ZERO + (letter & 15) + (39 if letter & 15 > 9 else 0)
        elif letter in (_QUOTE, _BACKSLASH):
            at = _put(out, at, _BACKSLASH)
        at = _put(out, at, letter)
    return _put(out, at, _QUOTE), brace & quote


@kernel
def _write(table: np.ndarray, labels: tuple, rows: np.ndarray, out: np.ndarray, ends: np.ndarray) -> None:
    at = 0
    for number in range(len(rows)):
        at = start = _put(out, at, _OPEN)
        for place in range(len(table)):
            column = table[place]
            cells, kind = (column[0], column[1], column[2], column[3], column[4]), column[_KIND]
            item = number if column[_TAKEN] else rows[number]
            value = peek(column[_NUMBERS], cells[0] + item, np.float64(0)) if kind == _FLOAT else 0.0
            null = np.isnan(value) or (cells[1] != 0 and not bit(cells[1], cells[0] + item))
            if null and not column[_ALWAYS]:
                continue
            at = _put_plain(out, _put(out, at, _COMMA) if at > start else at, *text_at(labels, place))
            if null:
                at = _put_four(out, at, _NULL)
            elif kind == _INTEGER:
                at = _put_integer(out, at, word(cells[3], 8 * (cells[0] + item)), as_index(1))
            elif kind >= _TIME:
                at = _put_time(out, _put(out, at, _QUOTE), word(cells[3], 8 * (cells[0] + item)), column[_NUMBERS])
                at = _put(out, _put(out, at, _Z) if kind == _UTC_TIME else at, _QUOTE)
            elif kind == _FLOAT and abs(value) < 2.0**53 and value == int(value):
                at = _put_integer(out, at, int(value), as_index(1))
            elif kind == _TEXT or np.isinf(value):
                at, braces = _put_text(out, at, *text_at(cells, item))
                column[_BRACES] |= braces
            else:
                at = _put_plain(out, at, *text_at(cells, item))
        at = ends[number + 1] = _put(out, at, _CLOSE)
