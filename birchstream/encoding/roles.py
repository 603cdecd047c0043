"""Deciding one column's role from a sample of its values.

Decisions rest on values, not on Arrow types, so that the same values give the same roles typed or as text.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, hints
from birchstream.encoding.columns import Column
from birchstream.encoding.event_time import may_be_days, spelling_of, spellings
from birchstream.encoding.key_roles import key_or_context, told_key
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.privacy import covers, is_ignored
from birchstream.encoding.tables import is_list, is_moment, is_temporal, is_text, plain
from birchstream.encoding.tails import bend, log_knee
from birchstream.encoding.tally import TELLING_ROWS
from birchstream.errors import OptionError
from birchstream.tree.rows import LARGEST

BY_IGNORE, BY_ROLES = "named by the ignore option", "set by the roles option"
A_SECRET = "its name suggests a secret; to use it, give it a role"
NO_FEATURE = "not among the features"

_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")
_LIKE_A_DATE = r"(?i)^(?:[a-z]{3,9}[.,]* +){0,2}\d\d?(?:\d\d|st|nd|rd|th)?(?:[-/., ]|\d{4}|[a-z]{3}\d).{2,50}$"
_MOST_CODES = 100
_TWO_YEARS = 2 * 365 * 86_400


def left_out(name: str, options: ColumnOptions) -> Column | None:
    """The column, if the options or its name settle that it is no feature."""
    if is_ignored(name, options):
        return Column(name, "ignored", BY_IGNORE if covers(options.ignore, name) else A_SECRET, told=True)
    if options.roles.get(name) == "context":
        return Column(name, "context", BY_ROLES, told=True)
    if options.features is not None and not covers(options.features, name):
        return Column(name, "context", NO_FEATURE, told=True)
    return None


def check_roles(options: ColumnOptions) -> None:
    for name, role in options.roles.items():
        unused = left_out(name, options)
        if name in (options.time, options.weight) or (unused and unused.role != role):
            raise OptionError(
                f"The roles option names the column {name!r}, which other options keep from the features."
            )


def choose_role(name: str, values: pa.Array, mark: str, options: ColumnOptions) -> Column:
    """The role of a column whose numbers have the decimal `mark`. A category has no slots yet."""
    named = name in (options.features or ())
    if name in options.roles:
        column = replace(as_told(name, values, mark, options.roles[name]), fixed=named)
    else:
        column = _from_values(name, values, mark, named, options)
    if named and column.form == "timestamp":
        column = Column(name, "numeric", "a time, in seconds", 1, spelling=spelling_of(name, values, None))
    elif named and column.role == "context":
        raise OptionError(f"Column {name!r} cannot be a feature: {column.reason}.")
    elif not named and not column.told and _INDEX_NAME.fullmatch(name) and column.form != "timestamp":
        column = Column(name, "context", "a data frame's index")
    column.grouped = column.decimal == "." and (
        options.decimal == "." or (is_text(values.type) and _share(values, r"\d,\d{3}") > 0)
    )
    return replace(column, told=True, fixed=True) if named else column


def as_told(name: str, values: pa.Array, mark: str, role: str) -> Column:
    if role in ("category", "text"):
        return told_key(name, role, BY_ROLES)
    column = _vector(name, values) if role == "vector" else Column(name, role.replace("log", "numeric"), "", 1)
    if column.role == "context":
        raise OptionError(f"Column {name!r} cannot be a vector: {column.reason}.")
    column = replace(column, reason=BY_ROLES, decimal=mark, told=True)
    return replace(column, knee=log_knee(replace(column, grouped=True).read(values))) if role == "log" else column


def steps_of(read: np.ndarray, owners: np.ndarray | None = None) -> np.ndarray:
    """The steps from each number to the next or, given each row's owner, to that owner's next."""
    finite = np.abs(read) <= LARGEST
    if owners is None:
        return np.diff(read[finite])
    order = np.flatnonzero(finite)[np.argsort(owners[finite], kind="stable")]
    return np.diff(read[order])[np.diff(owners[order]) == 0]


def only_rises(read: np.ndarray, owners: np.ndarray | None = None) -> bool:
    """Whether numbers rise at nearly every step, as a counter does between its rare restarts."""
    steps = steps_of(read, owners)
    enough = len(steps) >= max(TELLING_ROWS - 1, len(read) // 4 * (owners is not None))
    return enough and bool(np.mean(steps > 0) > 0.9 and np.mean(steps < 0) < 0.005)


def as_counter(column: Column, owner: str = "") -> Column:
    reason = "a counter: numbers that only rise" + f" for each {owner!r}" * bool(owner)
    return replace(column, role="context", reason=reason, size=0, knee=0.0, origin=0.0, form="counter", owner=owner)


def is_timestamp(name: str, values: pa.Array) -> bool:
    """Whether a column holds times. It is quicker to tell than its role."""
    if not is_text(values.type) and not cells.is_number(values.type):
        return is_moment(values.type)
    text = cells.trimmed(values).drop_null() if is_text(values.type) else values.drop_null()
    read = cells.numbers(text) if cells.is_number(values.type) or cells.may_be_numbers(text) else np.empty(0)
    read = read[np.abs(read) <= LARGEST]
    if _nearly_all(len(read), len(text)):
        return not hints.names_a_numbering(name) and _are_times(name, values, read)
    return is_text(values.type) and _are_dates(text)


def _are_dates(text: pa.Array) -> bool:
    short = r"^\d\d?[-/]\d\d?[-/]\d\d\b"
    return _share(text, _LIKE_A_DATE) > 0.5 and (bool(spellings(text)) or _share(text, short) > 0.9)


def with_bend(column: Column, read: np.ndarray, options: ColumnOptions) -> Column:
    """A numeric column with the transform that these finite values call for."""
    origin, knee = bend(read) if options.scale == "auto" and options.metric == "euclidean" else (0.0, 0.0)
    return replace(column, reason="numbers with a heavy tail" if knee else "numbers", origin=origin, knee=knee)


def _from_values(name: str, values: pa.Array, mark: str, named: bool, options: ColumnOptions) -> Column:
    kind = values.type
    if is_list(kind):
        return _vector(name, values)
    if pa.types.is_nested(kind) or pa.types.is_interval(kind):
        return Column(name, "context", "its type cannot be clustered on")
    if is_moment(kind):
        return as_timestamp(name)
    if pa.types.is_boolean(kind):
        return Column(name, "boolean", "true or false", 1)
    column = Column(name, "numeric", "numbers", 1, decimal=mark, unit=cells.CLOCK if is_temporal(kind) else "")
    if not cells.is_number(kind) and not is_temporal(kind):
        text = cells.trimmed(values).drop_null()
        if not len(text):
            return Column(name, "category", "empty so far", form="empty", waiting=True)
        column.unit = cells.unit_of(text) if cells.may_be_numbers(text) else ""
        if other := _other_than_numbers(column, text, values, named):
            return other
    read = replace(column, grouped=True).read(values)
    read = read[np.abs(read) <= LARGEST]
    return _other_than_a_measure(column, values, read, named) or with_bend(column, read, options)


def as_timestamp(name: str) -> Column:
    return Column(name, "context", "a timestamp", form="timestamp")


def _nearly_all(good: int, count: int) -> bool:
    """Whether the cells that do not fit are few enough to be mistakes. One always is."""
    return good > 0 and count - good <= max(1, count // 10)


def _share(text: pa.Array, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(text, pattern)).as_py() or 0.0


def _vector(name: str, values: pa.Array) -> Column:
    values = cells.lists(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    size = getattr(values.type, "list_size", 0) or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if not size or (lengths.any() and not _nearly_all((lengths == size).sum(), (lengths > 0).sum())):
        return Column(name, "context", "lists of no one length")
    items = plain(values.flatten()[:10_000])
    if pa.types.is_nested(items.type) or is_moment(items.type) or np.isinf(cells.numbers(items)).sum() * 2 > len(items):
        return Column(name, "context", "lists of something other than numbers")
    return Column(name, "vector", f"lists of {size} numbers", size)


def _other_than_numbers(column: Column, text: pa.Array, values: pa.Array, named: bool) -> Column | None:
    """The role of a column of text, unless it holds numbers. `text` is its trimmed cells without the nulls."""
    name = column.name
    if pc.mean(pc.starts_with(text, "[")).as_py() > 0.5 and _share(text, r'^\[\s*(?:[-+.\d"{][^\[]*)?\]$') > 0.5:
        return _vector(name, values)
    lower = pc.ascii_lower(text)
    true, false, literal = (
        pc.sum(pc.is_in(lower, pa.array(words))).as_py() for words in (cells.TRUE, cells.FALSE, ["true", "false"])
    )
    if _nearly_all(literal, len(text)) or (true and false and true + false == len(text)):
        return Column(name, "boolean", "true or false", 1)
    if cells.may_be_numbers(text):
        read = replace(column, grouped=True).read(text)
        good = np.isfinite(read)
        words = len(text.filter(~good).unique())
        if _nearly_all(good.sum(), len(text)) or len(np.unique(read[good])) > max(TELLING_ROWS, 4 * words):
            return None
    return as_timestamp(name) if _are_dates(text) else key_or_context(name, values, named, "text")


def _other_than_a_measure(column: Column, values: pa.Array, read: np.ndarray, named: bool) -> Column | None:
    """The role of a column of numbers, if they are times, counters, codes or ids."""
    if not len(read):
        return None
    name, whole = column.name, bool(np.all(read == np.rint(read)))
    numbering = hints.names_a_numbering(name) or (hints.names_a_code(name) and len(np.unique(read)) <= _MOST_CODES)
    if not named and not numbering and _are_times(name, values, read):
        return as_timestamp(name)
    # Other numbers may rise because the rows are sorted by them. Only an event time rules that out.
    if not named and (hints.names_a_total(name) or (whole and np.all(np.diff(read) > 0))) and only_rises(read):
        if whole and numbering:
            return Column(name, "context", "an id: whole numbers that only rise", form="plain")
        return as_counter(column)
    if whole and numbering:
        return key_or_context(name, values, named, "whole numbers that name things")
    if hints.names_a_version(name) and len(np.unique(read)) <= _MOST_CODES:
        return key_or_context(name, values, named, "version numbers")
    hashes = whole and not pa.types.is_floating(values.type) and np.median(np.abs(read - np.median(read))) > 2**56
    return key_or_context(name, values, named, "64-bit numbers") if hashes and not named else None


def _are_times(name: str, values: pa.Array, read: np.ndarray) -> bool:
    """Whether numbers count from 1970, or are dates. Under a name like `time` they may also be durations."""
    steps = np.diff(read)
    ups, downs = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    low, high = np.sort(read)[[len(read) // 20, -1 - len(read) // 20]]
    if unit := next((unit for unit in (1, 1e3, 1e6, 1e9) if 6e8 * unit < low <= high < 4e9 * unit), 0):
        in_order = len(read) >= TELLING_ROWS and downs < 0.1 * len(steps) and ups > 0.01 * len(steps)
        recent = hints.names_a_time(name) and high - low < _TWO_YEARS * unit and hints.allows_unit(name, unit)
        if in_order or recent or hints.names_a_moment(name):
            return True
    if not hints.names_a_time(name):
        return False
    days = may_be_days(read) and (hints.names_a_date(name) or ups > max(3 * downs, 5))
    return days or (low > 1e7 and not unit and bool(spellings(cells.trimmed(values).drop_null())))
