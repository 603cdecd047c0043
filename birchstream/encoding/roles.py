"""Deciding each column's role from the warm-up rows.

Decisions rest on values, not on Arrow types, so that the same values give the same roles typed or as text.
"""

import difflib
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, times
from birchstream.encoding.columns import FEATURE_ROLES, Column
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tables import flat_names, flatten, is_list, is_text, plain
from birchstream.encoding.tails import bend, log_knee
from birchstream.errors import DataError, OptionError

WARM_UP_ROWS = 1000
MAX_WIDTH = 32_768
_FEWEST_SLOTS, _MOST_SLOTS, _SPARE_SLOTS = 16, 64, 8
_TELLING_ROWS = 20
"""Fewer rows than this say little about which columns a stream has, or which of them are ids."""

_ID_WORDS = {"id", "uuid", "guid", "zip", "zipcode", "postcode", "code", "status"}
_TIME_WORDS = {"ts", "time", "timestamp", "datetime", "date", "epoch", "at"}
_EVENT_TIME_NAME = re.compile(r"(?i)[@_]?(event_?)?(ts|time|timestamp|date_?time)")
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")


def check(table: pa.Table, options: ColumnOptions) -> None:
    """Refuse the warm-up rows so far if they show that the stream or the options cannot work."""
    names = flat_names(table.schema)
    times.check_format(options.time_format)
    if len(table) >= _TELLING_ROWS:
        _check_names(names, options)
        if not any(_wanted(name, options) and name not in (options.time, options.weight) for name in names):
            raise DataError("No column is left to cluster on.")


def infer_columns(sample: pa.Table, options: ColumnOptions) -> list[Column]:
    """Every column of the sample with its role, the features with their slots."""
    names = flat_names(sample.schema)
    times.check_format(options.time_format)
    _check_names(names, options)
    data = dict(zip(names, map(plain, flatten(sample.slice(0, WARM_UP_ROWS)).columns), strict=True))
    marks = {name: _decimal_mark(values) for name, values in data.items() if _wanted(name, options)}
    usual_mark = max(".,", key=list(marks.values()).count) if {".", ","} & set(marks.values()) else ""
    columns = []
    for name, values in data.items():
        if name == options.time:
            columns.append(_time_column(name, values, "named by the time option", options))
        elif name == options.weight:
            mark = _settle_mark(name, values, _decimal_mark(values), usual_mark, options)
            columns.append(Column(name, "weight", "named by the weight option", decimal=mark))
        elif not _wanted(name, options):
            reason = "named by the ignore option" if _covers(options.ignore, name) else "not among the features"
            columns.append(Column(name, "ignored", reason))
        else:
            columns += _infer(name, values, _settle_mark(name, values, marks[name], usual_mark, options), options)
    if options.time is None:
        columns = _with_event_time(columns, data, options)
    return _with_slots(columns)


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
            close = difflib.get_close_matches(entry, names, 1)
            listing = ", ".join(map(repr, names[:30])) + (", ..." if len(names) > 30 else "")
            hint = f"Did you mean {close[0]!r}?" if close else f"The columns are {listing}."
            raise OptionError(f"The {option} option names the column {entry!r}, which the input lacks. {hint}")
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


def _nearly_all(good: int, count: int) -> bool:
    """Whether the cells that do not fit are few enough to be mistakes. One always is."""
    return good > 0 and count - good <= max(1, count // 10)


def _last_word(name: str) -> str:
    return (re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name) or [""])[-1].lower()


def _decimal_mark(values: pa.Array) -> str:
    """The mark that a column's numbers show: "" if none does, and "?" if all its commas could be either."""
    if not is_text(values.type):
        fractional = pa.types.is_floating(values.type) and np.any(np.modf(cells.numbers(values))[0] > 0)
        return "." if fractional else ""
    unmarked, point, comma = (np.isfinite(cells.numbers(values, mark)) for mark in ("", ".", ","))
    if (point | comma).sum() * 2 <= len(cells.trimmed(values).drop_null()):
        return ""
    only_point, only_comma = (point & ~comma).sum(), (comma & ~point).sum()
    if only_point or only_comma > 1 or (only_comma and len(values) < _TELLING_ROWS):
        return "." if only_point >= only_comma else ","
    return "?" if (point & ~unmarked).any() else ""


def _settle_mark(name: str, values: pa.Array, shown: str, usual: str, options: ColumnOptions) -> str:
    mark = options.decimal or (usual if shown in ("", "?") else shown)
    if shown == "?" and not mark:
        example = values.filter(pc.match_substring(values, ","))[0].as_py()
        raise DataError(
            f"Column {name!r} holds {example!r}, where the comma may be a decimal mark or a thousands separator. "
            "Say which with the decimal option: --decimal , or --decimal ."
        )
    return mark


