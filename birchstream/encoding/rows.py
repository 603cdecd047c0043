"""One pass from Arrow's buffers to checked rows.

The kernel walks a record batch through Arrow's C data interface, so a call costs no Python for each column. It
works a tile of rows at a time: each column's cells are staged as float64, checked and transformed, and eight
columns together are turned into rows.
"""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from numba.cpython.unsafe.numbers import trailing_zeros

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream._kernels.threads import over_rows
from birchstream.encoding.buffers import bit, peek, word
from birchstream.tree.panels import aligned, padded
from birchstream.tree.rows import LARGEST

FLOAT64, FLOAT32, INT64, INT32, BOOLEAN = range(5)
NATIVE = {pa.float64(): FLOAT64, pa.float32(): FLOAT32, pa.int64(): INT64, pa.int32(): INT32, pa.bool_(): BOOLEAN}
"""The types that the kernel reads as they are."""
SCALAR, VECTOR = range(2)
STEP = np.dtype(
    [(name, np.int64) for name in ("child", "type", "shape", "start", "size")] + [("origin", "f8"), ("knee", "f8")]
)
"""How one child of a batch becomes the slots from `start` on."""
FINE, EMPTY = -1, -2
"""A row's fault is one of these, or the number of the last step that met a bad value."""

_TILE = 64
_ROOT_OF_A_HALF, _BITS_OF_2_TO_52 = np.array([0.5**0.5, 2.0**52]).view(np.int64).tolist()
_EXPONENT_BITS = -(2**52)
# Byte offsets in the interface's `struct ArrowArray`.
_NULL_COUNT, _OFFSET, _BUFFERS, _CHILDREN = 8, 16, 40, 48

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def fill(table: pa.Table, steps: np.ndarray, width: int, threads: int) -> tuple[np.ndarray, np.ndarray, bool]:
    """The table's rows with the steps' slots written, each row's fault, and whether any cell is null."""
    # Arrow's allocator reuses its pages, where a fresh NumPy array would fault each one in.
    rows = np.frombuffer(pa.allocate_buffer(len(table) * width * 8), np.float64).reshape(len(table), width)
    if not len(steps):
        return rows, np.full(len(table), EMPTY, np.int32), False
    faults = np.empty(len(table), np.int32)
    nulls, done = False, 0
    for batch in table.to_batches():
        nulls |= _fill_batch(batch, steps, rows[done : done + len(batch)], faults[done : done + len(batch)], threads)
        done += len(batch)
    return rows, faults, nulls


