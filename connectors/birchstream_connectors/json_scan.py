"""Check JSON documents one by one, and list their values on a tape. A bad document costs only itself."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline, kernel

MAX_DEPTH = 64
FEW_FIELDS, GROWTH = 4096, 8
"""A scan first makes room for so many fields, and a value in every so many bytes. With more, it starts again."""

NULL, NOT_A_NUMBER, BOOLEAN, INTEGER, FLOAT, HUGE, STRING, ARRAY, OBJECT = range(9)
"""The kinds of value. A huge number may not fit in 64 bits, so it stays text."""
FINE, SYNTAX, NOT_OBJECT, TRAILING, TOO_DEEP, REPEATED_KEY = range(6)
"""The verdicts on a document."""

FIELD, KIND, START, END = range(4)
"""The columns of the tape, which has a row for each value in document order."""
PARENT, NAME_START, NAME_END, LAST_OWNER = range(4)
"""The columns of the field table. Field 0 is the document; an array's elements are one field without a name."""

TAB, NEWLINE, RETURN, SPACE, QUOTATION, BACKSLASH = b'\t\n\r "\\'
COMMA, COLON, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b",:{}[]"
PLUS, MINUS, POINT, ZERO, NINE, LOWER_A, LOWER_E, LOWER_F, LOWER_U = b"+-.09aefu"
ESCAPES, TRUE, FALSE, NOTHING, NAN, INFINITY, INT64_MAX = (
    np.frombuffer(word, np.uint8)
    for word in (b'"\\/bfnrt', b"true", b"false", b"null", b"NaN", b"Infinity", b"9223372036854775807")
)


class Scan(NamedTuple):
    verdicts: np.ndarray
    first_values: np.ndarray
    """Where each document's values start on the tape. A refused document has none."""
    tape: np.ndarray
    fields: np.ndarray


