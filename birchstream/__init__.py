"""Streaming BIRCH clustering with anomaly groups and a queryable history.

The names are listed in `__init__.pyi`. Each loads on first use, so that the command line starts without numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
