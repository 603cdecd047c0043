"""One pass from Arrow's buffers to checked rows.

The kernel walks a record batch through Arrow's C data interface, so a call costs no Python for each column. It
works a tile of rows at a time: each column's cells are staged as float64, checked, transformed and written across.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from birchstream import simd
from birchstream.jit import helper, inline, kernel
from birchstream.simd import WIDE_LANES
from birchstream.threads import over_rows

FLOAT64, FLOAT32, INT64, INT32, BOOLEAN = range(5)
NATIVE = {pa.float64(): FLOAT64, pa.float32(): FLOAT32, pa.int64(): INT64, pa.int32(): INT32, pa.bool_(): BOOLEAN}
"""The types that the kernel reads as they are."""
SCALAR, ONE_HOT, VECTOR = range(3)
STEP = np.dtype(
    [(name, np.int64) for name in ("child", "type", "shape", "start", "size")] + [("origin", "f8"), ("knee", "f8")]
)
"""How one child of a batch becomes the slots from `start` on."""
FINE, EMPTY = -1, -2
"""A row's fault is one of these, or the number of the first step that met a bad value."""

_LARGEST = 1e100
_TILE = 64
# Byte offsets in the interface's `struct ArrowArray`.
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 8, 16, 40, 48

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def fill(table: pa.Table, steps: np.ndarray, width: int, threads: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The table's rows, each row's fault, and whether any cell is null."""
    # Arrow's allocator reuses its pages, where a fresh NumPy array would fault each one in.
    rows = np.frombuffer(pa.allocate_buffer(len(table) * width * 8), np.float64).reshape(len(table), width)
    faults = np.empty(len(table), np.int32)
    nulls, done = False, 0
    for batch in table.to_batches():
        nulls |= _fill_batch(batch, steps, rows[done : done + len(batch)], faults[done : done + len(batch)], threads)
        done += len(batch)
    return rows, faults, nulls


def _fill_batch(batch: pa.RecordBatch, steps: np.ndarray, rows: np.ndarray, faults: np.ndarray, threads: int) -> bool:
    _, capsule = batch.__arrow_c_array__()
    address = _capsule_pointer(capsule, b"arrow_array")
    room = max(_TILE, int(steps["size"].max())) + WIDE_LANES

    def task(start: int, stop: int) -> bool:
        return _fill(address, steps, start, stop, np.zeros(room), rows, faults)

    return any(over_rows(task, len(rows), rows.shape[1] // 4, threads))


@intrinsic
def _peek(_: Any, address: Any, index: Any, kind: Any) -> Any:
    """Item `index` of the C array of `kind` at `address`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.inttoptr(arguments[0], context.get_value_type(kind.dtype).as_pointer())
        return builder.load(builder.gep(items, [arguments[1]]), align=1)

    return kind.dtype(types.int64, types.int64, kind), generate


@inline
def _word(address: int, offset: int) -> int:
    return _peek(address + offset, 0, np.int64)


@inline
def _bit(address: int, index: int) -> int:
    return (_peek(address, index >> 3, np.uint8) >> (index & 7)) & 1


@inline
def _validity(array: int) -> int:
    """The address of an array's validity bits, or zero if it has no null."""
    return _word(_word(array, _BUFFERS), 0) if _word(array, _NULL_COUNT) else 0


@helper
def _stage(array: int, kind: int, first: int, count: int, cells: np.ndarray) -> bool:
    """Copy `count` values to `cells`, NaN for null. True if all are ordinary numbers."""
    first += _word(array, _OFFSET)
    data = _word(_word(array, _BUFFERS), 8)
    if kind == FLOAT64:
        for cell in range(count):
            simd.put(cells, cell, _peek(data, first + cell, np.float64))
    elif kind == FLOAT32:
        for cell in range(count):
            simd.put(cells, cell, _peek(data, first + cell, np.float32))
    elif kind == INT64:
        for cell in range(count):
            simd.put(cells, cell, _peek(data, first + cell, np.int64))
    elif kind == INT32:
        for cell in range(count):
            simd.put(cells, cell, _peek(data, first + cell, np.int32))
    else:
        for cell in range(count):
            simd.put(cells, cell, _bit(data, first + cell))
    validity = _validity(array)
    if validity:
        for cell in range(count):
            simd.put(cells, cell, simd.get(cells, cell) if _bit(validity, first + cell) else np.nan)
    ordinary = True
    for cell in range(count):
        ordinary &= abs(simd.get(cells, cell)) <= _LARGEST
    return ordinary


@inline
def _note(value: float, step: int, faults: np.ndarray, row: int) -> bool:
    """Blame the step if it is the first in the row to meet a bad value. True if the value is null."""
    if abs(value) > _LARGEST and faults[row] == FINE:
        faults[row] = step
    return value != value


@helper
def _bend(cells: np.ndarray, count: int, origin: float, knee: float) -> None:
    for cell in range(count):
        cells[cell] = np.arcsinh((cells[cell] - origin) / knee)


@helper
def _write_vector(array: int, step: Any, number: int, row: int, cells: np.ndarray, out: tuple) -> bool:
    rows, faults = out
    at, validity = row + _word(array, _OFFSET), _validity(array)
    to, nulls = row * rows.shape[1] + step.start, False
    if validity and not _bit(validity, at):
        for cell in range(step["size"]):
            simd.put(rows, to + cell, np.nan)
        return True
    if not _stage(_word(_word(array, _CHILDREN), 0), step.type, at * step["size"], step["size"], cells):
        for cell in range(step["size"]):
            nulls |= _note(cells[cell], number, faults, row)
    for cell in range(step["size"]):
        simd.put(rows, to + cell, simd.get(cells, cell))
    return nulls


@helper
def _write_tile(array: int, step: Any, number: int, first: int, count: int, cells: np.ndarray, out: tuple) -> bool:
    rows, faults = out
    width, nulls = rows.shape[1], False
    if not _stage(array, step.type, first, count, cells):
        for cell in range(count):
            nulls |= _note(simd.get(cells, cell), number, faults, first + cell)
    if step.knee > 0:
        _bend(cells, count, step.origin, step.knee)
    to, size = first * width + step.start, step["size"]
    if step["shape"] == SCALAR:
        for cell in range(count):
            simd.put(rows, to + cell * width, simd.get(cells, cell))
        return nulls
    for cell in range(count):
        code = simd.get(cells, cell)
        for slot in range(0, size, WIDE_LANES):
            simd.store_first(rows, to + cell * width + slot, simd.splat(code * 0.0), size - slot)
        if code == code:
            simd.put(rows, to + cell * width + int(code), 1.0)
    return nulls


@kernel
def _fill(
    batch: int, steps: np.ndarray, start: int, stop: int, cells: np.ndarray, rows: np.ndarray, faults: np.ndarray
) -> bool:
    any_nulls = False
    for first in range(start, stop, _TILE):
        last, nulls = min(first + _TILE, stop), False
        for row in range(first, last):
            simd.put(faults, row, FINE)
        for number in range(len(steps)):
            step = steps[number]
            array = _peek(_word(batch, _CHILDREN), step.child, np.int64)
            if step["shape"] == VECTOR:
                for row in range(first, last):
                    nulls |= _write_vector(array, step, number, row, cells, (rows, faults))
            else:
                nulls |= _write_tile(array, step, number, first, last - first, cells, (rows, faults))
        any_nulls |= nulls
        for row in range(first, last if nulls else first):
            slot = 0
            while slot < rows.shape[1] and np.isnan(rows[row, slot]):
                slot += 1
            if slot == rows.shape[1]:
                faults[row] = EMPTY
    return any_nulls
