"""From warm-up rows and options to the stream's columns: which are used, as what, and in which slots."""

import contextlib
import difflib
from dataclasses import replace

import numpy as np
import pyarrow as pa

from birchstream.encoding import times
from birchstream.encoding.calendar import A_CALENDAR, calendar_columns
from birchstream.encoding.columns import Column, with_slots
from birchstream.encoding.decimal_marks import Marks
from birchstream.encoding.event_time import find_event_time, named_event_time, read_times
from birchstream.encoding.hashing import hashed
from birchstream.encoding.keys import key_values
from birchstream.encoding.objects import holds_records, open_objects, parents
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.plan import Plan
from birchstream.encoding.privacy import covers, is_ignored
from birchstream.encoding.relations import related, slots_to_relate
from birchstream.encoding.roles import (
    as_counter,
    as_timestamp,
    check_roles,
    choose_role,
    is_timestamp,
    left_out,
    only_rises,
)
from birchstream.encoding.scales import MANY_COLUMNS
from birchstream.encoding.tables import flat_names, flatten, has_decimal_commas, is_text, plain, stack
from birchstream.encoding.tally import TELLING_ROWS
from birchstream.encoding.templates import Templates
from birchstream.errors import DataError, OptionError
from birchstream.tree.rows import LARGEST

WARM_UP_ROWS = 1000
_MOST_OWNERS = 4


def check(table: pa.Table, options: ColumnOptions) -> None:
    """Refuse the warm-up rows so far if they show that the stream or the options cannot work."""
    flat_names(table.schema)
    times.check_format(options.time_format)
    if len(table) >= TELLING_ROWS:
        names = _opened(flatten(table.slice(0, WARM_UP_ROWS)), options).column_names
        _check_names(names, options)
        if not any(not left_out(name, options) and name not in (options.time, options.weight) for name in names):
            raise DataError("No column is left to cluster on.")


def infer_columns(sample: pa.Table, options: ColumnOptions) -> list[Column]:
    """Every column of the sample with its role, the features with their slots."""
    sample = stack([sample.slice(0, WARM_UP_ROWS)])
    commas = {field.name for field in sample.schema if has_decimal_commas(field)}
    data = _data(sample, options)
    times.check_format(options.time_format)
    _check_names(list(data), options)
    marks = Marks(
        {name: data[name] for name in data if not left_out(name, options) or name == options.weight}, options, commas
    )
    columns = {name: _column(name, values, marks, options) for name, values in data.items()}
    if time := _event_time(list(columns.values()), data, options):
        columns[time.name] = time
        if time.clock:
            columns[time.clock] = Column(time.clock, "context", f"the time of day of {time.name!r}", told=True)
        columns |= _counters(list(columns.values()), data)
    found = _with_parts(_without_calendar(list(columns.values()), data), data)
    spare = [column.name for column in found if column.form in ("counter", "prose")]
    if spare and not any(column.size or (column.is_key and column.form != "empty") for column in found):
        named = options.model_copy(update={"features": spare})
        found = [_column(each.name, data[each.name], marks, named) if each.name in spare else each for each in found]
    return with_slots(_related(found, data, options))


def infer_event_time(sample: pa.Table, options: ColumnOptions) -> Column | None:
    """The event time alone, which is quicker to find. None if there is none, or if it cannot be read."""
    with contextlib.suppress(DataError, OptionError):
        data = _data(flatten(sample.slice(0, WARM_UP_ROWS)), options)
        columns = [_timestamp(name, values) for name, values in data.items() if not is_ignored(name, options)]
        if options.time is None or options.time in data:
            return _event_time([column for column in columns if column], data, options)
    return None


def first_time(column: Column, plan: Plan, flat: pa.Table) -> int:
    """The first event time that a sample has, for the rows before it that have none."""
    moments = read_times(column, lambda name: plan.values(flat, name))
    return int(moments[np.argmax(moments != times.NO_TIME)])


def _data(flat: pa.Table, options: ColumnOptions) -> dict[str, pa.Array]:
    opened = _opened(flat, options)
    return dict(zip(opened.column_names, map(plain, opened.columns), strict=True))


def _opened(table: pa.Table, options: ColumnOptions) -> pa.Table:
    """The flat table with its columns of JSON objects opened, and without the null stand-ins of its structs."""
    structs = parents(table.column_names)
    whole = {options.time, options.weight, *options.roles}
    table = table.drop_columns(
        [name for name in structs.intersection(table.column_names) if pa.types.is_null(table[name].type)]
    )
    return open_objects(table, lambda name, text: name not in whole and holds_records(text, name in structs))