def _fill_batch(batch: pa.RecordBatch, steps: np.ndarray, rows: np.ndarray, faults: np.ndarray, threads: int) -> bool:
    _, capsule = batch.__arrow_c_array__()
    address = _capsule_pointer(capsule, b"arrow_array")
    room = padded(max(_TILE, int(steps["size"].max()))) + WIDE_LANES

    def task(start: int, stop: int) -> bool:
        return _fill(address, steps, start, stop, aligned((WIDE_LANES, room), np.float64), rows, faults)

    return any(over_rows(task, len(rows), rows.shape[1] // 4, threads))


@inline
def _validity(array: int) -> int:
    """The address of an array's validity bits, or zero if it has no null."""
    return word(word(array, _BUFFERS), 0) if word(array, _NULL_COUNT) else 0


@inline
def _copy(data: int, like: Any, first: int, count: int, cells: np.ndarray) -> None:
    for cell in range(count):
        simd.put(cells, cell, peek(data, first + cell, like))


@helper
def _stage(array: int, kind: int, first: int, count: int, cells: np.ndarray) -> tuple[bool, bool]:
    """Copy `count` values to `cells`, NaN for null. Return whether any is null, and whether any is bad."""
    first += word(array, _OFFSET)
    data = word(word(array, _BUFFERS), 8)
    if kind == FLOAT64:
        _copy(data, np.float64(0), first, count, cells)
        # The processor follows only a few columns by itself. Any array serves as the base of an address.
        ahead = (data - np.int64(cells.ctypes.data)) // 8 + first + count
        for cell in range(0, count, WIDE_LANES):
            simd.prefetch(cells, ahead + cell)
    elif kind == FLOAT32:
        _copy(data, np.float32(0), first, count, cells)
    elif kind == INT64:
        _copy(data, np.int64(0), first, count, cells)
    elif kind == INT32:
        _copy(data, np.int32(0), first, count, cells)
    else:
        for cell in range(count):
            simd.put(cells, cell, bit(data, first + cell))
    validity = _validity(array)
    cell = 0 if validity else count
    while cell < count:
        # The bits of this cell and of the rest of its byte, set for a null.
        skipped = (first + cell) & 7
        missing = (255 - peek(validity, (first + cell) >> 3, np.uint8(0))) >> skipped
        while missing:
            simd.put(cells, cell + trailing_zeros(missing), np.nan)
            missing &= missing - 1
        cell += 8 - skipped
    nulls = bad = False
    for cell in range(count):
        nulls |= np.isnan(simd.get(cells, cell))
        bad |= abs(simd.get(cells, cell)) > LARGEST
    return nulls, bad


@inline
def _log(x: simd.Vector) -> simd.Vector:
    """The natural logarithm of positive finite lanes, as e ln 2 + 2 atanh((m - 1) / (m + 1)) for x = m 2^e."""
    exponent = (simd.bits(x) - _ROOT_OF_A_HALF) & _EXPONENT_BITS
    mantissa = simd.bits(simd.bits(x) - exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = simd.splat(2 / 19)
    for power in (17, 15, 13, 11, 9, 7, 5, 3, 1):
        series = simd.fma(series, ratio * ratio, 2 / power)
    # A whole number added to the bits of 2^52 is added to its value.
    power_of_two = simd.bits(exponent / 2**52 + _BITS_OF_2_TO_52) - 2.0**52
    return simd.fma(power_of_two, np.log(2.0), ratio * series)


@helper
def _bend(cells: np.ndarray, count: int, origin: float, knee: float) -> None:
    """Apply asinh((x - origin) / knee). The C library's takes ten times as long, and differs between machines."""
    for cell in range(0, count, WIDE_LANES):
        x = (simd.load(cells, cell) - origin) / knee
        size = simd.minimum(simd.maximum(x, 0.0 - x), 1e150)
        bent = _log(size + simd.sqrt(simd.fma(size, size, 1.0)))
        simd.store(cells, cell, simd.where(x > 0.0, bent, simd.where(x < 0.0, 0.0 - bent, x)))


@helper
def _write_vector(array: int, step: Any, number: int, row: int, cells: np.ndarray, out: tuple) -> bool:
    rows, faults = out
    at, validity = row + word(array, _OFFSET), _validity(array)
    to = row * rows.shape[1] + step.start
    if validity and not bit(validity, at):
        for cell in range(step["size"]):
            simd.put(rows, to + cell, np.nan)
        return True
    nulls, bad = _stage(word(word(array, _CHILDREN), 0), step.type, at * step["size"], step["size"], cells)
    if bad:
        faults[row] = number
    for cell in range(step["size"]):
        simd.put(rows, to + cell, simd.get(cells, cell))
    return nulls


@inline
def _write_across(cells: np.ndarray, columns: int, count: int, rows: np.ndarray, to: int) -> None:
    """Write the first `count` cells of some staged columns side by side, from the flat index `to` down."""
    width, stride = rows.shape[1], cells.shape[1]
    for first in range(0, count, WIDE_LANES):
        simd.transpose(cells, first, stride)
        for place in range(min(WIDE_LANES, count - first)):
            at = to + (first + place) * width
            simd.prefetch(rows, at + _TILE * width)
            simd.store_first(rows, at, simd.load(cells, place * stride + first), columns)


@inline
def _is_empty(rows: np.ndarray, row: int, steps: np.ndarray) -> bool:
    for number in range(len(steps)):
        for slot in range(steps[number].start, steps[number].start + steps[number]["size"]):
            if not np.isnan(rows[row, slot]):
                return False
    return True


@kernel
def _fill(
    batch: int, steps: np.ndarray, start: int, stop: int, cells: np.ndarray, rows: np.ndarray, faults: np.ndarray
) -> bool:
    any_nulls = False
    for first in range(start, stop, _TILE):
        last, nulls = min(first + _TILE, stop), False
        count, staged = last - first, 0
        for row in range(first, last):
            simd.put(faults, row, FINE)
        for number in range(len(steps)):
            step, column = steps[number], cells[staged]
            array = word(word(batch, _CHILDREN), 8 * step.child)
            if step["shape"] == VECTOR:
                for row in range(first, last):
                    nulls |= _write_vector(array, step, number, row, column, (rows, faults))
                continue
            some_null, bad = _stage(array, step.type, first, count, column)
            nulls |= some_null
            for cell in range(count if bad else 0):
                if abs(column[cell]) > LARGEST:
                    faults[first + cell] = number
            if step.knee > 0:
                _bend(column, count, step.origin, step.knee)
            to = first * rows.shape[1] + step.start
            after = steps[min(number + 1, len(steps) - 1)]
            if staged + 1 < len(cells) and after["shape"] == SCALAR and after.start == step.start + 1:
                staged += 1
            else:
                _write_across(cells, staged + 1, count, rows, to - staged)
                staged = 0
        any_nulls |= nulls
        for row in range(first, last if nulls else first):
            if _is_empty(rows, row, steps):
                faults[row] = EMPTY
    return any_nulls
