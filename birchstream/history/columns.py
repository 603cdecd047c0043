"""Features as Arrow tables."""

import numpy as np
import pyarrow as pa

from birchstream.store.schema import TIME
from birchstream.tree.features import Features


def _lists(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(matrix).ravel(), matrix.shape[1])


def numbers(table: pa.Table, name: str) -> np.ndarray:
    """A column as an array: times as microseconds, lists as rows of a matrix."""
    column = table[name].chunk(0) if table[name].num_chunks == 1 else table[name].combine_chunks()
    if pa.types.is_fixed_size_list(column.type):
        return column.flatten().to_numpy().reshape(len(column), column.type.list_size)
    return (column.view(pa.int64()) if column.type == TIME else column).to_numpy()


def feature_columns(features: Features) -> dict[str, pa.Array]:
    """`present` is left out where it only repeats the weight."""
    columns = {"weight": pa.array(features.weight), "mean": _lists(features.mean), "ssd": _lists(features.ssd)}
    return columns | {"present": _lists(features.present)} if features.has_nulls else columns


def features_of(table: pa.Table) -> Features:
    parts = numbers(table, "weight"), numbers(table, "mean"), numbers(table, "ssd")
    return Features(*parts, numbers(table, "present")) if "present" in table.column_names else Features.complete(*parts)
