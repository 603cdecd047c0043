"""Columns, centres and spreads in the user's terms."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding.columns import Column
from birchstream.encoding.roles import A_SECRET
from birchstream.tree.features import Features

_MOST_NAMES = 12


def report(columns: list[Column], named: Collection[str]) -> list[dict[str, Any]]:
    """An entry for each name. Of an untyped column's two halves, the category speaks for it if it is among `named`."""
    shown: dict[str, Column] = {}
    for column in columns:
        if column.name not in shown or (column.untyped and column.name in named):
            shown[column.name] = column
    kinds = {column.name: f"; {column.reason}" for column in columns if column.role == "presence"}
    return [
        {"name": name, "role": column.role, "reason": column.reason + kinds.get(name, "")}
        | {"transform": column.transform, "clustered": column.size > 0}
        for name, column in shown.items()
    ]


def remarks(columns: list[Column]) -> list[str]:
    def listed(chosen: list[Column]) -> str:
        return ", ".join(repr(each.name) for each in chosen[:_MOST_NAMES]) + ", ..." * (len(chosen) > _MOST_NAMES)

    found = [f"The event time is {each.name!r}: {each.reason}." for each in columns if each.role == "time"]
    if not found and (dated := [column for column in columns if column.form in ("timestamp", "calendar")]):
        found.append(
            f"No event time is used, though the table has {listed(dated)}: none is a whole timestamp that advances "
            "with the rows. To use one, name it with the time option."
        )
    if context := [column for column in columns if column.role == "context"]:
        found.append(
            f"Kept with example rows but not clustered: {listed(context)}. To drop one, use the ignore option."
        )
    if secrets := [column for column in columns if column.reason == A_SECRET]:
        found.append(f"Ignored, since the name suggests a secret: {listed(secrets)}. To use one, give it a role.")
    return found + [f"Column {each.name!r} holds {each.reason}." for each in context if each.form == "base64"]


def describe(columns: list[Column], features: Features) -> tuple[pa.StructArray, pa.StructArray]:
    """A struct of centres and one of spreads, with a row for each feature and a field for each column of numbers."""
    deviation = np.sqrt(features.variance)
    centers, spreads = {}, {}
    for column in (each for each in columns if each.role in ("numeric", "boolean", "vector")):
        mean, absent = features.mean[:, column.slots], features.present[:, column.slots] <= 0
        spread = deviation[:, column.slots]
        if column.knee:
            spread = (column.restore(mean + spread) - column.restore(mean - spread)) / 2
        centers[column.name], spreads[column.name] = (
            _numbers(column, each, absent) for each in (column.restore(mean), spread)
        )
    if not centers:
        return (pa.array([{}] * len(features), pa.struct([])),) * 2
    return tuple(pa.StructArray.from_arrays(list(part.values()), list(part)) for part in (centers, spreads))


def _numbers(column: Column, values: np.ndarray, absent: np.ndarray) -> pa.Array:
    flat = pa.array(values.ravel(), mask=absent.ravel())
    if column.role != "vector":
        return flat
    offsets = np.arange(len(values) + 1, dtype=np.int32) * column.size
    return pa.ListArray.from_arrays(offsets, flat, mask=pa.array(absent.all(axis=1)))
