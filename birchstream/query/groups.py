"""Choosing anomaly groups by the values of keys."""

import json
from typing import Any

import pyarrow as pa

from birchstream.history.where import Where


def about(groups: pa.Table, where: Where) -> pa.Table:
    """The groups that name each value as theirs or, in a column that they do not name, have it in every example."""

    def has(group: dict[str, Any], column: str) -> bool:
        if named := [each["value"] for each in group["where"] if each["column"] == column]:
            return any(where.is_wanted(column, value) for value in named)
        rows = [json.dumps(example["row"]) for example in group["examples"]]
        return bool(rows) and all(where.fits(row, [column]) for row in rows)

    chosen = [all(has(group, column) for column in where.values) for group in groups.to_pylist()]
    return groups.filter(pa.array(chosen, pa.bool_()))
