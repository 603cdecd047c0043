"""Deciding each column's role from the warm-up rows.

Decisions rest on values, not on Arrow types, so that the same values give the same roles typed or as text.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.columns import Column
from birchstream.encoding.event_time import may_be_days, spelling_of, spellings
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tables import is_list, is_moment, is_temporal, is_text, plain
from birchstream.encoding.tails import bend, log_knee
from birchstream.errors import OptionError
from birchstream.tree.rows import LARGEST

TELLING_ROWS = 20
"""Fewer rows than this say little about which columns a stream has, or which of them are ids."""
A_TIMESTAMP = "a timestamp"
A_COUNTER = "a counter: whole numbers that only rise"

_FEWEST_SLOTS, _MOST_SLOTS, _SPARE_SLOTS = 16, 64, 8
_ID_WORDS = {"id", "uuid", "guid"}
_CODE_WORDS = _ID_WORDS | {"zip", "zipcode", "postcode", "code", "status"}
_DATE_WORDS = {"timestamp", "datetime", "date"}
_TIME_WORDS = _DATE_WORDS | {"ts", "time", "epoch", "at"}
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0|")


def choose_role(name: str, values: pa.Array, mark: str, options: ColumnOptions) -> list[Column]:
    """The role of a column whose numbers have the decimal `mark`. Only an untyped one gives two columns."""
    if name in options.roles:
        return [_as_told(name, values, mark, options.roles[name])]
    named, kind = name in (options.features or ()), values.type
    if is_list(kind) or (is_text(kind) and _share(values, r'^\[\s*(?:[-+.\d"][^\[]*)?\]$') > 0.5):
        column = _vector(name, values)
    elif pa.types.is_nested(kind) or pa.types.is_interval(kind):
        column = Column(name, "ignored", "its type cannot be clustered on")
    elif is_moment(kind):
        column = Column(name, "ignored", A_TIMESTAMP)
    elif pa.types.is_boolean(kind):
        column = Column(name, "boolean", "true or false", 1)
    elif cells.is_number(kind) or is_temporal(kind):
        unit = cells.CLOCK if is_temporal(kind) else ""
        column = _from_numbers(Column(name, "numeric", "numbers", 1, decimal=mark, unit=unit), values, named, options)
    elif cells.trimmed(values).null_count == len(values):
        empty = Column(name, "numeric", "empty in warm-up: takes numbers or names", 1, decimal=mark, untyped=True)
        return [empty, replace(empty, role="category", size=_FEWEST_SLOTS, vocabulary=[])]
    else:
        column = _from_text(name, values, mark, named, options)
    if named and column.reason == A_TIMESTAMP:
        column = Column(name, "numeric", "a time, in seconds", 1, spelling=spelling_of(name, values, None))
    elif named and not column.size:
        raise OptionError(f"Column {name!r} cannot be a feature: {column.reason}.")
    elif not named and column.size and _INDEX_NAME.fullmatch(name):
        column = Column(name, "ignored", "a data frame's index")
    return [column]


def _nearly_all(good: int, count: int) -> bool:
    """Whether the cells that do not fit are few enough to be mistakes. One always is."""
    return good > 0 and count - good <= max(1, count // 10)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)] or [""]


def _as_told(name: str, values: pa.Array, mark: str, role: str) -> Column:
    reason = "set by the roles option"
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


def _vector(name: str, values: pa.Array) -> Column:
    values = cells.lists(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    size = getattr(values.type, "list_size", 0) or int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    if not size or (lengths.any() and not _nearly_all((lengths == size).sum(), (lengths > 0).sum())):
        return Column(name, "ignored", "lists of no one length")
    items = plain(values.flatten()[:10_000])
    if pa.types.is_nested(items.type) or is_moment(items.type) or np.isinf(cells.numbers(items)).sum() * 2 > len(items):
        return Column(name, "ignored", "lists of something other than numbers")
    return Column(name, "vector", f"lists of {size} numbers", size)


def _from_numbers(column: Column, values: pa.Array, named: bool, options: ColumnOptions) -> Column:
    """A numeric column, unless its numbers turn out to be times, codes or ids."""
    name, read = column.name, column.read(values)
    read = read[np.abs(read) <= LARGEST]
    if not len(read):
        return column
    whole, steps, words = np.all(read == np.rint(read)), np.diff(read), words_of(name)
    if whole and words[-1] in _CODE_WORDS:
        return _from_names(name, values, named, "whole numbers under the name of a code")
    if not named:
        in_order = len(read) >= TELLING_ROWS and np.mean(steps >= 0) > 0.9 and np.mean(steps > 0) > 0.01
        epoch = any(_nearly_all(np.sum((read > 6e8 * k) & (read < 4e9 * k)), len(read)) for k in (1, 1e3, 1e6, 1e9))
        dated = _TIME_WORDS.intersection(words)
        if (epoch and in_order) or (
            dated and (epoch or _are_days(read, dated) or spellings(cells.trimmed(values).drop_null()))
        ):
            return Column(name, "ignored", A_TIMESTAMP)
        if whole and len(read) >= TELLING_ROWS and np.all(steps > 0):
            return Column(name, "ignored", A_COUNTER)
        if whole and not pa.types.is_floating(values.type) and np.median(np.abs(read - np.median(read))) > 2**56:
            return Column(name, "ignored", "an id: whole numbers spread over 64 bits")
    if options.scale == "auto" and options.metric == "euclidean":
        column.origin, column.knee = bend(read)
    return replace(column, reason="numbers with a heavy tail") if column.knee else column


def _are_days(read: np.ndarray, time_words: set[str]) -> bool:
    """Whether numbers are a spreadsheet's dates. Under a name like `time` they must rise, or may be durations."""
    steps = np.diff(read)
    ups, downs = int(np.sum(steps > 0)), int(np.sum(steps < 0))
    return may_be_days(read) and (bool(time_words & _DATE_WORDS) or ups > max(3 * downs, 5))


