"""Tell a delimited file's header from the titles above it and the data below."""

import re
from typing import NamedTuple

from birchstream_connectors.options import SourceOptions
from birchstream_connectors.tables import distinct

MAX_TITLE_ROWS = 100
FIGURE = re.compile(r"[-+\u2212(]?[$€£]?[.,]?\d[\d.,:/+ \xa0'TZ-]*([eE][-+]?\d+)?[%)]?")
"""Something like a number or a date, in any spelling: a value rather than a name."""
NAME = re.compile(r"(?!inf(inity)?$)[^\W\d]", re.IGNORECASE)
ABSENT = {"", "-", "?", "na", "n/a", "nan", "null", "none"}


class Row(NamedTuple):
    cells: list[str]
    start: int
    end: int
    prose: bool
    """Whether a space follows a comma, as in a sentence."""


def top_row(rows: list[Row], width: int, options: SourceOptions) -> tuple[int, bool]:
    """Which row the table starts with, and whether that is a header. Most rows have `width` cells."""
    regular = [index for index, row in enumerate(rows) if len(row.cells) == width]
    lower_half = zip(*(rows[index].cells for index in regular[-max(1, len(regular) // 2) :]), strict=True)
    values = [[cell for cell in column if cell.lower() not in ABSENT] for column in lower_half]
    used = [column for column in range(width) if values[column]]
    numeric = [column for column in used if 2 * _figures(values[column]) > len(values[column])]

    def is_data(cells: list[str]) -> bool:
        present = [cells[column] for column in numeric if cells[column].lower() not in ABSENT]
        return 0 < len(present) == _figures(present) and not cells[0].endswith(":")

    def misfit(index: int) -> tuple[int, bool, bool]:
        """Columns left unnamed, but for a first one of row labels; being a comment; not opening the data's block."""
        cells = rows[index].cells
        unnamed = sum(column >= len(cells) or not cells[column] for column in used if column or width == 1)
        opens = (
            index + 1 == data
            and index > 0
            and rows[index - 1].end < rows[index].start
            and rows[index].end == rows[index + 1].start
        )
        return unnamed, cells[0].startswith("#"), not opens

    data = next((index for index in regular if is_data(rows[index].cells)), None)
    if options.skip_rows is not None:
        return 0, (data != 0 or _numbered(rows)) if options.header is None else options.header
    if options.header is False:
        return regular[0], False
    if data is None:
        return next((index for index in regular if 2 * sum(map(bool, rows[index].cells)) > len(used)), 0), True
    if data > 0:
        best = min(range(min(MAX_TITLE_ROWS, data)), key=misfit)
        cells, (unnamed, comment, _) = rows[best].cells, misfit(best)
        fits = filled_width(cells) <= width + (cells[0] == "#") and len(cells) >= max(min(2, width), width - 1)
        if fits and (unnamed == 0 or (not comment and 2 * unnamed < len(used))):
            return best, True
    return data, bool(options.header) or _numbered(rows[data:])


def below_titles(rows: list[Row], top: int) -> tuple[int, bool]:
    """In a table of two columns a title fits as well as a header. The likelier header, and whether that is certain.

    A second row of names may also be the units, or a row of data with a word in place of its number.
    """
    while top + 2 < len(rows):
        first, second, body = rows[top], rows[top + 1], [row.cells for row in rows[top + 2 :] if len(row.cells) >= 2]
        if not body or filled_width(first.cells) != 2 or max(map(filled_width, [second.cells, *body[:3]])) != 2:
            break
        columns = [[cells[column] for cells in body] for column in range(2)]
        names = zip(second.cells, columns, strict=False)
        if sum(NAME.match(name) is not None and name.lower() not in ABSENT and name not in c for name, c in names) < 2:
            break
        numeric = sum(2 * _figures(column) > len(column) for column in columns)
        label = first.cells[0].endswith(":") and not first.cells[1].endswith(":")
        title = label or (first.prose and not second.prose) or (numeric == 2 and _figures(first.cells) == 1)
        if not (title or numeric):
            break
        if not (title and numeric):
            return top + 1, False
        top += 1
    return top, True


def column_names(header: list[str], body: list[list[str]], width: int) -> list[str]:
    """A distinct name for each column, up to the last that has a name or values."""
    if header[0] == "#" and len(header) > width:
        header = header[1:]
    header = [header[0].removeprefix("# "), *header[1:]]
    filled = max(map(filled_width, body), default=0)
    labels = [cells[0] for cells in body]
    labelled = labels == [str(row + 1) for row in range(len(body))] or (
        len(set(labels)) == len(body) and not _figures(labels)
    )
    if labelled and len(header) == filled - 1:
        header = ["", *header]  # R writes no name above its row labels
    size = max(filled_width(header), min(filled, len(header)))
    return distinct(name or f"unnamed_{index}" for index, name in enumerate(header[:size]))


def filled_width(cells: list[str]) -> int:
    return next((size for size in range(len(cells), 0, -1) if cells[size - 1]), 0)


def _figures(cells: list[str]) -> int:
    return sum(FIGURE.fullmatch(cell) is not None for cell in cells)


def _numbered(rows: list[Row]) -> bool:
    """Whether the first row numbers its columns, as 0,1,2 or by years, above rows that do nothing of the kind."""

    def counts(cells: list[str]) -> bool:
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        if len(numbers) < max(2, _figures(cells)) or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            return False
        return numbers[0] == 0 or 1800 < numbers[0] < 2200 or (numbers[0] == 1 and len(numbers) > 3)

    first, *body = (row.cells for row in rows)
    unlike = len(first) > 5 or any("." in cell for cells in body for cell in cells)
    return counts(first) and unlike and not any(map(counts, body))
