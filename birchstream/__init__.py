"""Streaming BIRCH clustering with anomaly groups and a queryable history."""

from typing import TYPE_CHECKING

from birchstream.errors import BirchstreamError, DataError, OptionError, StoreError
from birchstream.lazy import loader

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

__getattr__ = loader(
    __name__,
    {
        "app.dask_run": ["run_on_dask"],
        "engine": ["Engine"],
        "estimator": ["Birch"],
        "history.clusters": ["Clusters"],
        "history.merge": ["merge_stores"],
        "history.reader": ["Store", "open"],
    },
)
