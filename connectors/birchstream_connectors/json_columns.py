"""Arrow columns from the tape of scanned JSON documents.

The types of a `Plan` are numbered in pre-order, as nodes. A node has a slot for each row, or for each element of its
array, and one pass over the tape fills the slots of all nodes. The documents are valid, so no syntax is checked here.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels.jit import helper, inline, kernel
from birchstream_connectors import json_scan as js
from birchstream_connectors.json_scan import END, FIELD, KIND, START
from birchstream_connectors.json_schema import Plan

ABSENT, NULL, FILLED, INEXACT = range(4)
"""The states of a slot. An inexact one holds the place on the tape of a number that is left to Arrow to round."""
POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""Those that a float holds exactly. With an exact mantissa, one division or product rounds correctly (Clinger)."""
EXACT_MANTISSA = 2**53
FULL = np.uint64(2**63 // 10)
"""An integer above this has no room for another digit."""
UNESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)
KINDS = {pa.float64().id: js.FLOAT, pa.int64().id: js.INTEGER, pa.bool_().id: js.BOOLEAN, pa.string().id: js.STRING}

int64: Any = np.int64


def columns(data: np.ndarray, scan: js.Scan, plan: Plan) -> tuple[pa.Table, np.ndarray]:
    """A row for each accepted document, and which of those rows have one key twice, in two spellings."""
    rows = int(np.count_nonzero(scan.verdicts == js.FINE))
    layout: list[tuple[int, int, int]] = []
    _lay_out(pa.struct(plan.schema), -1, rows, plan, layout)
    kinds, parents, sizes = np.array(layout, np.int64).T.copy()
    starts = np.append(0, sizes.cumsum())
    slots = np.frombuffer(pa.allocate_buffer(8 * starts[-1]), np.int64)  # Arrow's pool reuses its pages.
    states, twice = np.zeros(len(slots), np.uint8), np.zeros(rows, bool)
    slots[:] = 0
    floats, cursors = slots.view(np.float64), np.full(len(kinds), -1)
    if _fill(data, scan.tape, plan.nodes, kinds, parents, starts, cursors, slots, floats, states, twice):
        inexact = np.flatnonzero(states == INEXACT)
        floats[inexact] = _texts(data, scan.tape, slots[inexact], None).cast(pa.float64())

    nodes = ((slots[start:stop], states[start:stop]) for start, stop in pairwise(starts.tolist()))
    documents = _build(pa.struct(plan.schema), nodes, partial(_texts, data, scan.tape))
    return pa.Table.from_batches([pa.RecordBatch.from_struct_array(documents)]), twice


def _build(kind: pa.DataType, nodes: Iterator[tuple[np.ndarray, np.ndarray]], texts: Callable) -> pa.Array:
    """The array of the next node and those below it, from their slots and states."""
    values, states = next(nodes)
    filled = states >= FILLED
    valid = None if filled.all() else pa.py_buffer(np.packbits(filled, bitorder="little"))
    if pa.types.is_null(kind):
        return pa.nulls(len(values))
    if pa.types.is_string(kind):
        return texts(values, valid)
    if pa.types.is_struct(kind):
        members = [_build(member.type, nodes, texts) for member in kind]
        return pa.Array.from_buffers(kind, len(values), [valid], children=members)
    if pa.types.is_list(kind):
        offsets = pa.py_buffer(np.append(0, values.cumsum()).astype(np.int32))
        return pa.Array.from_buffers(
            kind, len(values), [valid, offsets], children=[_build(kind.value_type, nodes, texts)]
        )
    buffer = pa.py_buffer(np.packbits(values, bitorder="little") if pa.types.is_boolean(kind) else values)
    return pa.Array.from_buffers(kind, len(values), [valid, buffer])


def _lay_out(kind: pa.DataType, parent: int, size: int, plan: Plan, layout: list[tuple[int, int, int]]) -> None:
    """List the kind, the parent and the number of slots of a node and of those below it."""
    node = len(layout)
    if pa.types.is_struct(kind):
        layout.append((js.OBJECT, parent, size))
        for member in kind:
            _lay_out(member.type, node, size, plan, layout)
    elif pa.types.is_list(kind):
        layout.append((js.ARRAY, parent, size))
        _lay_out(kind.value_type, node, plan.uses[node + 1], plan, layout)
    else:
        layout.append((KINDS.get(kind.id, js.NULL), parent, size))


def _texts(data: np.ndarray, tape: np.ndarray, values: np.ndarray, valid: pa.Buffer | None) -> pa.Array:
    """These values of the tape as text. Value 0 is a document, and so stands for none."""
    offsets, out = np.empty(len(values) + 1, np.int32), pa.allocate_buffer(_room(tape, values))
    _write(data, tape, values, offsets, np.frombuffer(out, np.uint8))
    return pa.Array.from_buffers(pa.string(), len(values), [valid, pa.py_buffer(offsets), out])


@inline
def _digits(data: np.ndarray, i: int, end: int, number: int) -> tuple[int, int]:
    """`number` with the digits at `i` appended, until it is full, and where they end."""
    while i < end and js.ZERO <= data[np.uint64(i)] <= js.NINE and np.uint64(number) <= FULL:
        number, i = number * 10 + int64(data[np.uint64(i)]) - js.ZERO, i + 1
    return number, i


@inline
def _halves(number: float) -> tuple[float, float]:
    """Two numbers of 26 bits that add up to it, so that their products are exact (Dekker)."""
    spread = number * (2**27 + 1)
    high = spread - (spread - number)
    return high, number - high


