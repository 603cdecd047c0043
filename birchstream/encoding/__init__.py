"""Columns to vectors, and centres back to columns.

Names load on first use, so that the command line can read `ColumnOptions` without importing NumPy or numba.
"""

from typing import TYPE_CHECKING

from birchstream.lazy import loader

if TYPE_CHECKING:
    from birchstream.encoding.columns import Column
    from birchstream.encoding.encoder import Encoded, Encoder
    from birchstream.encoding.layout import WARM_UP_ROWS, check
    from birchstream.encoding.options import ColumnOptions
    from birchstream.encoding.shards import align
    from birchstream.encoding.tables import raw_rows, stack

__all__ = ["WARM_UP_ROWS", "Column", "ColumnOptions", "Encoded", "Encoder", "align", "check", "raw_rows", "stack"]

__getattr__ = loader(
    __name__,
    {
        "columns": ["Column"],
        "encoder": ["Encoded", "Encoder"],
        "layout": ["WARM_UP_ROWS", "check"],
        "options": ["ColumnOptions"],
        "shards": ["align"],
        "tables": ["raw_rows", "stack"],
    },
)