def _infer(name: str, values: pa.Array, mark: str, options: ColumnOptions) -> list[Column]:
    """The role of a column that the options neither exclude nor use as time or weight."""
    if name in options.roles:
        return [_as_told(name, values, mark, options)]
    named = name in (options.features or ())
    kind = values.type
    if is_list(kind) or (is_text(kind) and _share(values, r"^\s*\[[^\[]*\]\s*$") > 0.5):
        column = _vector(name, values)
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind):
        column = Column(name, "ignored", "its type cannot be clustered on")
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        column = Column(name, "numeric", "a time, in seconds", 1) if named else _timestamp(name)
    elif pa.types.is_boolean(kind):
        column = Column(name, "boolean", "true or false", 1)
    elif cells.is_number(kind) or pa.types.is_temporal(kind):
        column = _from_numbers(Column(name, "numeric", "numbers", 1, decimal=mark), values, named, options)
    elif cells.trimmed(values).null_count == len(values):
        empty = Column(name, "numeric", "empty so far: takes numbers or categories", 1, decimal=mark, untyped=True)
        return [empty, replace(empty, role="category", size=_FEWEST_SLOTS, vocabulary=[])]
    else:
        column = _from_text(name, values, mark, named, options)
    if column.role == "ignored" and named:
        raise OptionError(f"Column {name!r} cannot be a feature: {column.reason}.")
    if _INDEX_NAME.fullmatch(name) and column.role in FEATURE_ROLES and not named:
        column = Column(name, "ignored", "a data frame's index")
    return [column]


def _as_told(name: str, values: pa.Array, mark: str, options: ColumnOptions) -> Column:
    role, reason = options.roles[name], "set by the roles option"
    if role == "category":
        return _category(name, values, reason)
    column = _vector(name, values) if role == "vector" else Column(name, role.replace("log", "numeric"), reason, 1)
    if column.role == "ignored":
        raise OptionError(f"Column {name!r} cannot be a vector: {column.reason}.")
    column.reason, column.decimal = reason, mark
    if role == "log":
        column.knee = log_knee(column.read(values))
    return column


def _share(text: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells.trimmed(text), pattern)).as_py() or 0.0


def _timestamp(name: str) -> Column:
    return Column(name, "ignored", "a timestamp", spelling="ISO 8601")


