"""The real rows that stand for each cluster."""

import json

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder
from birchstream.encoding.privacy import covers
from birchstream.history.notes import Examples
from birchstream.history.summary import Summary

MOST_EXAMPLES = 3


def typical_first(summary: Summary) -> Examples:
    """The examples by cluster. Those of heavy features near their cluster's centre come first."""
    examples, features, labels = summary.noted.examples, summary.features, summary.labels
    if not len(summary.ids):
        return Examples()
    gaps = np.where(features.present > 0, features.mean - summary.clusters.mean[labels], 0.0) * summary.scale
    squares = np.square(gaps).sum(axis=1) + features.scaled_error(summary.scale) / features.weight
    usual = summary.clusters.scaled_error(summary.scale) / summary.clusters.weight
    rank = (squares + usual[labels] / 4 + 1e-300) / np.sqrt(features.weight)
    return examples.at(np.argsort(rank[examples.feature], kind="stable")).pooled(labels, len(examples.row))


def without_ignored(rows: pa.Array, encoder: Encoder) -> pa.Array:
    """Rows in JSON, less the columns that have been left out since they were stored."""
    if not (ignored := [column.name for column in encoder.inputs if column.role == "ignored"]):
        return rows
    kept = (
        {name: cell for name, cell in json.loads(row).items() if not covers(ignored, name)} for row in rows.to_pylist()
    )
    return pa.array([json.dumps(row, ensure_ascii=False) for row in kept], pa.string())
