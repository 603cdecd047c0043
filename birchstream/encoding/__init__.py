"""Columns to vectors, and centres back to columns.

Names load on first use, so that the command line can read `ColumnOptions` without importing NumPy or numba.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from birchstream.encoding.columns import Column
    from birchstream.encoding.encoder import Encoded, Encoder
    from birchstream.encoding.layout import WARM_UP_ROWS, check
    from birchstream.encoding.options import ColumnOptions
    from birchstream.encoding.shards import align
    from birchstream.encoding.tables import raw_rows, stack

__all__ = ["WARM_UP_ROWS", "Column", "ColumnOptions", "Encoded", "Encoder", "align", "check", "raw_rows", "stack"]

_MODULES = {
    "Column": "columns",
    "Encoded": "encoder",
    "Encoder": "encoder",
    "ColumnOptions": "options",
    "WARM_UP_ROWS": "layout",
    "check": "layout",
    "align": "shards",
    "raw_rows": "tables",
    "stack": "tables",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