def scan(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Scan:
    """Check each document `data[start:end]`, and list its values by field."""
    verdicts, first_values = np.zeros(len(starts), np.uint8), np.zeros(len(starts) + 1, np.int64)
    stack = np.empty(MAX_DEPTH + 1, np.int64)
    room, values, n_fields = FEW_FIELDS, len(data) // GROWTH + 1, 0
    while not n_fields:
        tape = np.empty((values, 4), np.int32)
        fields, slots = np.zeros((room, 4), np.int32), np.zeros(2 * room, np.int32)
        n_fields = _scan(data, starts, ends, verdicts, first_values, tape, fields, slots, stack)
        room, values = room * GROWTH, len(data) + 1
    return Scan(verdicts, first_values, tape[: first_values[-1]], fields[:n_fields])


@inline
def _at(data: np.ndarray, i: int, end: int) -> int:
    return data[np.uint64(i)] if i < end else 0


@inline
def _skip_space(data: np.ndarray, i: int, end: int) -> int:
    byte = _at(data, i, end)
    while byte <= SPACE and byte in (SPACE, NEWLINE, RETURN, TAB):
        i += 1
        byte = _at(data, i, end)
    return i


@inline
def _skip_digits(data: np.ndarray, i: int, end: int) -> int:
    while ZERO <= _at(data, i, end) <= NINE:
        i += 1
    return i


@inline
def _spells(data: np.ndarray, i: int, end: int, word: np.ndarray) -> bool:
    k = 0
    while k < len(word) and _at(data, i + k, end) == word[k]:
        k += 1
    return k == len(word)


@inline
def _code_unit(data: np.ndarray, i: int, end: int) -> int:
    """The value of the escape \\uXXXX at `i`, or -1."""
    if _at(data, i, end) != BACKSLASH or _at(data, i + 1, end) != LOWER_U:
        return -1
    unit = 0
    for k in range(i + 2, i + 6):
        byte = _at(data, k, end)
        if ZERO <= byte <= NINE:
            unit = unit * 16 + byte - ZERO
        elif LOWER_A <= byte | 32 <= LOWER_F:
            unit = unit * 16 + (byte | 32) - LOWER_A + 10
        else:
            return -1
    return unit


@helper
def _skip_escape(data: np.ndarray, i: int, end: int) -> int:
    for letter in ESCAPES:
        if _at(data, i + 1, end) == letter:
            return i + 2
    unit = _code_unit(data, i, end)
    if 0xD800 <= unit < 0xDC00 and 0xDC00 <= _code_unit(data, i + 6, end) < 0xE000:
        return i + 12
    return -1 if unit < 0 or 0xD800 <= unit < 0xE000 else i + 6


@inline
def _skip_string(data: np.ndarray, i: int, end: int) -> int:
    """The end of the string that opens at `i`, or -1."""
    i += 1
    while i >= 0:
        byte = _at(data, i, end)
        if byte == QUOTATION:
            return i + 1
        if byte < SPACE:
            break
        i = _skip_escape(data, i, end) if byte == BACKSLASH else i + 1
    return -1


@helper
def _word(data: np.ndarray, i: int, unsigned: int, end: int) -> tuple[int, int]:
    """The kind and end of a value that is spelled out. NaN and Infinity count, as Python writes them."""
    for word, kind in ((NOTHING, NULL), (TRUE, BOOLEAN), (FALSE, BOOLEAN), (NAN, NOT_A_NUMBER), (INFINITY, HUGE)):
        start = unsigned if kind == HUGE else i
        if _spells(data, start, end, word):
            return kind, start + len(word)
    return NULL, -1


@inline
def _overflows(data: np.ndarray, start: int, stop: int) -> bool:
    if stop - start != len(INT64_MAX):
        return stop - start > len(INT64_MAX)
    k = 0
    while k < len(INT64_MAX) - 1 and data[start + k] == INT64_MAX[k]:
        k += 1
    return data[start + k] > INT64_MAX[k]


@inline
def _scalar(data: np.ndarray, i: int, end: int) -> tuple[int, int]:
    """The kind of the scalar at `i`, and its end or -1."""
    if _at(data, i, end) == QUOTATION:
        return STRING, _skip_string(data, i, end)
    unsigned = i + (_at(data, i, end) == MINUS)
    stop = _skip_digits(data, unsigned, end)
    if stop == unsigned:
        return _word(data, i, unsigned, end)
    if data[unsigned] == ZERO and stop > unsigned + 1:
        return NULL, -1
    whole = stop
    if _at(data, stop, end) == POINT:
        stop = _skip_digits(data, whole + 1, end)
        if stop == whole + 1:
            return NULL, -1
    if _at(data, stop, end) | 32 == LOWER_E:
        exponent = stop + 1 + (_at(data, stop + 1, end) in (PLUS, MINUS))
        stop = _skip_digits(data, exponent, end)
        if stop == exponent:
            return NULL, -1
        # Such an exponent may be past the range of a float; as text it can still be judged.
        if stop - exponent > 2 and data[exponent - 1] != MINUS:
            return HUGE, stop
    if stop > whole:
        return FLOAT, stop
    return HUGE if _overflows(data, unsigned, stop) else INTEGER, stop


@inline
def _find_field(
    data: np.ndarray, parent: int, start: int, stop: int, fields: np.ndarray, slots: np.ndarray, unused: int
) -> int:
    """The field of `parent` named `data[start:stop]`, which becomes number `unused` if it is new."""
    code = parent
    for k in range(start, stop):
        code = code * 31 + data[np.uint64(k)]
    slot = (code * 0x2545F4914F6CDD1D) >> 32
    while True:
        slot = (slot + 1) & (len(slots) - 1)
        field = int(slots[slot])
        if field == 0:
            slots[slot] = unused
            fields[unused, PARENT], fields[unused, NAME_START], fields[unused, NAME_END] = parent, start, stop
            return unused
        name = fields[field, NAME_START]
        if fields[field, PARENT] == parent and fields[field, NAME_END] - name == stop - start:
            k = 0
            while start + k < stop and data[np.uint64(start + k)] == data[np.uint64(name + k)]:
                k += 1
            if start + k == stop:
                return field


@kernel
def _scan(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    verdicts: np.ndarray,
    first_values: np.ndarray,
    tape: np.ndarray,
    fields: np.ndarray,
    slots: np.ndarray,
    stack: np.ndarray,
) -> int:
    """Returns the number of fields, or 0 if there is no room for them or their values."""
    n_fields = 1
    for document in range(len(starts)):
        end, used = ends[document], first_values[document]
        i = _skip_space(data, starts[document], end)
        verdict = FINE if _at(data, i, end) == OPEN_OBJECT else NOT_OBJECT
        depth = field = 0
        while verdict == FINE:
            # A value starts at i.
            byte = _at(data, i, end)
            opened = byte in (OPEN_OBJECT, OPEN_ARRAY)
            if opened:
                kind, stop = OBJECT if byte == OPEN_OBJECT else ARRAY, i + 1
                stack[depth] = used
                depth += 1
            else:
                kind, stop = _scalar(data, i, end)
            if stop < 0 or depth > MAX_DEPTH:
                verdict = SYNTAX if stop < 0 else TOO_DEEP
                break
            if used == len(tape):
                return 0
            tape[used, FIELD], tape[used, KIND], tape[used, START], tape[used, END] = field, kind, i, stop
            used += 1
            i = _skip_space(data, stop, end)

            # Containers close, and a comma or an opening leads to the next member.
            while depth and _at(data, i, end) == (
                CLOSE_OBJECT if tape[stack[depth - 1], KIND] == OBJECT else CLOSE_ARRAY
            ):
                depth, opened = depth - 1, False
                tape[stack[depth], END] = i + 1
                i = _skip_space(data, i + 1, end)
            if depth == 0:
                verdict = FINE if i == end else TRAILING
                break
            if not opened:
                verdict = FINE if _at(data, i, end) == COMMA else SYNTAX
                i = _skip_space(data, i + 1, end)

            owner = stack[depth - 1]
            name = name_end = i
            if tape[owner, KIND] == OBJECT:
                name_end = _skip_string(data, i, end) if _at(data, i, end) == QUOTATION else -1
                i = _skip_space(data, name_end, end) if name_end >= 0 else end
                if _at(data, i, end) != COLON:
                    verdict = SYNTAX
                    break
                i = _skip_space(data, i + 1, end)
            field = _find_field(data, tape[owner, FIELD], name, name_end, fields, slots, n_fields)
            n_fields += field == n_fields
            if n_fields == len(fields):
                return 0
            if name_end > name and fields[field, LAST_OWNER] == tape[owner, START] + 1:
                verdict = REPEATED_KEY
            fields[field, LAST_OWNER] = tape[owner, START] + 1
        verdicts[document] = verdict
        first_values[document + 1] = used if verdict == FINE else first_values[document]
    return n_fields


@kernel
def count_kinds(tape: np.ndarray, counts: np.ndarray) -> None:
    for value in range(len(tape)):
        counts[tape[value, FIELD], tape[value, KIND]] += 1
