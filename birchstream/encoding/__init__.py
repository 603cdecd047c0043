"""Columns to vectors, and centres back to columns.

Names load on first use, so that the command line can read `ColumnOptions` without importing NumPy or numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
