"""The times that logs write, as timestamps."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream._kernels.jit import inline, kernel
from birchstream_connectors.records import unpack

MONTHS = b"JanFebMarAprMayJunJulAugSepOctNovDec"
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_ZONE = r"(?:Z| ?[-+]\d\d:?\d\d| UTC| GMT)?"
YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, MICROSECOND, OFFSET, MONTH_NAME = range(9)
PLUS, COMMA, MINUS, POINT, ZERO, NINE = b"+,-.09"
DAY_MICROSECONDS = 86_400_000_000


class Style(NamedTuple):
    pattern: str
    order: tuple[int, ...]


ISO = Style(rf"\d{{4}}[-/]\d\d[-/]\d\d[T ]{_CLOCK}{_ZONE}", (YEAR, MONTH, DAY, HOUR, MINUTE, SECOND))
ACCESS = Style(rf"\d\d/{_MONTH}/\d{{4}}[: ]{_CLOCK}{_ZONE}", (DAY, MONTH_NAME, YEAR, HOUR, MINUTE, SECOND))
CTIME = Style(rf"[A-Z][a-z]{{2}} {_MONTH} +\d\d? {_CLOCK} \d{{4}}", (MONTH_NAME, DAY, HOUR, MINUTE, SECOND, YEAR))
SYSLOG = Style(rf"{_MONTH} +\d\d? {_CLOCK}", (MONTH_NAME, DAY, HOUR, MINUTE, SECOND))
STYLES = ISO, ACCESS, CTIME, SYSLOG
ANY_TIME = "|".join(style.pattern for style in STYLES)
HAS_ZONE = re.compile(r":\d\d(?:[.,]\d+)?(Z| ?[-+]\d\d:?\d\d| UTC| GMT)$")
_ORDERS = np.array([(*style.order, -1)[:6] for style in STYLES], np.int64)


class Calendar:
    """Reads the times of one log. Without a zone they are naive; without a year, the latest before `written`."""

    def __init__(self, first: Iterable[str], written: int) -> None:
        """`first` are the log's first times, and `written` is when it was last written to, in microseconds."""
        texts = list(first)
        self._type = pa.timestamp("us", "UTC" if any(map(HAS_ZONE.search, texts)) else None)
        self._latest = written + 2 * DAY_MICROSECONDS
        start = self.parse(pa.array(texts, pa.large_string())).drop_null()
        if len(start):  # A copy of an old log may run past today's date, and must not go back a year there.
            self._latest = max(self._latest, start[0].value + 330 * DAY_MICROSECONDS)

    def parse(self, texts: pa.LargeStringArray) -> pa.TimestampArray:
        """Texts that match `ANY_TIME`, or are null. A date that does not exist is null too."""
        parts = np.zeros((MONTH_NAME, len(texts)), np.int64)
        _split(*unpack(texts), _ORDERS, np.frombuffer(MONTHS, np.uint8), parts)
        year, month, day, hour, minute, second, microsecond, offset = parts
        clock = ((hour * 60 + minute - offset) * 60 + second) * 1_000_000 + microsecond
        valid = (month >= 1) & (month <= 12) & (day >= 1) & (hour < 24) & (minute < 60) & (second <= 60)
        yearless = year == 0
        year[yearless] = np.datetime64(self._latest, "us").astype("M8[Y]").astype(np.int64) + 1970
        for _ in range(9):  # back to a leap year, if need be
            months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
            first, following = (each.astype("M8[D]").view(np.int64) for each in (months, months + 1))
            times, exists = (first + day - 1) * DAY_MICROSECONDS + clock, day <= following - first
            if not (earlier := yearless & valid & (~exists | (times > self._latest))).any():
                break
            year -= earlier
        return pa.array(times, self._type, mask=~(valid & exists))


@inline
def _is_digit(data: np.ndarray, i: int, end: int) -> bool:
    return i < end and ZERO <= data[i] <= NINE


@inline
def _month_at(data: np.ndarray, i: int, end: int, months: np.ndarray) -> int:
    for month in range(12 if i + 3 <= end else 0):
        at = 3 * month
        if data[i] == months[at] and data[i + 1] == months[at + 1] and data[i + 2] == months[at + 2]:
            return month + 1
    return 0


@kernel
def _split(data: np.ndarray, bounds: np.ndarray, orders: np.ndarray, months: np.ndarray, parts: np.ndarray) -> None:
    for row in range(len(bounds) - 1):
        i, end = bounds[row], bounds[row + 1]
        if _is_digit(data, i, end):
            style = 0 if _is_digit(data, i + 2, end) else 1
        else:
            style = 3 if _month_at(data, i, end, months) else 2
        for step in range(orders.shape[1]):
            part = orders[style, step]
            if part == MONTH_NAME:
                while i < end and not parts[MONTH, row]:
                    parts[MONTH, row] = _month_at(data, i, end, months)
                    i += 1
            elif part >= 0:
                while i < end and not _is_digit(data, i, end):
                    i += 1
                while _is_digit(data, i, end):
                    parts[part, row] = parts[part, row] * 10 + data[i] - ZERO
                    i += 1
            if part == SECOND and i < end and data[i] in (POINT, COMMA):
                i, worth = i + 1, 100_000
                while _is_digit(data, i, end):
                    parts[MICROSECOND, row] += (data[i] - ZERO) * worth
                    i, worth = i + 1, worth // 10
        while i < end and data[i] != PLUS and data[i] != MINUS:
            i += 1
        if i + 5 <= end:
            minutes = (data[i + 1] - ZERO) * 600 + (data[i + 2] - ZERO) * 60
            minutes += (data[end - 2] - ZERO) * 10 + data[end - 1] - ZERO
            parts[OFFSET, row] = minutes if data[i] == PLUS else -minutes
