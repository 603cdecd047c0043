"""Find the records of delimited text, and the bytes that Arrow's parser must not see.

That parser cannot say on which line a row began, and lets one stray quote swallow the lines after it.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.limits import CHUNK_ROWS, MAX_RECORD_BYTES

BLANK, OPEN_QUOTE = 0, -1
"""In place of a record's number of cells."""
ANY_WIDTH = 1 << 40
STRIDE = 16
TAB, NEWLINE, RETURN, SPACE, NINE = b"\t\n\r 9"
NO_COLUMNS = np.zeros(0, np.bool_)


class Records(NamedTuple):
    bounds: np.ndarray
    lines: np.ndarray
    """The line that each record starts on, and then the number of line ends."""
    cells: np.ndarray
    padding: np.ndarray | None
    """Marks the spaces before opening quotes and the delimiters past the last column, if there are any."""


def split(window: bytes, final: bool, delimiter: str, quote: str, numeric: np.ndarray = NO_COLUMNS) -> Records:
    """`numeric` says of each column whether it holds numbers. Without it, records may have any width."""
    most = min(CHUNK_ROWS, len(window))
    bounds, lines, cells = np.zeros((3, most + 1), np.int64)
    padding = np.zeros(len(window), np.bool_)
    marks = ord(delimiter), ord(quote or "\n")
    count, padded = _split(np.frombuffer(window, np.uint8), final, *marks, numeric, bounds, lines, cells, padding)
    return Records(bounds[: count + 1], lines[: count + 1], cells[:count], padding if padded else None)


@inline
def _skip_plain(data: np.ndarray, i: int, delimiter: int, quote: int) -> tuple[int, int]:
    """Pass whole strides that hold no quote or line end, and count their delimiters. The loop becomes vector code."""
    total = 0
    while i + STRIDE <= len(data):
        found = special = np.uint8(0)
        for k in range(STRIDE):
            byte = data[np.uint64(i + k)]
            found = np.uint8(found + (byte == np.uint8(delimiter)))
            special = np.uint8(special | (byte == np.uint8(quote)) | (byte == NEWLINE) | (byte == RETURN))
        if special:
            break
        total += int(found)
        i += STRIDE
    return i, total


@inline
def _line_end(data: np.ndarray, i: int) -> int:
    """The length of the line end at `i`."""
    if i < len(data) and data[i] == RETURN:
        return 2 if i + 1 < len(data) and data[i + 1] == NEWLINE else 1
    return 1 if i < len(data) and data[i] == NEWLINE else 0


@inline
def _close_quote(data: np.ndarray, i: int, quote: int) -> tuple[int, int]:
    """Where the quote that opens at `i` closes, and the number of line ends inside."""
    breaks = 0
    i += 1
    while i < len(data):
        byte = data[np.uint64(i)]
        if byte == quote:
            if i + 1 == len(data) or data[i + 1] != quote:
                break
            i += 1
        elif byte <= RETURN:
            breaks += _line_end(data, i) == 1
        i += 1
    return i, breaks


@inline
def _record(
    data: np.ndarray, start: int, delimiter: int, quote: int, padding: np.ndarray
) -> tuple[int, int, int, bool]:
    """A record's end before its line end, its cells, the line ends inside it, and whether it has padding."""
    i, cells, breaks, padded, slow_until = start, 1, 0, False, start
    while i < len(data):
        if i >= slow_until and delimiter != SPACE:
            i, found = _skip_plain(data, i, delimiter, quote)
            cells, slow_until = cells + found, i + STRIDE
            continue
        byte = data[np.uint64(i)]
        if byte in (NEWLINE, RETURN):
            break
        if byte == SPACE == delimiter and (i == start or data[i - 1] == SPACE):
            padding[i] = padded = True
        elif byte == delimiter:
            cells += 1
        elif byte == quote:
            cell = i
            while cell > start and data[cell - 1] == SPACE != delimiter:
                cell -= 1
            if cell == start or data[cell - 1] == delimiter:
                for k in range(cell, i):
                    padding[k] = padded = True
                i, inside = _close_quote(data, i, quote)
                breaks += inside
                ends_cell = i + 1 >= len(data) or data[i + 1] == delimiter or _line_end(data, i + 1) > 0
                if i == len(data) or (inside and not ends_cell):
                    return i, OPEN_QUOTE, breaks, padded
        i += 1
    return i, cells, breaks, padded


@inline
def _are_records(data: np.ndarray, start: int, stop: int, delimiter: int, numeric: np.ndarray) -> bool:
    """Whether the lines of one record would do as records themselves, so that its quotes are two strays."""
    lines = fitting = cell = 0
    fits = last_fits = True
    for i in range(start, stop + 1):
        if i == stop or _line_end(data, i) == 1:
            last_fits = fits and cell == len(numeric) - 1
            lines, fitting, cell, fits = lines + 1, fitting + last_fits, 0, True
        elif data[i] == delimiter:
            cell += 1
        elif cell < len(numeric) and numeric[cell] and (i == start or data[i - 1] in (delimiter, NEWLINE, RETURN)):
            fits = fits and data[i] <= NINE  # a digit, sign, point, space or quote
    evidence = 4  # lines of prose have the right number of commas too often for fewer to do
    for is_numeric in numeric:
        evidence = 2 if is_numeric else evidence
    return len(numeric) > 1 and last_fits and fitting >= evidence and 4 * fitting >= 3 * (lines - 1)


@kernel
def _split(
    data: np.ndarray,
    final: bool,
    delimiter: int,
    quote: int,
    numeric: np.ndarray,
    bounds: np.ndarray,
    lines: np.ndarray,
    cells: np.ndarray,
    padding: np.ndarray,
) -> tuple[int, bool]:
    count, any_padding, width = 0, False, len(numeric) or ANY_WIDTH
    while count < len(cells) - 1 and bounds[count] < len(data):
        start = bounds[count]
        stop, found, breaks, padded = _record(data, start, delimiter, quote, padding)
        unsettled = stop == len(data) or (stop == len(data) - 1 and data[stop] != NEWLINE)
        if unsettled and not final and not (breaks and stop - start > MAX_RECORD_BYTES):
            break
        last = stop
        while found > width and last > start and (data[last - 1] == delimiter or padding[last - 1]):
            last -= 1
            found -= not padding[last]
            padding[last] = padded = True

        # A record that spans lines must be flawless. Otherwise only its first line is bad, and the rest are records.
        fits = found == width or (width == ANY_WIDTH and found != OPEN_QUOTE)
        if breaks and (
            not fits or stop - start > MAX_RECORD_BYTES or _are_records(data, start, stop, delimiter, numeric)
        ):
            for k in range(start, stop):
                padding[k] = False
            stop, found, breaks = start, OPEN_QUOTE, 0
            while not _line_end(data, stop):
                stop += 1
        filled = start
        while filled < stop and (data[filled] == delimiter or data[filled] == SPACE or data[filled] == TAB):
            filled += 1
        cells[count] = BLANK if filled == stop else found
        ending = _line_end(data, stop)
        bounds[count + 1], lines[count + 1] = stop + ending, lines[count] + breaks + (ending > 0)
        any_padding |= padded
        count += 1
    return count, any_padding