def _column(name: str, values: pa.Array, marks: Marks, options: ColumnOptions) -> Column:
    if name == options.weight:
        return Column(name, "weight", "named by the weight option", decimal=marks.of(name), grouped=True)
    if name == options.time:
        return Column(name, "context", "named by the time option")
    if column := left_out(name, options):
        return (column.role == "context" and name not in options.roles and _timestamp(name, values)) or column
    return choose_role(name, values, marks.of(name), options)


def _timestamp(name: str, values: pa.Array) -> Column | None:
    return as_timestamp(name) if is_timestamp(name, values) else None


def _event_time(columns: list[Column], data: dict[str, pa.Array], options: ColumnOptions) -> Column | None:
    timestamps = [column.name for column in columns if column.form == "timestamp"]
    asked_for = {*(options.features or ()), *options.roles, options.weight}.difference([options.time])
    free = {name: data[name] for name in data if name not in asked_for and not is_ignored(name, options)}
    if options.time is None:
        return find_event_time(timestamps, free | {name: data[name] for name in timestamps}, options.time_format)
    free |= {name: data[name] for name in (*timestamps, options.time)}
    return named_event_time(options.time, free, timestamps, options.time_format)


def _counters(columns: list[Column], data: dict[str, pa.Array]) -> dict[str, Column]:
    """In rows that are in order of time, the numbers that only rise, in the whole stream or for each of its hosts."""
    keys = [column.name for column in columns if column.role == "category" and not column.templated][:_MOST_OWNERS]
    owners = {"": None} | {name: hashed(data[name]).hashes for name in keys}
    found = {}
    for column in (each for each in columns if each.role == "numeric" and not each.told):
        read = column.read(data[column.name])
        if (owner := next((name for name, rows in owners.items() if only_rises(read, rows)), None)) is not None:
            found[column.name] = as_counter(column, owner)
    return found


def _without_calendar(columns: list[Column], data: dict[str, pa.Array]) -> list[Column]:
    calendar = set(calendar_columns(columns, data)).difference(column.name for column in columns if column.told)
    if not any((column.size or column.is_key) and column.name not in calendar for column in columns):
        return columns
    return [
        Column(each.name, "context", A_CALENDAR, form="calendar") if each.name in calendar else each for each in columns
    ]


def _with_parts(columns: list[Column], data: dict[str, pa.Array]) -> list[Column]:
    """The columns, with many numbers that always add up to one total marked as its parts, such as a histogram's."""
    measures = [column for column in columns if column.role == "numeric" and not column.told]
    if len(measures) < MANY_COLUMNS:
        return columns
    values = np.column_stack([column.read(data[column.name]) for column in measures])
    values = values[(np.abs(values) <= LARGEST).all(axis=1)]
    # Two huge columns that add up, such as free and used bytes, must not pass for all of them.
    if len(values) < TELLING_ROWS or not values.sum(axis=1).std() < 0.1 * np.median(values.std(axis=0)):
        return columns
    reason = "numbers that add up to a constant with the others"
    parts = {each.name: replace(each, form="part", reason=reason, knee=0.0, origin=0.0) for each in measures}
    return [parts.get(column.name, column) for column in columns]


def _related(columns: list[Column], data: dict[str, pa.Array], options: ColumnOptions) -> list[Column]:
    hashes, numbers = {}, {}
    for column in columns:
        if column.templated:
            hashes[column.name] = Templates().learn(key_values(column, data[column.name]).items)
        elif column.role == "category":
            hashes[column.name] = hashed(data[column.name]).hashes
    if hashes or any(
        data[column.name].null_count or is_text(data[column.name].type) for column in columns if column.size
    ):
        for column, count in slots_to_relate(columns):
            read = column.read(data[column.name]).reshape(-1, column.size)[:, :count]
            numbers[column.name] = column.bent(np.where(np.abs(read) <= LARGEST, read, np.nan))
    return related(columns, hashes, numbers, options, review=False)


def _check_names(names: list[str], options: ColumnOptions) -> None:
    exact: dict[str, list] = {"time": [options.time], "weight": [options.weight], "roles": list(options.roles)}
    known = set(names)
    for option, listed in {**exact, "features": options.features or [], "ignore": options.ignore}.items():
        for entry in listed:
            if entry is None or entry in known or (option not in exact and any(covers([entry], n) for n in names)):
                continue
            folded = {name.casefold(): name for name in names}
            close = [folded[name] for name in difflib.get_close_matches(entry.casefold(), folded, 1)]
            listing = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing}."
            raise OptionError(f"The {option} option names the column {entry!r}, which the input lacks. {hint}")
    check_roles(options)
    if options.time is not None and options.time == options.weight:
        raise OptionError(f"Column {options.time!r} cannot be both the time and the weight.")
