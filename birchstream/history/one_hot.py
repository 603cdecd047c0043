"""Notes for the features of store format 1, where a category had a slot for each of its first values."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding.hashing import hashes_of
from birchstream.encoding.migration import one_hot_shares
from birchstream.history.notes import Notes
from birchstream.history.value_counts import NAMES, NULL, ValueCounts
from birchstream.tree.features import Features


def with_one_hot(notes: Notes, features: Features, layout: dict[str, Any]) -> Notes:
    """The notes with the counts that the slots of `layout` hold. The rows in the last slot have unknown values."""
    shares, counts = one_hot_shares(layout, features), {}
    for column in layout["columns"] if not notes.counts else ():
        if column["role"] == "boolean":
            names, true = ["true", "false"], features.mean[:, [column["start"]]]
            values, weights = hashes_of(names), np.c_[true, 1 - true] * features.present[:, [column["start"]]]
        elif column["role"] == "category" and column["name"] in shares:
            names, (values, weights) = column["vocabulary"], shares[column["name"]]
        else:
            continue
        present = features.present[:, column["start"]]
        weights = np.c_[weights, features.weight - present, present - weights.sum(axis=1)]
        weights[weights < 1e-12 * features.weight[:, None]] = 0
        found = ValueCounts.of_matrix(np.append(values, NULL), weights[:, :-1], weights[:, -1])
        counts[column["name"]] = replace(found, names=pa.table([hashes_of(names), names], schema=NAMES))
    return replace(notes, counts=notes.counts | counts)
