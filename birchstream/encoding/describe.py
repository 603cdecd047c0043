"""Centres and spreads in the user's columns and units."""

import numpy as np
import pyarrow as pa

from birchstream.encoding.columns import Column
from birchstream.tree.features import Features

TOP_CATEGORIES = 10


def describe(columns: list[Column], features: Features) -> tuple[pa.StructArray, pa.StructArray]:
    """A struct of centres and one of spreads, with a row for each feature and a field for each column."""
    deviation = np.sqrt(features.variance)
    centers, spreads = {}, {}
    mass: dict[str, float] = {}
    for column in columns:
        mean, absent = features.mean[:, column.slots], features.present[:, column.slots] <= 0
        seen = features.present[:, column.start].sum()
        if seen <= mass.get(column.name, -1):
            continue  # Of an untyped column's two halves, the fuller one speaks for it.
        mass[column.name] = seen
        if column.role == "category":
            center = _top_shares(column, mean, absent[:, 0])
            spread = pa.array(np.maximum(1 - np.square(mean).sum(axis=1), 0), mask=absent[:, 0])
        else:
            spread = deviation[:, column.slots]
            if column.knee:
                spread = (column.restore(mean + spread) - column.restore(mean - spread)) / 2
            center, spread = (_numbers(column, values, absent) for values in (column.restore(mean), spread))
        centers[column.name], spreads[column.name] = center, spread
    return tuple(pa.StructArray.from_arrays(list(part.values()), list(part)) for part in (centers, spreads))


def _numbers(column: Column, values: np.ndarray, absent: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel(), mask=absent.ravel())
    if column.role != "vector":
        return flat
    offsets = np.arange(len(values) + 1, dtype=np.int32) * column.size
    return pa.ListArray.from_arrays(offsets, flat, mask=pa.array(absent.all(axis=1)))


def _top_shares(column: Column, shares: np.ndarray, absent: np.ndarray) -> pa.Array:
    order = np.argsort(-shares, axis=1, kind="stable")[:, :TOP_CATEGORIES]
    top = np.take_along_axis(shares, order, axis=1)
    shown = (top > 1e-12) & ~absent[:, None]
    names = pa.array(column.categories, pa.string()).take(order[shown])
    entries = pa.StructArray.from_arrays([names, pa.array(np.minimum(top[shown], 1.0))], ["value", "share"])
    offsets = np.append(0, np.cumsum(shown.sum(axis=1))).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, entries, mask=pa.array(absent))
