"""Bringing the features of several stores into one layout."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from birchstream.encoding.columns import Column
from birchstream.encoding.encoder import Encoder
from birchstream.errors import StoreError
from birchstream.tree.features import Features

_ADVICE = "Shards must take their columns from one store, with --schema-from."


def align(encoders: Sequence[Encoder]) -> tuple[Encoder, list[Callable[[Features], Features]]]:
    """One encoder that knows every store's categories, and for each store the map of its features into that one.

    The joint encoder is wider than the first if the vocabularies together need more slots.
    """
    state = encoders[0].state()
    state["new_fields"] = list(dict.fromkeys(name for encoder in encoders for name in encoder.new_fields))
    for encoder in encoders[1:]:
        _check_same(encoders[0], encoder)
    by_key = [{_key(column): column for column in encoder.columns} for encoder in encoders]
    inputs, width = Encoder.from_state(state).inputs, 0
    for column in inputs:
        if column.role == "category":
            column.vocabulary = list(dict.fromkeys(name for own in by_key for name in own[_key(column)].vocabulary))
            column.size = max(column.size, len(column.vocabulary) + 1)
        column.start, width = width, width + column.size
    joint = Encoder(inputs, state["metric"], state["scale"], state["new_fields"])
    return joint, [functools.partial(_move, *_sources(joint, own)) for own in by_key]


def _key(column: Column) -> tuple[str, str]:
    return column.name, column.role


def _check_same(first: Encoder, other: Encoder) -> None:
    for option in ("metric", "scale"):
        if (mine := getattr(first, option)) != (theirs := getattr(other, option)):
            raise StoreError(f"The stores cannot be combined: {option} is {mine!r} in one and {theirs!r} in another.")
    forms = [{column.name: _form(column) for column in encoder.columns} for encoder in (first, other)]
    for name in forms[0] | forms[1]:
        mine, theirs = (form.get(name, "no feature") for form in forms)
        if mine != theirs:
            raise StoreError(
                f"The stores cannot be combined: column {name!r} is {mine} in one and {theirs} in another. {_ADVICE}"
            )


def _form(column: Column) -> str:
    if column.untyped:
        return "empty in warm-up"
    if column.knee:
        return f"transformed about {column.origin!r} with a knee of {column.knee!r}"
    return f"a vector of {column.size}" if column.role == "vector" else column.role


def _sources(joint: Encoder, own: dict[tuple[str, str], Column]) -> tuple[np.ndarray, np.ndarray]:
    """For each joint slot, a store's slot, and whether that is the same thing or only a slot of the same column."""
    source, same = np.empty(joint.width, np.int64), np.ones(joint.width, bool)
    for column in joint.columns:
        theirs = own[_key(column)]
        if column.role == "category":
            slots = {name: slot for slot, name in enumerate(theirs.vocabulary)}
            found = np.array([slots.get(name or "", -1) for name in column.categories[:-1]] + [theirs.size - 1])
            source[column.slots], same[column.slots] = theirs.start + np.maximum(found, 0), found >= 0
        else:
            source[column.slots] = theirs.start + np.arange(column.size)
    return source, same


def _move(source: np.ndarray, same: np.ndarray, features: Features) -> Features:
    mean, ssd, present = (array.take(source, axis=1) for array in features.arrays[1:])
    return Features(features.weight, mean * same, ssd * same, present)
