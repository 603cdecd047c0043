"""Reading a column of any Arrow type as numbers, flags, vectors or category names.

Numbers come back as float64, with NaN for a null and infinity for a cell that cannot be read, so that one check
finds every bad row.
"""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding.tables import as_text, is_list, is_temporal, is_text, plain, seconds

MAX_NAME_LENGTH = 200

# "NA", "none" and "-" can be real categories, so only a column of numbers, flags or times reads them as null.
NO_NAME = ["", "null", "n/a", "nan", "\\n", "<na>", "#n/a"]
_NO_VALUE = [*NO_NAME, "na", "n.a.", "none", "nil", "nat", "-nan", "-", "--", "\u2013", "\u2014", "?", "."]
_NO_VALUE += ["missing", "unknown", "undefined"]
TRUE = ["true", "yes", "t", "y", "on"]
FALSE = ["false", "no", "f", "n", "off"]

CLOCK = "h:m:s"
"""The unit of times of day and of lengths of time written like them."""
CLOCK_PATTERN = r"^(?P<h>\d+):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)$"

_GAP = " '\u2019\u00a0\u202f"
_BLANK = r"[\s\x{a0}\x{202f}\x{2009}]*"
_SYMBOL = rf"{_BLANK}[$€£¥₹%]{_BLANK}"
_EXTENDED_JSON = r'^\{\s*"\$number\w+"\s*:\s*"([^"]*)"\s*\}$'
_LIKE_A_NUMBER = r'^[^A-Za-z]*\d(?:[eE][+-]?\d+)?[^A-Za-z]*[A-Za-zµ°/]*$|^\{\s*"\$number'
EITHER_MARK = r"^[^\d.,]*[1-9]\d{0,2},\d{3}[^\d.,]*$"
"""A number whose comma may be a decimal mark or a thousands separator."""


def _number_pattern(mark: str, separators: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separators}]\d{{2,3}})*[{separators}]\d{{3}}"
    return rf"^[+-]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?$"


# For each decimal mark, the thousands separators. While the mark is unknown (""), "1,234" could be either.
_SEPARATORS = {"": _GAP, ".": _GAP + ",", ",": _GAP + "."}


def mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans for NumPy, null being false."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def among(text: pa.Array, words: list[str]) -> pa.Array:
    return pc.is_in(pc.ascii_lower(text), pa.array(words, text.type))


def trimmed(values: pa.Array, nulls: list[str] = _NO_VALUE) -> pa.Array:
    """The values as text without padding, and null where they spell one."""
    text = pc.utf8_trim_whitespace(as_text(values))
    return pc.if_else(among(text, nulls), None, text)


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def numbers(values: pa.Array, decimal: str = "", unit: str = "") -> np.ndarray:
    """Read numbers, which as text have the `decimal` mark and may end in `unit`. Times count as seconds."""
    kind = values.type
    if pa.types.is_decimal(kind):
        return _floats(as_text(values))  # Arrow's direct cast does not round to the nearest float.
    if is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return _floats(values)
    if is_temporal(kind):
        return seconds(values)
    if is_text(kind) and decimal != "," and not unit:
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(values)
        with contextlib.suppress(pa.ArrowInvalid):
            return _floats(trimmed(values))
    if unit == CLOCK:
        parts = pc.extract_regex(trimmed(values), CLOCK_PATTERN)
        read = sum(_floats(part) * length for part, length in zip(parts.flatten(), (3600, 60, 1), strict=True))
        return np.where(np.isnan(read), numbers(values), read)
    text = pc.replace_substring_regex(trimmed(values), rf"{_EXTENDED_JSON}|{_SYMBOL}|{_BLANK}\Q{unit}\E$", r"\1")
    text = pc.replace_substring_regex(text, r"^\((.*)\)$|^\x{2212}(.*)|^(.*\d)-$", r"-\1\2\3")
    readable = pc.match_substring_regex(text, _number_pattern(decimal or ".", _SEPARATORS[decimal]))
    digits = pc.replace_substring_regex(pc.if_else(readable, text, None), f"[{_SEPARATORS[decimal]}]", "")
    return np.where(mask(pc.invert(readable)), np.inf, _floats(pc.replace_substring(digits, ",", ".")))


def may_be_numbers(text: pa.Array) -> bool:
    """A quick test on trimmed text, which spares most columns of names the slow ones."""
    return (pc.mean(pc.match_substring_regex(text, _LIKE_A_NUMBER)).as_py() or 0) > 0.02


def unit_of(text: pa.Array) -> str:
    """The word that follows nearly every number, as in "12.5 ms", if the numbers are too many to be names."""
    if (pc.mean(pc.match_substring_regex(text, CLOCK_PATTERN)).as_py() or 0) > 0.5:
        return CLOCK
    units = pc.extract_regex(text, rf"^[+-]?[\d.,]+{_BLANK}(?P<unit>[A-Za-zµ°/]+)$").flatten()[0].drop_null()
    same = len(units.unique()) == 1 and len(units) > 0.9 * len(text) and len(text.unique()) > 20
    return units[0].as_py() if same else ""


def _floats(values: pa.Array) -> np.ndarray:
    return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def flags(values: pa.Array) -> np.ndarray:
    """Read true as one and false as zero."""
    read = numbers(values)
    read = np.where((read == 0) | (read == 1) | np.isnan(read), read, np.inf)
    if is_text(values.type):
        text = trimmed(values)
        read[mask(among(text, TRUE))], read[mask(among(text, FALSE))] = 1, 0
    return read


def lists(values: pa.Array) -> pa.Array:
    """The values as lists. Text such as "[1, 2]" is split."""
    if is_list(values.type):
        return values
    inside = pc.utf8_trim(trimmed(values), "[](){} ")
    return pc.split_pattern_regex(pc.if_else(pc.equal(inside, ""), None, inside), r"\s*[,;]\s*|\s+")


def vectors(values: pa.Array, size: int) -> np.ndarray:
    """Read lists of `size` numbers, a row each. An empty list is null."""
    values = lists(values)
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    whole = lengths == size
    if whole.all():
        return numbers(plain(values.flatten())).reshape(-1, size)
    rows = np.full((len(values), size), np.nan)
    rows[whole] = numbers(plain(values.filter(whole).flatten())).reshape(-1, size)
    rows[~whole & (lengths > 0)] = np.inf
    return rows


def names(values: pa.Array) -> pa.Array:
    """Read category names. A whole number has one name, whether it came as 7, 7.0 or "7.0"."""
    text = pc.utf8_normalize(pc.utf8_ltrim_whitespace(as_text(values)), "NFC")
    text = trimmed(pc.utf8_slice_codeunits(text, 0, MAX_NAME_LENGTH), NO_NAME)
    if not pc.ends_with(text, ".0").true_count:
        return text
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0$", r"\1")