def _from_text(name: str, values: pa.Array, mark: str, named: bool, options: ColumnOptions) -> Column:
    text = cells.trimmed(values).drop_null()
    true, false = (cells.mask(cells.among(text, words)).sum() for words in (cells.TRUE, cells.FALSE))
    literal = cells.mask(cells.among(text, ["true", "false"])).sum()
    if _nearly_all(literal, len(text)) or (true and false and true + false == len(text)):
        return Column(name, "boolean", "true or false", 1)
    column = Column(name, "numeric", "numbers", 1, decimal=mark, unit=cells.unit_of(text))
    read = column.read(text)
    good = np.isfinite(read)
    words = len(text.filter(~good).unique())
    if _nearly_all(good.sum(), len(text)) or len(np.unique(read[good])) > max(TELLING_ROWS, 4 * words):
        return _from_numbers(column, values, named, options)
    if _share(text, r"\d\d") > 0.5 and (spellings(text) or _share(text, r"^\d\d?[-/]\d\d?[-/]\d\d\b") > 0.9):
        return Column(name, "ignored", A_TIMESTAMP)
    return _from_names(name, values, named, "text")


def _from_names(name: str, values: pa.Array, named: bool, what: str) -> Column:
    """A category, unless the values repeat too little for one."""
    counts = np.sort(cells.names(values).drop_null().value_counts().field("counts").to_numpy())[::-1]
    rows, distinct = counts.sum(), len(counts)
    most = TELLING_ROWS if words_of(name)[-1] in _ID_WORDS else max(TELLING_ROWS, rows / 2)
    scattered = distinct > most or counts[: _MOST_SLOTS - _SPARE_SLOTS].sum() < rows / 2
    if not named and (scattered or distinct == rows >= 5):
        return Column(name, "ignored", f"an id or free text: {distinct:,} different values in {rows:,} rows")
    return _category(name, values, f"{what}, {distinct:,} different value{'s' * (distinct != 1)}")


def _category(name: str, values: pa.Array, reason: str) -> Column:
    found = cells.names(values).drop_null().value_counts()
    commonest = np.argsort(-found.field("counts").to_numpy(), kind="stable")[: _MOST_SLOTS - _SPARE_SLOTS]
    size = min(max(_FEWEST_SLOTS, (2 * len(commonest) + 15) // 8 * 8), _MOST_SLOTS)
    return Column(name, "category", reason, size, vocabulary=found.field("values").take(commonest).to_pylist())
