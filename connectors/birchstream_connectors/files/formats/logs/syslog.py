"""Syslog, as in RFC 3164 and the files that daemons write from it, and as in RFC 5424."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.cells import TEXT
from birchstream_connectors.files.formats.logs import times
from birchstream_connectors.files.formats.logs.layout import Columns, Layout, Sample, flags, groups, integers, unless
from birchstream_connectors.files.formats.logs.lines import LEVEL

_TIME = rf"(?P<time>{times.SYSLOG.pattern}|{times.ISO.pattern})"
OLD = rf"(?:<(?P<priority>\d{{1,3}})>)?{_TIME} (?P<host>\S+) (?:(?P<program>[^\s\[:]+)(?:\[(?P<pid>\d+)\])?: ?)?"
NEW = (
    rf"<(?P<priority>\d{{1,3}})>1 (?P<time>{times.ISO.pattern}|-) (?P<host>\S+) (?P<program>\S+) (?P<pid>\S+) "
    r'(?P<message_id>\S+) (?P<data>-|(?:\[(?:[^\]"]|"(?:[^"\\]|\\.)*")*\])+)(?: (?:\xef\xbb\xbf)?|$)'
)
SIGNS = (
    rf"^(?:<\d{{1,3}}>(?:1 (?:\d|- )|{times.SYSLOG.pattern}|{times.ISO.pattern})"
    rf"|(?:{times.SYSLOG.pattern}|\d{{4}}-\d\d-\d\dT\S+) [\w.-]+ [^\s\[:]+(?:\[\d+\])?: )"
)
NOT_A_HOST = rf"^(?:{times.ANY_TIME}) (?:{LEVEL}) "
"""What tells an application's own log, which has a level there, from syslog."""
LEVELS = pa.array(["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"], TEXT)
FACILITIES = pa.array(
    [
        *("kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp"),
        *("ntp", "audit", "alert", "clock", *(f"local{number}" for number in range(8))),
    ],
    TEXT,
)


class Syslog(Layout):
    fault = "not a line of syslog"

    def __init__(self, sample: Sample) -> None:
        self._calendar = times.Calendar(_fields(sample.lines)[0]["time"].drop_null().to_pylist(), sample.written)

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        columns, fits = _fields(lines)
        written, columns["time"] = columns["time"], self._calendar.parse(columns["time"])
        fits &= flags(columns["time"].is_valid()) | flags(written.is_null())
        priority = integers(columns.pop("priority"), fits)
        if priority.null_count < len(priority):
            facility = pc.shift_right(priority, 3)
            columns["facility"] = FACILITIES.take(pc.if_else(pc.less(facility, len(FACILITIES)), facility, None))
            columns["level"] = LEVELS.take(pc.bit_wise_and(priority, 7))
        columns["message"] = columns.pop("message")
        return columns, fits


def _fields(lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
    """A relay may mix both forms in one file."""
    columns, fits = groups(lines, OLD, "message")
    if not fits.all():
        new, are_new = groups(lines, NEW, "message")
        for name, values in new.items() if are_new.any() else ():
            values = values if name == "message" else unless(values, "-")
            columns[name] = pc.if_else(are_new, values, columns.get(name))
        fits |= are_new
    return columns, fits
