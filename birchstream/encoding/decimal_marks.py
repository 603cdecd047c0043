"""Telling a decimal comma from a thousands separator."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tables import is_text
from birchstream.errors import DataError

_EITHER = "?"


class Marks:
    """The decimal mark of each column: the option's, else the one that it shows, else the one that its table does."""

    def __init__(self, data: dict[str, pa.Array], options: ColumnOptions, commas: Collection[str] = ()) -> None:
        """`commas` are the columns whose reader has seen that their file writes decimal commas."""
        self._data, self._given = data, options.decimal
        self._shown = {name: "," if name in commas else _shown_mark(values) for name, values in data.items()}
        shown = [mark for mark in self._shown.values() if mark in (".", ",")]
        self._usual = max(".,", key=shown.count) if shown else ""

    def of(self, name: str, usual: str = "") -> str:
        """The column's mark, or "" if nothing shows it and it does not matter yet."""
        shown = self._shown[name]
        mark = self._given or (self._usual or usual if shown in ("", _EITHER) else shown)
        if shown == _EITHER and not mark:
            example = self._data[name].filter(pc.match_substring(self._data[name], ","))[0].as_py()
            raise DataError(
                f"Column {name!r} holds {example!r}, where the comma may be a decimal mark or a thousands separator. "
                "Say which with the decimal option: --decimal , or --decimal ."
            )
        return mark


def _shown_mark(values: pa.Array) -> str:
    if not is_text(values.type):
        fractional = pa.types.is_floating(values.type) and np.any(np.abs(np.modf(cells.numbers(values))[0]) > 0)
        return "." if fractional else ""
    text = cells.trimmed(values).drop_null()
    if not cells.may_be_numbers(text):
        return ""
    unit = cells.unit_of(text)
    unmarked, point, comma = (np.isfinite(cells.numbers(text, mark, unit)) for mark in ("", ".", ","))
    if (point | comma).sum() * 2 < len(text):
        return ""
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_point or only_comma:
        return "." if only_point >= only_comma else ","
    return _EITHER if (point & ~unmarked).any() else ""