@inline
def _quotient(mantissa: int, divisor: float) -> float:
    """The rounded quotient of a mantissa that no float holds, or NaN if it lies too near the middle of two floats."""
    rough = mantissa / divisor
    product, (a, b), (c, d) = rough * divisor, _halves(rough), _halves(divisor)
    lost = ((a * c - product) + a * d + b * c) + b * d
    correction = (mantissa - int64(product) - (product - int64(product)) - lost) / divisor
    low, high = rough + correction * (1 - 1e-9), rough + correction * (1 + 1e-9)
    return low if low == high else np.nan


@inline
def _float(data: np.ndarray, start: int, end: int) -> float:
    """The number, or NaN if it has too many digits or too large an exponent to be rounded here."""
    negative = data[np.uint64(start)] == js.MINUS
    mantissa, i = _digits(data, start + negative, end, 0)
    power = 0
    if i < end and data[np.uint64(i)] == js.POINT:
        point = i + 1
        mantissa, i = _digits(data, point, end, mantissa)
        power = point - i
    if np.uint64(mantissa) > FULL or end - i > 5:
        return np.nan
    if i < end:
        sign = data[i + 1]
        exponent, i = _digits(data, i + 1 + (sign < js.ZERO), end, 0)
        power += -exponent if sign == js.MINUS else exponent
    if abs(power) >= len(POWERS_OF_TEN) or (mantissa > EXACT_MANTISSA and power > 0):
        return np.nan
    if mantissa > EXACT_MANTISSA:
        number = _quotient(mantissa, POWERS_OF_TEN[-power])
    else:
        number = mantissa / POWERS_OF_TEN[-power] if power < 0 else mantissa * POWERS_OF_TEN[power]
    return -number if negative else number


@kernel
def _fill(
    data: np.ndarray,
    tape: np.ndarray,
    nodes: np.ndarray,
    kinds: np.ndarray,
    parents: np.ndarray,
    starts: np.ndarray,
    cursors: np.ndarray,
    slots: np.ndarray,
    floats: np.ndarray,
    states: np.ndarray,
    twice: np.ndarray,
) -> bool:
    """Put in each slot its number, its array's length, or its text's place on the tape. True if any is inexact.

    `cursors` has the slot that each node is at, and `floats` is a view of `slots`.
    """
    inexact = False
    for value in range(len(tape)):
        node = nodes[tape[value, FIELD]]
        if node < 0:  # Within a value that arrives as text.
            continue
        parent = parents[node]
        if parent >= 0 and kinds[parent] == js.OBJECT:
            cursors[node] = cursors[parent]
        else:
            cursors[node] += 1
            if parent >= 0:
                slots[starts[parent] + cursors[parent]] += 1
        slot, kind, start, end = (
            np.uint64(starts[node] + cursors[node]),
            kinds[node],
            tape[value, START],
            tape[value, END],
        )
        if states[slot] != ABSENT:
            twice[cursors[0]] = True
        if tape[value, KIND] <= js.NOT_A_NUMBER:
            states[slot] = max(states[slot], NULL)
            continue
        states[slot] = FILLED
        if kind == js.FLOAT:
            floats[slot] = _float(data, int64(start), int64(end))
            if np.isnan(floats[slot]):
                slots[slot], states[slot], inexact = value, INEXACT, True
        elif kind == js.INTEGER:
            negative = data[start] == js.MINUS
            number, _ = _digits(data, int64(start) + negative, int64(end), 0)
            slots[slot] = -number if negative else number
        elif kind == js.BOOLEAN:
            slots[slot] = data[start] != js.LOWER_F
        elif kind == js.STRING:
            slots[slot] = value
    return inexact


@kernel
def _room(tape: np.ndarray, values: np.ndarray) -> int:
    size = 0
    for value in values:
        size += (tape[value, END] - tape[value, START]) * (value > 0)
    return size


@inline
def _hex(data: np.ndarray, i: int) -> int:
    unit = 0
    for k in range(i, i + 4):
        unit = unit * 16 + (data[k] & 15) + 9 * (data[k] > js.NINE)
    return unit


@helper
def _unescape(data: np.ndarray, i: int, out: np.ndarray, used: int) -> tuple[int, int]:
    """Write the escape at `i` as UTF-8. Returns where it ends in `data` and in `out`."""
    if data[i + 1] != js.LOWER_U:
        out[used] = UNESCAPED[data[i + 1]]
        return i + 2, used + 1
    code, i = _hex(data, i + 2), i + 6
    if 0xD800 <= code < 0xDC00:
        code, i = 0x10000 + (code - 0xD800 << 10) + _hex(data, i + 2) - 0xDC00, i + 6
    more = int64(code >= 0x80) + int64(code >= 0x800) + int64(code >= 0x10000)
    out[used] = (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code
    for k in range(1, more + 1):
        out[used + k] = 0x80 | (code >> 6 * (more - k)) & 0x3F
    return i, used + more + 1


@kernel
def _write(data: np.ndarray, tape: np.ndarray, values: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """A string gives its characters, and any other value its JSON, on one line."""
    used = offsets[0] = 0
    for slot, value in enumerate(values):
        quoted = tape[value, KIND] == js.STRING
        i, end = int64(tape[value, START]) + quoted, (int64(tape[value, END]) - quoted) * (value > 0)
        while i < end:
            byte = data[np.uint64(i)]
            if byte == js.BACKSLASH and quoted:
                i, used = _unescape(data, i, out, used)
            else:
                out[np.uint64(used)] = max(byte, np.uint8(js.SPACE))
                i, used = i + 1, used + 1
        offsets[slot + 1] = used