def _vector(name: str, values: pa.Array) -> Column:
    values = cells.lists(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    size = getattr(values.type, "list_size", 0) or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if not size or (lengths.any() and not _nearly_all((lengths == size).sum(), (lengths > 0).sum())):
        return Column(name, "ignored", "lists of no one length")
    items = plain(values.flatten()[:10_000])
    if pa.types.is_nested(items.type) or np.isinf(cells.numbers(items)).sum() * 2 > len(items):
        return Column(name, "ignored", "lists of something other than numbers")
    return Column(name, "vector", f"lists of {size} numbers", size)


def _from_numbers(column: Column, values: pa.Array, named: bool, options: ColumnOptions) -> Column:
    """A numeric column, unless its numbers turn out to be times, codes or ids."""
    name, read = column.name, column.read(values)
    read = read[np.abs(read) <= cells.LARGEST]
    if not len(read):
        return column
    whole, steps, word = np.all(read == np.rint(read)), np.diff(read), _last_word(name)
    if whole and word in _ID_WORDS:
        return _from_names(name, values, named, "whole numbers under the name of a code")
    if not named:
        in_order = len(read) >= _TELLING_ROWS and np.mean(steps >= 0) > 0.9 and np.mean(steps > 0) > 0.01
        epoch = any(_nearly_all(np.sum((read > 6e8 * k) & (read < 4e9 * k)), len(read)) for k in (1, 1e3, 1e6, 1e9))
        if epoch and (in_order or _TIME_WORDS & {word, *name.lower().split("_")}):
            return Column(name, "ignored", "a timestamp", spelling="epoch")
        if whole and len(read) >= _TELLING_ROWS and np.all(steps > 0):
            return Column(name, "ignored", "a counter: whole numbers that only rise")
        if whole and not pa.types.is_floating(values.type) and np.median(np.abs(read - np.median(read))) > 2**56:
            return Column(name, "ignored", "an id: whole numbers spread over 64 bits")
    if options.scale == "auto" and options.metric == "euclidean":
        column.origin, column.knee = bend(read)
    return replace(column, reason="numbers with a heavy tail") if column.knee else column


def _from_text(name: str, values: pa.Array, mark: str, named: bool, options: ColumnOptions) -> Column:
    text = cells.trimmed(values).drop_null()
    true, false = (cells.mask(cells.among(text, words)).sum() for words in (cells.TRUE, cells.FALSE))
    literal = cells.mask(cells.among(text, ["true", "false"])).sum()
    if _nearly_all(literal, len(text)) or (true and false and true + false == len(text)):
        return Column(name, "boolean", "true or false", 1)
    column = Column(name, "numeric", "numbers", 1, decimal=mark, unit=_unit(text))
    if column.unit:
        column.decimal = options.decimal or _decimal_mark(pc.replace_substring(text, column.unit, "")).strip("?")
    read = column.read(text)
    good = np.isfinite(read)
    words = len(text.filter(~good).unique())
    if _nearly_all(good.sum(), len(text)) or len(np.unique(read[good])) > max(_TELLING_ROWS, 4 * words):
        return _from_numbers(column, values, named, options)
    if not named and (_spellings(text) or _share(text, r"^\d\d?[-/.]\d\d?[-/.]\d\d\b") > 0.9):
        return _timestamp(name)
    return _from_names(name, values, named, "text")


def _unit(text: pa.Array) -> str:
    """The word that follows nearly every number, as in "12.5 ms", if the numbers are too many to be names."""
    units = pc.extract_regex(text, r"^[+-]?[\d.,]+\s*(?P<unit>[\p{L}°/]{1,8})$").flatten()[0].drop_null()
    same = len(units.unique()) == 1 and _nearly_all(len(units), len(text)) and len(text.unique()) > _TELLING_ROWS
    return units[0].as_py() if same else ""


def _from_names(name: str, values: pa.Array, named: bool, what: str) -> Column:
    """A category, unless the values repeat too little for one."""
    counts = np.sort(cells.names(values).drop_null().value_counts().field("counts").to_numpy())[::-1]
    rows, distinct = counts.sum(), len(counts)
    scattered = distinct > max(_TELLING_ROWS, rows / 2) or counts[:_MOST_SLOTS].sum() < rows / 3
    if not named and (scattered or distinct == rows >= 5):
        return Column(name, "ignored", f"an id or free text: {distinct:,} different values in {rows:,} rows")
    return _category(name, values, f"{what}, {distinct:,} different value{'s' * (distinct != 1)}")


def _category(name: str, values: pa.Array, reason: str) -> Column:
    found = cells.names(values).drop_null().value_counts()
    commonest = np.argsort(-found.field("counts").to_numpy(), kind="stable")[: _MOST_SLOTS - _SPARE_SLOTS]
    size = min(max(_FEWEST_SLOTS, (2 * len(commonest) + 15) // 8 * 8), _MOST_SLOTS)
    return Column(name, "category", reason, size, vocabulary=found.field("values").take(commonest).to_pylist())


def _spellings(text: pa.Array) -> list[str]:
    """The spellings of a time that read the most cells, if that is most of them."""
    read = {spelling: np.sum(times.spelled(text, spelling) != times.NO_TIME) for spelling in times.SPELLINGS}
    most = max(read.values())
    fitting = [spelling for spelling, count in read.items() if count == most and most * 2 >= max(len(text), 1)]
    # Cells that a reader had typed come back as ISO text, among others in the file's own spelling.
    rest = text.filter(times.spelled(text, "ISO 8601") == times.NO_TIME) if fitting == ["ISO 8601"] else []
    return (_spellings(rest) if len(rest) > 1 else []) or fitting


def _time_column(name: str, values: pa.Array, reason: str, options: ColumnOptions) -> Column:
    column = Column(name, "time", reason, spelling=options.time_format or "")
    text = cells.trimmed(values).drop_null()
    if not column.spelling and len(text):
        fitting = _spellings(text)
        if len(fitting) > 1:
            raise DataError(
                f"Column {name!r} holds {text[0].as_py()!r}, where the day or the month may come first. Say which "
                "with the time_format option: --time-format %d/%m/%Y or --time-format %m/%d/%Y"
            )
        years = times.times(text, fitting[0]).astype("M8[us]").astype("M8[Y]").astype(int) + 1970 if fitting else 0
        if fitting and (fitting != ["ISO 8601 without dashes"] or 1900 <= np.median(years) < 2100):
            column.spelling = fitting[0]
    unread = times.times(values, column.spelling) == times.NO_TIME
    if len(text) > 1 and (len(values) - unread.sum()) * 2 < len(text):
        example = cells.trimmed(values).filter(unread).drop_null()[0].as_py()
        raise DataError(
            f"Column {name!r} holds {example[:80]!r}, which cannot be read as a time. Say how times are written with "
            "the time_format option, such as --time-format '%d/%m/%y %H:%M', or name another column with --time."
        )
    return column


def _with_event_time(columns: list[Column], data: dict[str, pa.Array], options: ColumnOptions) -> list[Column]:
    """Make a timestamp the event time if it is complete, and either named like one or the only one that advances."""
    candidates = [
        column.name
        for column in columns
        if column.spelling and cells.trimmed(data[column.name]).null_count <= len(data[column.name]) // 100
    ]
    chosen, reason = [name for name in candidates if _EVENT_TIME_NAME.fullmatch(name)], "a timestamp named like one"
    if len(chosen) != 1:
        chosen, reason = [name for name in candidates if _advances(data[name])], "the only timestamp that advances"
    if len(chosen) != 1:
        return columns
    event_time = _time_column(chosen[0], data[chosen[0]], reason, options)
    return [event_time if column.name == event_time.name else column for column in columns]


def _advances(values: pa.Array) -> bool:
    text = cells.trimmed(values).drop_null()
    read = times.times(text, next(iter(_spellings(text)), ""))
    read = read[read != times.NO_TIME]
    lag = max(1, len(read) // 10)
    return len(read) >= _TELLING_ROWS and bool(np.mean(read[lag:] >= read[:-lag]) > 0.8 and read[-1] > read[0])
