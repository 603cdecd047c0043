"""Scoring rows, grouping the strange ones, and explaining the groups.

`Monitor` does all three for an encoded stream. `Baseline.of(leaves).score(rows)` scores plain arrays against leaf
features. Names load on first use, so that reading a store's groups does not import numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
