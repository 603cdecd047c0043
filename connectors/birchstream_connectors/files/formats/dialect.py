"""Work out from its first lines how a delimited file is laid out."""

import csv
import io
import re
from itertools import dropwhile, pairwise
from statistics import fmean, mode
from typing import NamedTuple

from birchstream_connectors.files.formats import delimited_scan
from birchstream_connectors.files.formats.header import (
    FIGURE,
    MAX_TITLE_ROWS,
    Row,
    below_titles,
    column_names,
    filled_width,
    top_row,
)
from birchstream_connectors.files.text import LINE_END
from birchstream_connectors.limits import MAX_COLUMNS
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import SourceError

DELIMITERS = "\t;,|"
SAMPLE_CELLS = 50_000


class Dialect(NamedTuple):
    delimiter: str
    names: list[str]
    header: bytes
    """The header as it is written, or empty."""
    data_start: int
    rows: list[list[str]]
    """The sample's well-formed rows."""
    fit: float
    """Their share, with the header, of the rows that were looked at."""


def enough(lines: bytes) -> bool:
    """Whether the first lines of a file that is still being written have reached its data."""
    filled = [line for line in lines.splitlines() if line.strip() and not line.startswith(b"#")]
    return len(filled) >= 10 or (len(filled) >= 2 and re.search(rb"(^|[,;|\s])\"?[-+.]?\d", filled[-1]) is not None)


def sniff(name: str, sample: bytes, options: SourceOptions) -> Dialect | None:
    """The layout, or None if there is no table. Given options are obeyed."""
    start, delimiter = 0, options.delimiter
    if hint := re.match(rb'"?sep=([ -~\t])"?[,;]*(\r\n?|\n)', sample, re.IGNORECASE):
        start, delimiter = hint.end(), delimiter or hint[1].decode()
    if options.skip_rows is not None:
        start = [0, *(end.end() for end in LINE_END.finditer(sample)), len(sample)][: options.skip_rows + 1][-1]
    if delimiter is None:
        delimiter = _delimiter(sample, start, options.quote)
    rows = _rows(sample, start, delimiter, options.quote)
    if not rows:
        return None
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise SourceError(f"{name} has {width:,} columns; the limit is {MAX_COLUMNS:,}")

    top, named = top_row(rows, width, options)
    if options.skip_rows is None and options.header is None:
        lower, certain = below_titles(rows, top)
        if not certain:
            above = len(LINE_END.findall(sample, 0, rows[lower].start))
            raise SourceError(
                f"{name}: {_quoted(sample, rows[lower - 1])} may be a title above the header "
                f"{_quoted(sample, rows[lower])}. If so, pass --skip-rows {above}; if not, --header or --no-header."
            )
        top, named = lower, named or lower > top
    header, body = rows[top], rows[top + named :]
    if not named and options.header is None and not all(row.cells[0].startswith("#") for row in rows[:top]):
        if (
            top > 2
            and (before := sniff(name, sample[: header.start], options))
            and len(before.rows) > 1 < len(before.names)
        ):
            return before  # a table that goes bad early
        raise SourceError(
            f"{name}: the line {_quoted(sample, rows[top - 1])} does not match the {width} cells of "
            f"{_quoted(sample, header)}. Say how it is laid out with --delimiter, --skip-rows or --no-header."
        )
    names = [f"x{index}" for index in range(width)]
    if named:
        names = column_names(header.cells, [row.cells for row in body if len(row.cells) == width], width)
        if "\ufffd" in "".join(names):
            raise SourceError(f"{name} is not UTF-8 text. Name its encoding, as in --encoding cp1252.")
    cells = [row.cells[: len(names)] for row in body if len(row.cells) >= len(names) >= filled_width(row.cells)]
    written = sample[header.start : header.end].rstrip(b"\r\n") if named else b""
    return Dialect(
        delimiter, names, written, header.end if named else header.start, cells, (len(cells) + named) / len(rows)
    )


def _quoted(sample: bytes, row: Row) -> str:
    return repr(sample[row.start : row.end].decode(errors="replace").strip()[:60])


def _rows(sample: bytes, start: int, delimiter: str, quote: str) -> list[Row]:
    """The sample's rows that are not blank."""
    text = sample[start:]
    records = delimited_scan.split(text, True, delimiter, quote)
    rows, n_cells = [], 0
    for first, end, found in zip(records.bounds.tolist(), records.bounds[1:].tolist(), records.cells, strict=False):
        if found <= 0:
            continue
        line = text[first:end].decode(errors="replace").strip(" \r\n")
        reader = csv.reader(
            io.StringIO(line),
            delimiter=delimiter,
            quotechar=quote or None,
            quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
            skipinitialspace=True,
        )
        try:
            cells = [cell.strip() for cell in next(reader)]
        except csv.Error:  # a cell past that module's limit of 128 kB
            cells = ["text"] * found
        if any(cells):
            rows.append(Row(cells, start + first, start + end, delimiter == "," and ", " in line))
        n_cells += len(cells)
        if len(rows) >= 3 * MAX_TITLE_ROWS or (n_cells > SAMPLE_CELLS and len(rows) >= 10):
            break
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The number of cells in most rows. Comments and the titles above a table do not vote."""
    voters = [row.cells for row in rows if not row.cells[0].startswith("#")] or [rows[-1].cells]
    # Under a header of several names, a line of prose is a bad row and not a table of one column.
    widths = [len(cells) for cells in voters if len(cells) > 1 or len(voters[0]) == 1 or FIGURE.fullmatch(cells[0])]
    below_titles = list(dropwhile(lambda width: width == 1, widths))
    return mode(below_titles if len(below_titles) >= min(2, len(widths) - 1) > 0 else widths)


def _delimiter(sample: bytes, start: int, quote: str) -> str:
    """The delimiter under which the sample looks most like a table."""
    scores: dict[str, float] = {}
    for delimiter in DELIMITERS + " ":
        if delimiter.encode() not in sample or (delimiter == " " and scores):
            continue
        rows = _rows(sample, start, delimiter, quote)
        if not rows or (width := _usual_width(rows)) == 1:
            continue
        regular = [row.cells for row in rows if len(row.cells) == width]
        cells = [cell for row in regular[len(regular) // 2 :][-20:] for cell in row]
        figures = fmean(FIGURE.fullmatch(cell) is not None for cell in cells)
        torn_quotes = fmean(cell.count(quote or "\0") % 2 for cell in cells)
        top = next((a.cells for a, b in pairwise(rows) if len(a.cells) == len(b.cells) == width), regular[0])
        named = not any(cell[:1].isdigit() for cell in top)
        covered = sum(row.end - row.start for row in rows if len(row.cells) == width) / (rows[-1].end - start)
        if delimiter != " " or figures >= 0.5:
            scores[delimiter] = covered + (figures + named) / 2 - torn_quotes
    return max(scores, key=scores.__getitem__, default=",")
