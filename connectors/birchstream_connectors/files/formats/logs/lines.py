"""Logs of no standard layout: a message on each line, perhaps behind a time and a level; or the user's own pattern."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.files.formats.logs import times
from birchstream_connectors.files.formats.logs.layout import Columns, Layout, Sample, flags, groups, matches, unless
from birchstream_connectors.files.formats.logs.pattern import checked

LEVEL = "TRACE|DEBUG|INFO|NOTICE|WARNING|WARN|ERROR|SEVERE|CRITICAL|FATAL"
_GAP = r"(?:\s+[-|]\s+|:?\s+|$)"
TIMED = (
    rf"(?:\[?(?P<early_level>{LEVEL}) *\]?{_GAP})?\[?(?P<time>{times.ANY_TIME})\]?{_GAP}"
    rf"(?:(?:(?P<level>{LEVEL})|\[(?P<bracketed_level>(?i:{LEVEL})) *\]){_GAP})?"
)
ONLY_A_TIME = f"^(?:{times.ANY_TIME})$"
TRACE_LINE = (
    r"^(?:\s|$|Traceback \(|Caused by: |During handling of |The above exception |goroutine \d+ \[|Stack trace:"
    r"|#\d+ |--- End of |[\w.$]*(?:Error|Exception|Throwable|Interrupt|Exit)(?::|$))"
)
"""A line that is plainly part of a stack trace."""


class Messages(Layout):
    fault = "continues a record that is not there, or was read before it was written"

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        return {"message": lines}, ~matches(lines, TRACE_LINE)


class TimedMessages(Layout):
    fault = "does not start with a valid time, and follows no line that does"
    free = True

    def __init__(self, sample: Sample) -> None:
        first = groups(sample.lines, TIMED, "message")[0]["time"]
        self._calendar = times.Calendar(first.drop_null().to_pylist(), sample.written)

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        found, fits = groups(lines, TIMED, "message")
        time = self._calendar.parse(found["time"])
        level = pc.coalesce(found["early_level"], found["level"], found["bracketed_level"])
        levels = {"level": level} if level.null_count < len(level) else {}
        return {"time": time} | levels | {"message": found["message"]}, fits & flags(time.is_valid())


class Pattern(Layout):
    fault = "does not match --pattern"

    def __init__(self, pattern: str, sample: Sample) -> None:
        self._pattern = checked(pattern)
        self._calendars: dict[str, times.Calendar] = {}
        for name, values in self.parse(sample.lines)[0].items():
            if len(first := values.drop_null()) and matches(first, ONLY_A_TIME).all():
                self._calendars[name] = times.Calendar(first.to_pylist(), sample.written)

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        found = pc.extract_regex(lines, self._pattern)
        columns = {name: unless(values, "") for name, values in zip(found.type.names, found.flatten(), strict=True)}
        fits = flags(found.is_valid())
        for name, calendar in self._calendars.items():
            written = columns[name]
            columns[name] = calendar.parse(pc.if_else(matches(written, ONLY_A_TIME), written, None))
            fits &= flags(columns[name].is_valid()) | flags(written.is_null())
        return columns, fits
