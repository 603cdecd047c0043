"""Finding the event time among a sample's columns, how it is written, and reading it."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, hints, times
from birchstream.encoding.columns import Column
from birchstream.encoding.tables import as_text, is_moment, is_text, plain
from birchstream.encoding.tally import TELLING_ROWS
from birchstream.errors import DataError
from birchstream_connectors.cells import joined

_EVENT_TIME_NAME = re.compile(r"(?i)[@_]?(event_?)?(ts|time|timestamp|date_?time)")
_COMPACT = "ISO 8601 without dashes"
_TIME_OF_DAY = r"(?i)^\s*([01]?\d|2[0-3]):[0-5]\d(:\d\d([.,]\d+)?)?\s*([ap]m)?(z|[+-][\d:]+)?\s*$"
_DAY = 86_400 * 10**6
_TRIED = 20


def spellings(text: pa.Array) -> list[str]:
    """The spellings of a time that read the most cells, if that is at least half of them."""
    some = text.take(np.arange(0, len(text), len(text) // _TRIED + 1))
    tried = [each for each in times.SPELLINGS if pc.any(pc.match_substring_regex(some, times.pattern(each))).as_py()]
    read = {spelling: np.full(len(text), times.NO_TIME) for spelling in times.SPELLINGS}
    read |= {spelling: times.spelled(text, spelling) for spelling in tried}
    years = read[_COMPACT].astype("M8[us]").astype("M8[Y]").astype(np.int64) + 1970
    read[_COMPACT][(years < 1900) | (years >= 2100)] = times.NO_TIME  # Any long number can pass for such a date.
    counts = {spelling: np.sum(moments != times.NO_TIME) for spelling, moments in read.items()}
    most = max(counts.values())
    fitting = [spelling for spelling, count in counts.items() if count == most and 2 * most >= max(len(text), 1)]
    # Cells that a reader had typed come back as ISO text, among others in the file's own spelling.
    rest = text.filter(read["ISO 8601"] == times.NO_TIME) if fitting == ["ISO 8601"] else []
    return (spellings(rest) if len(rest) > 1 else []) or fitting


def may_be_days(numbers: np.ndarray) -> bool:
    """Whether numbers could be a spreadsheet's dates, from 1995 to 2050."""
    return bool(np.mean(np.abs(numbers - 45_000) < 10_000) > 0.9)


def spelling_of(name: str, values: pa.Array, time_format: str | None) -> str:
    """How a column's times are written, "" meaning epoch numbers. Raises if that is in doubt or none fits."""
    if is_moment(values.type):
        return time_format or "ISO 8601"
    text = cells.trimmed(values).drop_null()
    fitting = [time_format] if time_format else spellings(text) or [""]
    if len(fitting) > 1:
        raise DataError(
            f"Column {name!r} holds {text[0].as_py()!r}, where the day or the month may come first. Say which "
            "with the time_format option: --time-format %d/%m/%Y or --time-format %m/%d/%Y"
        )
    if fitting == [""] and len(text) and may_be_days(cells.numbers(text)):
        raise DataError(
            f"Column {name!r} holds {text[0].as_py()[:80]!r}, which may count seconds or a spreadsheet's days. Say "
            "which with the time_format option: --time-format s or --time-format serial"
        )
    unread = text.filter(times.times(text, fitting[0]) == times.NO_TIME)
    if len(unread) > max(1, len(text) / 2):
        raise DataError(
            f"Column {name!r} holds {unread[0].as_py()[:80]!r}, which cannot be read as a time. Say how times are "
            "written with the time_format option, such as --time-format '%d/%m/%y %H:%M', or name another with --time."
        )
    return fitting[0]


def read_times(column: Column, values_of: Callable[[str], pa.Array | pa.ChunkedArray]) -> np.ndarray:
    """A table's event times, given a function that finds its columns by name."""
    moments = times.times(values_of(column.name), column.spelling)
    if not column.clock:
        return moments
    clock = times.times(joined("1970-01-01 ", cells.trimmed(plain(values_of(column.clock)))), "ISO 8601")
    return np.where((moments == times.NO_TIME) | (clock == times.NO_TIME), times.NO_TIME, moments + clock)


def named_event_time(name: str, data: dict[str, pa.Array], dates: list[str], time_format: str | None) -> Column:
    """The column that the time option names. Either of a date and a time of day stands for both."""
    if len(dates) == 1 and _is_time_of_day(data[name]):
        return replace(named_event_time(dates[0], {dates[0]: data[dates[0]]}, [], time_format), clock=name)
    column = Column(name, "time", "named by the time option", spelling=spelling_of(name, data[name], time_format))
    return _with_clock(column, data)


def find_event_time(timestamps: list[str], data: dict[str, pa.Array], time_format: str | None) -> Column | None:
    """The timestamp that is named like an event time, or else the finest and fullest of those that advance."""
    ranks = {}
    for name in timestamps:
        values = data[name]
        text = values if is_moment(values.type) else cells.trimmed(values)
        spelling = "" if is_moment(values.type) else time_format or next(iter(spellings(text.drop_null())), "")
        column = _with_clock(Column(name, "time", "", spelling=spelling), data)
        read, missing = read_times(column, data.__getitem__), text.null_count / max(len(text), 1)
        named = bool(_EVENT_TIME_NAME.fullmatch(column.clock or name))
        advances = _advances(read) or _advances(read[::-1])
        if (named or advances) and missing <= 0.5:
            fineness = int(np.log2(len(np.unique(read)) / len(read)) / 2) if len(read) else 0
            ranks[name] = (named, _advances(read), fineness, missing <= 0.01, -name.count(".")), column, missing
    if not ranks:
        return None
    (named, *_), column, missing = max(ranks.values(), key=lambda each: each[0])
    others = ", ".join(repr(name) for name in ranks if name != column.name)
    reason = "a timestamp, named like event time" if named else "a timestamp that advances"
    reason += f", with the time of day from {column.clock!r}" * bool(column.clock)
    reason += f", chosen over {others}" * bool(others)
    reason += "; a row without one takes that of the row before" * (missing > 0.01)
    spelling = spelling_of(column.name, data[column.name], time_format)
    return replace(column, reason=reason, spelling=spelling, gaps=missing > 0.01)


def _with_clock(column: Column, data: dict[str, pa.Array]) -> Column:
    """The column, joined with the one that has its time of day if it has only dates."""
    clocks = [name for name, values in data.items() if hints.names_a_time(name) and _is_time_of_day(values)]
    days = read_times(column, data.__getitem__) if clocks else np.ones(1)
    if np.any(days[days != times.NO_TIME] % _DAY):
        return column
    for name in clocks:
        both = replace(column, clock=name)
        if _EVENT_TIME_NAME.fullmatch(name) or _advances(read_times(both, data.__getitem__), 1):
            return both
    return column


def _is_time_of_day(values: pa.Array) -> bool:
    if not is_text(values.type) and not pa.types.is_time(values.type):
        return False
    return (pc.mean(pc.match_substring_regex(as_text(values), _TIME_OF_DAY)).as_py() or 0) > 0.9


def _advances(read: np.ndarray, lag: int = 0) -> bool:
    read = read[read != times.NO_TIME]
    lag = lag or max(1, len(read) // 10)
    return len(read) >= TELLING_ROWS and bool(np.mean(read[lag:] >= read[:-lag]) > 0.8 and read[-1] > read[0])
