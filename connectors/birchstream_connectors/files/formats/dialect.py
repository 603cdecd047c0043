"""Work out from its first lines how a delimited file is laid out."""

import csv
import io
import re
from itertools import dropwhile, pairwise
from statistics import fmean, mode
from typing import NamedTuple

from birchstream_connectors.files.formats import delimited_scan
from birchstream_connectors.files.text import LINE_END
from birchstream_connectors.limits import MAX_COLUMNS
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import SourceError
from birchstream_connectors.tables import distinct

DELIMITERS = "\t;,|"
MAX_TITLE_ROWS = 100
SAMPLE_CELLS = 50_000
FIGURE = re.compile(r"[-+\u2212(]?[$€£]?[.,]?\d[\d.,:/+ \xa0'TZ-]*([eE][-+]?\d+)?[%)]?")
"""Something like a number or a date, in any spelling: a value rather than a name."""
ABSENT = {"", "-", "?", "na", "n/a", "nan", "null", "none"}


class Row(NamedTuple):
    cells: list[str]
    start: int
    end: int


class Dialect(NamedTuple):
    delimiter: str
    names: list[str]
    header: bytes
    """The header as it is written, or empty."""
    data_start: int
    rows: list[list[str]]
    """The sample's well-formed rows."""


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

    top, named = _top_row(rows, width, options)
    header, body = rows[top], rows[top + named :]
    if not named and options.header is None and not all(row.cells[0].startswith("#") for row in rows[:top]):
        raise SourceError(
            f"{name}: the line {_quoted(sample, rows[top - 1])} does not match the {width} cells of "
            f"{_quoted(sample, header)}. Say how it is laid out with --delimiter, --skip-rows or --no-header."
        )
    names = [f"x{index}" for index in range(width)]
    if named:
        names = _names(header.cells, [row.cells for row in body if len(row.cells) == width], width)
        if "\ufffd" in "".join(names):
            raise SourceError(f"{name} is not UTF-8 text. Name its encoding, as in --encoding cp1252.")
    cells = [row.cells[: len(names)] for row in body if len(row.cells) >= len(names) >= _filled_width(row.cells)]
    written = sample[header.start : header.end].rstrip(b"\r\n") if named else b""
    return Dialect(delimiter, names, written, header.end if named else header.start, cells)


def _quoted(sample: bytes, row: Row) -> str:
    return repr(sample[row.start : row.end].decode(errors="replace").strip()[:60])


def _rows(sample: bytes, start: int, delimiter: str, quote: str) -> list[Row]:
    """The sample's rows that are not blank."""
    text = sample[start:]
    records = delimited_scan.split(text, True, delimiter, quote, delimited_scan.ANY_WIDTH)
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
            rows.append(Row(cells, start + first, start + end))
        n_cells += len(cells)
        if len(rows) >= 3 * MAX_TITLE_ROWS or (n_cells > SAMPLE_CELLS and len(rows) >= 10):
            break
    return rows


def _usual_width(rows: list[Row]) -> int:
    """The number of cells in most rows. Comments and the titles above a table do not vote."""
    widths = [len(row.cells) for row in rows if not row.cells[0].startswith("#")] or [len(rows[-1].cells)]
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


def _filled_width(cells: list[str]) -> int:
    return max((index + 1 for index, cell in enumerate(cells) if cell), default=0)


def _top_row(rows: list[Row], width: int, options: SourceOptions) -> tuple[int, bool]:
    """Which row the table starts with, and whether that is a header."""
    regular = [row.cells for row in rows if len(row.cells) == width]
    columns = [
        [cell for cell in column if cell.lower() not in ABSENT]
        for column in zip(*regular[len(regular) // 2 :], strict=True)
    ]
    used = [index for index, column in enumerate(columns) if column]
    numeric = [
        index for index in used if 2 * sum(map(bool, map(FIGURE.fullmatch, columns[index]))) > len(columns[index])
    ]

    def is_data(cells: list[str]) -> bool:
        values = (
            [cells[index] for index in numeric if cells[index].lower() not in ABSENT] if len(cells) == width else []
        )
        return bool(values) and all(map(FIGURE.fullmatch, values))

    def misfit(index: int) -> tuple[int, bool]:
        """How many columns the row leaves unnamed, other than a first one of row labels."""
        cells = rows[index].cells
        unnamed = sum(column >= len(cells) or not cells[column] for column in used if column or width == 1)
        return unnamed, cells[0].startswith("#")

    data = next((index for index, row in enumerate(rows) if is_data(row.cells)), None)
    named = options.header
    if options.skip_rows is not None:
        return 0, (data != 0 or _numbered(rows, 0)) if named is None else named
    if named is False:
        return next(index for index, row in enumerate(rows) if len(row.cells) == width), False
    if data is None and not numeric:
        return next(
            (i for i, row in enumerate(rows) if 2 * sum(map(bool, row.cells)) > len(used) and len(row.cells) >= width),
            0,
        ), True
    best = min(range(min(MAX_TITLE_ROWS, len(rows) if data is None else data)), key=misfit, default=None)
    if data is None:
        return best or 0, True
    if best is not None:
        cells, (unnamed, comment) = rows[best].cells, misfit(best)
        fits = _filled_width(cells) <= width + (cells[0] == "#") and len(cells) >= max(min(2, width), width - 1)
        if fits and (unnamed == 0 or (not comment and 2 * unnamed < len(used))):
            return best, True
    return data, bool(named) or _numbered(rows, data)


def _numbered(rows: list[Row], index: int) -> bool:
    """Whether a row numbers its columns, as 0,1,2 or by years, above rows that do nothing of the kind."""

    def counts(cells: list[str]) -> bool:
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        if not numbers or len(numbers) < sum(map(bool, map(FIGURE.fullmatch, cells))):
            return False
        from_zero = numbers[0] == 0 and len(numbers) >= len(cells) - 1
        return (
            (from_zero or 1800 < numbers[0] < 2200)
            and numbers == list(range(numbers[0], numbers[0] + len(numbers)))
            and len(numbers) > 1
        )

    body = [row.cells for row in rows[index + 1 :]]
    unlike = len(rows[index].cells) > 3 or any("." in cell for cells in body for cell in cells)
    return counts(rows[index].cells) and unlike and not any(map(counts, body))


def _names(header: list[str], body: list[list[str]], width: int) -> list[str]:
    if header[0] == "#" and len(header) > width:
        header = header[1:]
    header = [header[0].removeprefix("# "), *header[1:]]
    filled = max(map(_filled_width, body), default=0)
    if len(header) == filled - 1 and len({cells[0] for cells in body}) == len(body):
        header = ["", *header]  # R writes no name above its row labels
    size = max(_filled_width(header), min(filled, len(header)))
    return distinct(name or f"unnamed_{index}" for index, name in enumerate(header[:size]))
