"""Reading event times, as microseconds since 1970 in UTC."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.tables import as_text, is_text, plain
from birchstream.errors import OptionError
from birchstream.units.times import FIRST, LAST

NO_TIME = np.iinfo(np.int64).min
"""Stands for a time that is missing or cannot be read."""
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3, "serial": 86_400e6}
_SERIAL_1970 = 25_569
"""Spreadsheets count days from 30 December 1899."""
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]

_FOR_ARROW = re.compile(r"\d{4}-\d\d-\d\d(?:[T ][\d:]+(?:\.\d{1,6}(?P<fine>\d*))?(?P<zone>Z|[+-][\d:]+)?)?")

_DIRECTIVES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<short_year>\d\d)",
    "m": r"(?P<month>\d\d?)",
    "b": r"(?P<month_name>[a-z]{3})[a-z]*\.?",
    "d": r"(?P<day>\d\d?)(?:st|nd|rd|th)?",
    "H": r"(?P<hour>\d\d?)",
    "M": r"(?P<minute>\d\d)",
    "S": r"(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?",
    "p": r"(?P<half>[ap])\.?m\.?",
    "z": r"(?P<utc>z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>[01]?\d|2[0-3]):?(?P<zone_minute>[0-5]\d)?)?(?: utc)?",
    "a": r"[a-z]+",
    "%": "%",
}
_SYNONYMS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%S.%f": "%S", "%S,%f": "%S", "%B": "%b", "%I": "%H", "%A": "%a"}
_SYNONYMS |= {"%e": "%d", "%Z": "%z"}
_CLOCK = r"(?:(?:[t_:]|,?\s+(?:@ |at )?)%H:%M(?::%S)?[\s\x{202f}]*(?:%p)?)?\s*%z"

SPELLINGS = {
    "ISO 8601": "%Y[-/.]%m[-/.]%d" + _CLOCK + r"(?:(?P<zone_name>\[)[\w/+-]+\])?",
    "ISO 8601 without dashes": r"%Y(?P<month>\d\d)(?P<day>\d\d)(?:[t _-]?(?P<hour>\d\d):?%M(?::?%S)?)?%z",
    "day.month.year": r"%d\.%m\.%Y" + _CLOCK,
    "day/month/year": "%d[-/]%m[-/]%Y" + _CLOCK,
    "month/day/year": "%m[-/]%d[-/]%Y" + _CLOCK,
    "day and month name": "(?:%a,? )?%d[-/ ]?%b[-/, ]*%Y" + _CLOCK,
    "month name and day": "(?:%a,? )?%b +%d,? %Y" + _CLOCK,
    "asctime": "%a %b +%d %H:%M:%S %z ?%Y",
}
"""The spellings that are recognised without a `time_format`."""


def pattern(spelling: str) -> str:
    """The regular expression for one of `SPELLINGS`, or for a format as `strptime` takes it."""
    template = SPELLINGS.get(spelling)
    if template is None:
        template = spelling
        for synonym, meaning in _SYNONYMS.items():
            template = template.replace(synonym, meaning)
        used = re.findall("%(.?)", template)
        if set(used) - set(_DIRECTIVES) or not {"Y", "y"} & set(used) or len(set(used)) < len(used):
            raise OptionError(
                f"time_format {spelling!r} must be s, ms, us, ns, serial, or a pattern with a year, made of "
                "%Y %y %m %b %d %H %I %M %S %S.%f %p %z and %a."
            )
        template = re.sub(r"[^\w%\s]", _punctuation, template).replace(" ", r"\s+")
        template += "" if set("HMSpz") & set(used) else _CLOCK
    return "(?i)^" + re.sub("%(.)", lambda found: _DIRECTIVES[found[1]], template) + "$"


def _punctuation(found: re.Match) -> str:
    return "[-/.]" if found[0] in "-/." else re.escape(found[0])


def check_format(spelling: str | None) -> None:
    if spelling and spelling not in _MICROSECONDS:
        pattern(spelling)


def times(values: pa.Array | pa.ChunkedArray, spelling: str = "") -> np.ndarray:
    """Read timestamps, dates, epoch numbers, ISO 8601 text, or text in `spelling`. No zone means UTC."""
    values = plain(values)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(values.type):
        ticks = values.view(pa.int64()).fill_null(NO_TIME) if values.null_count else values.view(pa.int64())
        return _from_ticks(ticks.to_numpy(), values.type.unit)
    if spelling and spelling not in (*_MICROSECONDS, "ISO 8601"):
        # Many rows share a second, so each different cell is read once.
        different = as_text(values).dictionary_encode(null_encoding="encode")
        text = cells.trimmed(different.dictionary)
        return _or_else(spelled(text, spelling), text, "ISO 8601")[different.indices.to_numpy()]
    if cells.is_number(values.type):
        return _from_epoch(cells.numbers(values), spelling)
    if is_text(values.type):
        # A failing cast is slow, so the first cell chooses one.
        first = _FOR_ARROW.fullmatch(next((cell.as_py() for cell in values[:64] if cell.is_valid), ""))
        with contextlib.suppress(pa.ArrowInvalid):
            if first:
                return times(values.cast(pa.timestamp("ns" if first["fine"] else "us", first["zone"] and "UTC")))
    text = cells.trimmed(values)
    if spelling == "ISO 8601":
        read = spelled(text, spelling)
        unread = np.flatnonzero(read == NO_TIME)
        epoch = cells.numbers(text.take(unread))
        read[unread] = _from_epoch(np.where(epoch >= 1e8, epoch, np.nan), "")
        return read
    return _or_else(_from_epoch(cells.numbers(text), spelling), text, "ISO 8601")


def _or_else(read: np.ndarray, text: pa.Array, spelling: str) -> np.ndarray:
    unread = np.flatnonzero(read == NO_TIME)
    if len(unread):
        read[unread] = spelled(text.take(unread), spelling)
    return read


def _from_ticks(ticks: np.ndarray, unit: str) -> np.ndarray:
    if unit == "ns":
        return np.where(ticks == NO_TIME, NO_TIME, ticks // 1000)
    factor = int(_MICROSECONDS[unit])
    return np.where((ticks >= FIRST // factor) & (ticks <= LAST // factor), ticks * factor, NO_TIME)


def _from_epoch(counts: np.ndarray, unit: str) -> np.ndarray:
    """Without a unit, each number is taken in the coarsest one that puts it before the year 5138."""
    size = np.abs(counts)
    factor = _MICROSECONDS.get(unit) or np.select([size < 1e11, size < 1e14, size < 1e17], [1e6, 1e3, 1.0], 1e-3)
    with np.errstate(over="ignore"):
        read = np.round((counts - _SERIAL_1970) * factor, -3) if unit == "serial" else np.rint(counts * factor)
    return np.where((read >= FIRST) & (read < LAST), read, NO_TIME).astype(np.int64)


def spelled(text: pa.Array, spelling: str) -> np.ndarray:
    """Read trimmed text in one spelling. Arrow's `strptime` knows no fractions, and takes 30 February for March."""
    found = pc.extract_regex(text, pattern(spelling))
    parts = dict(zip(found.type.names, found.flatten(), strict=True))

    def number(name: str, default: int = 0) -> np.ndarray:
        digits = parts.get(name, pa.nulls(len(text), text.type))
        return pc.if_else(pc.equal(digits, ""), None, digits).cast(pa.int64()).fill_null(default).to_numpy()

    def says(name: str, word: str) -> np.ndarray:
        return cells.mask(cells.among(parts[name], [word])) if name in parts else np.zeros(len(text), bool)

    year = number("year") if "year" in parts else (number("short_year") + 31) % 100 + 1969
    month = number("month", 1)
    if "month_name" in parts:
        month = pc.index_in(pc.ascii_lower(parts["month_name"]), pa.array(_MONTHS)).fill_null(-1).to_numpy() + 1
    if "fraction" in parts:
        parts["fraction"] = pc.utf8_slice_codeunits(pc.utf8_rpad(parts["fraction"], 6, "0"), 0, 6)
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (number("day", 1) - 1)
    hour, minute, second = number("hour"), number("minute"), number("second")
    real = (year > 0) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    real &= (
        cells.mask(found.is_valid())
        & ((hour * 60 + minute) * 60 + second <= 24 * 3600)
        & (minute < 60)
        & (second <= 60)
    )
    hour = np.where(says("half", "p"), hour % 12 + 12, np.where(says("half", "a"), hour % 12, hour))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(says("sign", "-"), -1, 1)
    minutes = (days.astype(np.int64) * 24 + hour) * 60 + minute - zone
    read = (minutes * 60 + second) * 10**6 + number("fraction")
    real &= ~says("zone_name", "[") | says("sign", "+") | says("sign", "-") | says("utc", "z")
    return np.where(real & (read >= FIRST) & (read <= LAST), read, NO_TIME)
