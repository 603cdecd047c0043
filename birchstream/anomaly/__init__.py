"""Scoring rows, grouping the strange ones, and explaining the groups.

`Monitor` does all three for an encoded stream. `Baseline.of(leaves).score(rows)` scores plain arrays against leaf
features. Names load on first use, so that reading a store's groups does not import numba.
"""

from typing import TYPE_CHECKING

from birchstream.lazy import loader

if TYPE_CHECKING:
    from birchstream.anomaly.baseline import Baseline
    from birchstream.anomaly.monitor import Monitor, Verdict
    from birchstream.anomaly.table import GROUPS, as_json, join_groups, message

__all__ = ["GROUPS", "Baseline", "Monitor", "Verdict", "as_json", "join_groups", "message"]

__getattr__ = loader(
    __name__,
    {
        "baseline": ["Baseline"],
        "monitor": ["Monitor", "Verdict"],
        "table": ["GROUPS", "as_json", "join_groups", "message"],
    },
)
