"""Finding the event time among the warm-up columns, and how it is written."""

import contextlib
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from birchstream.encoding import cells, times
from birchstream.encoding.columns import Column
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tables import flatten
from birchstream.errors import DataError, OptionError

if TYPE_CHECKING:
    from birchstream.encoding.encoder import Encoder

_EVENT_TIME_NAME = re.compile(r"(?i)[@_]?(event_?)?(ts|time|timestamp|date_?time)")
_COMPACT = "ISO 8601 without dashes"
_FEWEST_ROWS = 20


def spellings(text: pa.Array) -> list[str]:
    """The spellings of a time that read the most cells, if that is at least half of them."""
    read = {spelling: times.spelled(text, spelling) for spelling in times.SPELLINGS}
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


def find_event_time(timestamps: dict[str, pa.Array], time_format: str | None) -> Column | None:
    """The timestamp that is complete, and either named like an event time or the only one that advances."""
    texts = {name: cells.trimmed(values) for name, values in timestamps.items()}
    texts = {name: text.drop_null() for name, text in texts.items() if text.null_count <= len(text) // 100}
    chosen, reason = [name for name in texts if _EVENT_TIME_NAME.fullmatch(name)], "a timestamp, named like event time"
    if len(chosen) != 1:
        chosen = [name for name, text in texts.items() if _advances(text, time_format)]
        reason = "the only timestamp that advances"
    if len(chosen) != 1:
        return None
    return Column(chosen[0], "time", reason, spelling=spelling_of(chosen[0], texts[chosen[0]], time_format))


def _advances(text: pa.Array, time_format: str | None) -> bool:
    read = times.times(text, time_format or next(iter(spellings(text)), ""))
    read = read[read != times.NO_TIME]
    lag = max(1, len(read) // 10)
    return len(read) >= _FEWEST_ROWS and bool(np.mean(read[lag:] >= read[:-lag]) > 0.8 and read[-1] > read[0])


def event_times(options: ColumnOptions, encoder: "Encoder | None") -> Callable[[pa.Table], np.ndarray | None]:
    """A reader of tables' event times, for sources that merge by them. An unknown time is `times.NO_TIME`."""
    chosen = [column for column in encoder.inputs if column.role == "time"] if encoder else []

    def read(table: pa.Table) -> np.ndarray | None:
        if not chosen and encoder is None and len(table):
            from birchstream.encoding.layout import infer_columns

            with contextlib.suppress(DataError, OptionError):
                chosen.extend(column for column in infer_columns(table, options) if column.role == "time")
        if not chosen or chosen[0].name not in (table := flatten(table)).column_names:
            return None
        return times.times(table[chosen[0].name], chosen[0].spelling)

    return read
