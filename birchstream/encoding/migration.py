"""Reading what format 1 stored, where a category had a slot for each of its first values and one for the rest."""

from typing import Any

import numpy as np

from birchstream.encoding.hashing import hashes_of
from birchstream.tree.features import Features


def one_hot_shares(state: dict[str, Any], features: Features) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each category of a format 1 encoder's state, its values' hashes, and their weights in each feature."""
    shares = {}
    for column in state["columns"]:
        if column["role"] == "category" and "vocabulary" in column:
            slots = slice(column["start"], column["start"] + len(column["vocabulary"]))
            weights = features.mean[:, slots] * features.present[:, slots]
            hashes, which = np.unique(hashes_of(column["vocabulary"]), return_inverse=True)
            shares[column["name"]] = hashes, np.maximum(weights, 0) @ np.eye(len(hashes))[which]
    return shares
