"""The real rows that stand for each cluster."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder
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
    columns = {column.name for column in encoder.inputs if column.role == "ignored"}

    def kept(fields: dict[str, Any], path: str) -> dict[str, Any]:
        return {
            name: kept(value, f"{path}{name}.") if isinstance(value, dict) else value
            for name, value in fields.items()
            if path + name not in columns
        }

    if not columns:
        return rows
    texts = [json.dumps(kept(json.loads(row), ""), ensure_ascii=False) for row in rows.to_pylist()]
    return pa.array(texts, pa.string())


def cells(row: str) -> dict[str, Any]:
    """A row in JSON, by its columns' dotted names."""

    def flat(fields: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
        for name, value in fields.items():
            yield from flat(value, f"{path}{name}.") if isinstance(value, dict) else [(path + name, value)]

    return dict(flat(json.loads(row), ""))
