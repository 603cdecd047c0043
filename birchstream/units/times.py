"""Durations and instants as users write them. Inside the package both are microseconds, and instants are UTC."""

import re
from datetime import UTC, date, datetime, timedelta
from typing import Any

from birchstream.errors import OptionError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000, "us": 1}
_WORDS = {"week": "w", "day": "d", "hour": "h", "hr": "h", "minute": "m", "min": "m", "second": "s", "sec": "s"}
_TERM = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) ?([a-z]{1,8}) ?")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
FIRST, LAST = ((limit.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for limit in (datetime.min, datetime.max))


def duration(value: str | timedelta) -> int:
    """The length of a `timedelta`, or of text such as `500ms`, `6h` or `1h30m`."""
    if isinstance(value, timedelta):
        return value // _MICROSECOND
    text = value.strip() if isinstance(value, str) else ""
    terms = [(number, _WORDS.get(unit.removesuffix("s"), unit)) for number, unit in _TERM.findall(text[:100])]
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise OptionError(f"{value!r} is not a duration; write one like 500ms, 30s, 15m, 6h, 7d or 1h30m")
    length = round(sum(float(number) * _UNITS[unit] for number, unit in terms))
    if length > LAST:
        raise OptionError(f"{value!r} is longer than the calendar")
    return length


def spelled(length: int) -> str:
    """A duration in the largest unit that divides it."""
    unit = next(unit for unit, size in _UNITS.items() if length % size == 0 and unit != "w")
    return f"{length // _UNITS[unit]}{unit}"


def instant(value: Any, now: int) -> int:
    """A datetime, a date, ISO 8601 text, `now`, or a duration before `now` such as `-1h`. No zone means UTC."""
    if isinstance(value, timedelta):
        return max(FIRST, min(LAST, now + duration(value)))
    if isinstance(value, str) and value.startswith("-"):
        return max(FIRST, now - duration(value[1:]))
    if isinstance(value, str) and value == "now":
        return now
    text = value.isoformat() if isinstance(value, date) else str(value).strip().upper()
    try:
        # Python takes any character between date and time, so 1767011200000 would be a day of the year 1767.
        moment = datetime.fromisoformat("" if re.match("[0-9]{9}", text) else text)
    except ValueError:
        raise OptionError(f"{value!r} is not a time; write one like 2026-01-31T14:00, 2026-01-31 or -1h") from None
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) // _MICROSECOND


def as_datetime(moment: int | None) -> datetime | None:
    return None if moment is None else _EPOCH + max(FIRST, min(LAST, moment)) * _MICROSECOND


def iso(moment: datetime | None) -> str | None:
    return None if moment is None else moment.astimezone(UTC).isoformat().replace("+00:00", "Z")
