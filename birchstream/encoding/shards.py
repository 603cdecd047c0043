"""Bringing the features of several stores into one layout."""

from collections.abc import Sequence

from birchstream.encoding.columns import Column, with_slots
from birchstream.encoding.encoder import Encoder
from birchstream.encoding.keys import Key
from birchstream.encoding.translate import Translation
from birchstream.errors import StoreError

_ADVICE = "Shards must take their columns from one store, with --schema-from."


def align(encoders: Sequence[Encoder]) -> tuple[Encoder, list[Translation]]:
    """One encoder with every store's columns, names and templates, and for each store the move of its features there.

    Each shard reviews its own roles and meets its own late fields. A column counts if it does in any of them.
    """
    for encoder in encoders[1:]:
        _check_same(encoders[0], encoder)
    versions: dict[tuple, list[Column]] = {}
    for column in (column for encoder in encoders for column in encoder.inputs):
        apart = column.role if column.role == "presence" or column.untyped else ""
        versions.setdefault((column.name, apart), []).append(column)
    inputs = with_slots([max(found, key=lambda each: (each.size > 0, each.is_key)) for found in versions.values()])
    memories = {
        column.name: Key.merged([each.memories[column.name] for each in encoders if column.name in each.memories])
        for column in inputs
        if column.is_key
    }
    joint = Encoder(inputs, encoders[0].options, memories)
    joint.late.values = {name: [] for encoder in encoders for name in encoder.late.values}
    return joint, [Translation(encoder, joint) for encoder in encoders]


def _check_same(first: Encoder, other: Encoder) -> None:
    for option in ("metric", "scale"):
        if (mine := getattr(first, option)) != (theirs := getattr(other, option)):
            raise StoreError(f"The stores cannot be combined: {option} is {mine!r} in one and {theirs!r} in another.")
    forms = [
        {each.name: _form(each) for each in encoder.inputs if each.role != "presence"} for encoder in (first, other)
    ]
    inputs = first.inputs + other.inputs
    changed = {column.name for column in inputs if column.since or column.waiting}
    for name in (column.name for column in inputs if column.size and column.name not in changed):
        mine, theirs = (form.get(name, "no feature") for form in forms)
        if mine != theirs and {mine, theirs} != {"category", "context"}:
            raise StoreError(
                f"The stores cannot be combined: column {name!r} is {mine} in one and {theirs} in another. {_ADVICE}"
            )


def _form(column: Column) -> str:
    if column.untyped:
        return "empty in warm-up"
    if column.knee:
        return f"transformed about {column.origin!r} with a knee of {column.knee!r}"
    if column.templated:
        return "known by its templates"
    return {"vector": f"a vector of {column.size}", "ignored": "no feature"}.get(column.role, column.role)
