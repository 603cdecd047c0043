"""Scoring rows, grouping the strange ones, and explaining the groups.

`Monitor` does all three for an encoded stream. `Baseline.of(leaves).score(rows)` scores plain arrays against leaf
features. Names load on first use, so that reading a store's groups does not import numba.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from birchstream.anomaly.baseline import Baseline
    from birchstream.anomaly.monitor import Monitor, Verdict
    from birchstream.anomaly.table import GROUPS, as_json, join_groups, message

__all__ = ["GROUPS", "Baseline", "Monitor", "Verdict", "as_json", "join_groups", "message"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Baseline": "baseline", "Monitor": "monitor", "Verdict": "monitor"}.get(name, "table")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
