"""From warm-up rows and options to the stream's columns: which are used, as what, and in which slots."""

import difflib

import pyarrow as pa

from birchstream.encoding import times
from birchstream.encoding.calendar import A_CALENDAR, calendar_columns
from birchstream.encoding.columns import Column
from birchstream.encoding.decimal_marks import Marks
from birchstream.encoding.event_time import find_event_time, spelling_of
from birchstream.encoding.objects import holds_records, open_objects, parents
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.roles import A_COUNTER, A_TIMESTAMP, TELLING_ROWS, choose_role
from birchstream.encoding.tables import flat_names, flatten, plain, stack
from birchstream.errors import DataError, OptionError

WARM_UP_ROWS = 1000
MAX_WIDTH = 32_768


def check(table: pa.Table, options: ColumnOptions) -> None:
    """Refuse the warm-up rows so far if they show that the stream or the options cannot work."""
    flat_names(table.schema)
    times.check_format(options.time_format)
    if len(table) >= TELLING_ROWS:
        names = _opened(flatten(table.slice(0, WARM_UP_ROWS)), options).column_names
        _check_names(names, options)
        if not any(_wanted(name, options) and name not in (options.time, options.weight) for name in names):
            raise DataError("No column is left to cluster on.")


def infer_columns(sample: pa.Table, options: ColumnOptions) -> list[Column]:
    """Every column of the sample with its role, the features with their slots."""
    sample = _opened(stack([sample.slice(0, WARM_UP_ROWS)]), options)
    times.check_format(options.time_format)
    _check_names(sample.column_names, options)
    data = dict(zip(sample.column_names, map(plain, sample.columns), strict=True))
    marks = Marks({name: data[name] for name in data if _wanted(name, options) or name == options.weight}, options)
    columns = [column for name, values in data.items() for column in _columns(name, values, marks, options)]
    calendar = set(calendar_columns(columns, data)).difference(options.features or (), options.roles)
    if any(column.size and column.name not in calendar for column in columns):
        columns = [Column(each.name, "ignored", A_CALENDAR) if each.name in calendar else each for each in columns]
    if not any(column.size for column in columns):
        counters = [column.name for column in columns if column.reason == A_COUNTER]
        if counters:
            return infer_columns(sample, options.model_copy(update={"features": counters}))
    if options.time is None:
        timestamps = {column.name: data[column.name] for column in columns if column.reason == A_TIMESTAMP}
        if found := find_event_time(timestamps, options.time_format):
            columns = [found if column.name == found.name else column for column in columns]
    return _with_slots(columns)


def _opened(table: pa.Table, options: ColumnOptions) -> pa.Table:
    """The flat table with its columns of JSON objects opened, and without the null stand-ins of its structs."""
    structs = parents(table.column_names)
    whole = {options.time, options.weight, *options.roles}
    table = table.drop_columns(
        [name for name in structs.intersection(table.column_names) if pa.types.is_null(table[name].type)]
    )
    return open_objects(table, lambda name, text: name not in whole and holds_records(text, name in structs))


def _columns(name: str, values: pa.Array, marks: Marks, options: ColumnOptions) -> list[Column]:
    if name == options.time:
        spelling = spelling_of(name, values, options.time_format)
        return [Column(name, "time", "named by the time option", spelling=spelling)]
    if name == options.weight:
        return [Column(name, "weight", "named by the weight option", decimal=marks.of(name))]
    if _wanted(name, options):
        return choose_role(name, values, marks.of(name), options)
    if _covers(options.ignore, name):
        return [Column(name, "ignored", "named by the ignore option")]
    unasked = choose_role(name, values, "", ColumnOptions(scale="none"))[0]
    return [unasked if unasked.reason == A_TIMESTAMP else Column(name, "ignored", "not among the features")]


def _covers(listed: list[str], name: str) -> bool:
    return any(name == entry or name.startswith(entry + ".") for entry in listed)


def _wanted(name: str, options: ColumnOptions) -> bool:
    return not _covers(options.ignore, name) and (options.features is None or _covers(options.features, name))


def _check_names(names: list[str], options: ColumnOptions) -> None:
    exact: dict[str, list] = {"time": [options.time], "weight": [options.weight], "roles": list(options.roles)}
    known = set(names)
    for option, listed in {**exact, "features": options.features or [], "ignore": options.ignore}.items():
        for entry in listed:
            if entry is None or entry in known or (option not in exact and any(_covers([entry], n) for n in names)):
                continue
            folded = {name.casefold(): name for name in names}
            close = [folded[name] for name in difflib.get_close_matches(entry.casefold(), folded, 1)]
            listing = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing}."
            raise OptionError(f"The {option} option names the column {entry!r}, which the input lacks. {hint}")
    for name in options.roles:
        if name in (options.time, options.weight) or not _wanted(name, options):
            raise OptionError(
                f"The roles option names the column {name!r}, which other options keep from the features."
            )
    if options.time is not None and options.time == options.weight:
        raise OptionError(f"Column {options.time!r} cannot be both the time and the weight.")


def _with_slots(columns: list[Column]) -> list[Column]:
    width = 0
    for column in columns:
        column.start, width = width, width + column.size
    if not width:
        reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in columns[:10]) or "there are no columns"
        raise DataError(f"No column can be clustered on ({reasons}). Name some with the features or roles option.")
    if width > MAX_WIDTH:
        raise DataError(f"The columns need {width:,} slots and the limit is {MAX_WIDTH:,}. Name fewer as features.")
    return columns
