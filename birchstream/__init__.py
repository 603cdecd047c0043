"""Streaming BIRCH clustering with anomaly groups and a queryable history."""

import importlib
from typing import TYPE_CHECKING, Any

from birchstream.errors import BirchstreamError, DataError, OptionError, StoreError

if TYPE_CHECKING:
    from birchstream.app.dask_run import run_on_dask
    from birchstream.engine import Engine
    from birchstream.estimator import Birch
    from birchstream.history.clusters import Clusters
    from birchstream.history.merge import merge_stores
    from birchstream.history.reader import Store, open

__all__ = [
    "Birch",
    "BirchstreamError",
    "Clusters",
    "DataError",
    "Engine",
    "OptionError",
    "Store",
    "StoreError",
    "merge_stores",
    "open",
    "run_on_dask",
]

# Loaded on first use, so that the command line starts without numba and an Engine without scikit-learn.
_HOMES = {
    "Birch": "estimator",
    "Engine": "engine",
    "Clusters": "history.clusters",
    "Store": "history.reader",
    "open": "history.reader",
    "merge_stores": "history.merge",
    "run_on_dask": "app.dask_run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'birchstream' has no attribute {name!r}")
    return getattr(importlib.import_module(f"birchstream.{_HOMES[name]}"), name)
