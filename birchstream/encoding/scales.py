"""The metric: one multiplier for each slot, from the unscaled leaf entries."""

import numpy as np

from birchstream.encoding.columns import Column
from birchstream.tree.features import Features


def choose_scales(columns: list[Column], leaves: Features, previous: np.ndarray | None) -> np.ndarray:
    variance = leaves.pooled().variance[0]
    scales = np.ones(leaves.width)
    for column in columns:
        spread = np.sqrt(variance[column.slots].sum())
        if column.role in ("category", "boolean"):
            scales[column.slots] = 0.25
        elif spread > 0:
            scales[column.slots] = 1 / spread
    if previous is not None and np.ptp(np.log(scales / previous)) < np.log(1.5):
        return previous
    return scales
