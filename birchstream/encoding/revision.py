"""From a stream's columns to those that it goes on with, after a review, a late field or a change of options."""

from dataclasses import replace

import pyarrow as pa

from birchstream.encoding.codes import CODE_SLOTS
from birchstream.encoding.columns import MAX_WIDTH, Column
from birchstream.encoding.late_fields import room_for_late
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.privacy import covers
from birchstream.encoding.relations import at_least_one_clustered
from birchstream.encoding.roles import as_told, check_roles, left_out


def with_late(inputs: list[Column], late: list[Column], options: ColumnOptions) -> list[Column]:
    """The columns with some that have waited for a role, each in place of any of its name."""
    known, columns = {column.name for column in inputs}, inputs
    room = room_for_late(inputs)
    for column in late:
        if (column.role == "text" or column.fixed) and column.role in ("category", "text"):
            column.size = CODE_SLOTS * (options.metric == "euclidean" or not column.templated)
        if column.size + sum(each.size for each in columns) > MAX_WIDTH:
            column = Column(column.name, "context", f"there is no room for it in {MAX_WIDTH:,} slots")
        if column.name in known:
            columns = _replaced(columns, column)
        elif room > 0:
            columns, room = [*columns, column], room - 1
    return columns


def reconfigured(inputs: list[Column], old: ColumnOptions, new: ColumnOptions) -> list[Column]:
    """The columns under new options."""
    check_roles(new)
    columns = inputs
    for column in inputs:
        if column.role not in ("time", "weight", "presence") and (changed := _reconfigured(column, old, new)):
            columns = _replaced(columns, changed)
    if new.decimal != old.decimal and new.decimal:
        columns = [
            replace(each, decimal=new.decimal, grouped=True) if each.role == "numeric" else each for each in columns
        ]
    return at_least_one_clustered(columns)


def _reconfigured(column: Column, old: ColumnOptions, new: ColumnOptions) -> Column | None:
    """The column, if the options change it. One whose new role needs values keeps its own while it waits for them."""
    name, role = column.name, new.roles.get(column.name)
    was, now = left_out(name, old), left_out(name, new)
    named, was_named = (name in (options.features or ()) for options in (new, old))
    if now:
        return now if now != was or (covers(new.ignore, name) and column.role != "ignored") else None
    if not was and role == old.roles.get(name) and (column.size or was_named or not named):
        return None
    if role in ("numeric", "boolean", "category", "text"):
        told = as_told(name, pa.nulls(0), column.decimal, role)
        return replace(told, size=told.size or CODE_SLOTS, unit=column.unit, grouped=column.grouped, fixed=named)
    return replace(Column(name, "context", "it gets a role from its next values") if was else column, waiting=True)


def stamped(old: list[Column], new: list[Column], row: int) -> tuple[list[Column], list[str]]:
    """The new columns with the row at which they changed, and a sentence for each change."""
    before = {(column.name, column.role): _nature(column) for column in old}
    features = {column.name for column in new if column.role != "presence" and (column.size or column.is_key)}
    columns, changes = [], []
    for column in new:
        if column.role == "presence" and column.name not in features:
            continue
        if before.get((column.name, column.role)) == _nature(column):
            columns.append(column)
            continue
        columns.append(replace(column, since=max(row, 1)))
        role = {"category": "a category", "vector": "a vector"}.get(column.role, column.role)
        role = "clustered on whether rows have it" if column.role == "presence" else role
        changes.append(f"Column {column.name!r} is now {role}: {column.reason}.")
    return columns, changes


def _nature(column: Column) -> tuple:
    return column.size, column.knee, column.origin, column.templated, column.form == "empty"


def _replaced(columns: list[Column], new: Column) -> list[Column]:
    """The columns with the first of this name replaced, and any other half of it dropped."""
    own = [column for column in columns if column.name == new.name and column.role != "presence"]
    if not own:
        return columns
    return [new if each is own[0] else each for each in columns if not any(each is half for half in own[1:])]
