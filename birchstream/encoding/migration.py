"""Reading what format 1 stored, where a category had a slot for each of its first values and one for the rest."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from birchstream.encoding.codes import CODE_SLOTS
from birchstream.encoding.columns import Column, with_slots
from birchstream.encoding.hashing import hashes_of
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.roles import BY_IGNORE, BY_ROLES
from birchstream.tree.features import Features


@dataclass
class OneHot(Column):
    """A category with a slot for each name of its vocabulary, some spare ones, and a last one for all other names."""

    vocabulary: list[str] = field(default_factory=list)


def is_format_1(state: dict[str, Any]) -> bool:
    return "new_fields" in state


def one_hot_columns(state: dict[str, Any]) -> list[Column]:
    """The columns with the slots that the store's features have."""
    return [OneHot(**each) if each["role"] == "category" else _column(each) for each in state["columns"]]


def coded_columns(state: dict[str, Any]) -> list[Column]:
    """The columns with today's slots. They keep their roles, so what the store left out is still not kept."""
    columns = [
        _column(each | {"size": CODE_SLOTS} if each["role"] == "category" else each) for each in state["columns"]
    ]
    late = [Column(name, "ignored", "first seen after warm-up", told=True) for name in state["new_fields"]]
    return with_slots(columns + late)


def options_of(state: dict[str, Any]) -> ColumnOptions:
    """The store's options, as far as its columns show them."""
    ignore = [each["name"] for each in state["columns"] if each["reason"] == BY_IGNORE]
    told = [each for each in state["columns"] if each["reason"] == BY_ROLES]
    roles: dict[str, Any] = {each["name"]: "log" if each["knee"] else each["role"] for each in told}
    listed = any(each["reason"] == "not among the features" for each in state["columns"])
    features = [each["name"] for each in state["columns"] if each["size"]] if listed else None
    return ColumnOptions(ignore=ignore, roles=roles, features=features, metric=state["metric"], scale=state["scale"])


def vocabularies(state: dict[str, Any]) -> dict[str, list[str]]:
    return {each["name"]: each["vocabulary"] for each in state["columns"] if each["role"] == "category"}


def _column(stored: dict[str, Any]) -> Column:
    fields = {name: value for name, value in stored.items() if name != "vocabulary"}
    return Column(**fields, grouped=True, told=True, fixed=True)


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
