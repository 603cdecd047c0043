"""One column: its role, its place in an encoded row, and how its cells are read."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, times
from birchstream.encoding.tables import is_moment, is_text, plain
from birchstream.errors import DataError

MAX_WIDTH = 32_768


@dataclass
class Column:
    """A column of the input. Its role is numeric, boolean, category, text or vector, or else time, weight, context
    or ignored. A second column of the same name, with the role presence, says whether a row has the first.
    """

    name: str
    role: str
    reason: str
    size: int = 0
    """How many slots of an encoded row it fills. A category that is not clustered has none."""
    start: int = 0
    knee: float = 0.0
    """If positive, values are encoded as asinh((x - origin) / knee): linear near the origin, logarithmic far off."""
    origin: float = 0.0
    decimal: str = ""
    grouped: bool = False
    """Whether a comma is known to separate thousands."""
    unit: str = ""
    spelling: str = ""
    """How a time is written."""
    clock: str = ""
    """The column with the time of day, if the event time has only the date."""
    gaps: bool = False
    """Whether a row without an event time takes that of the row before."""
    owner: str = ""
    """The category whose values each have a counter of their own in this column."""
    templated: bool = False
    """Whether a value is known by its template, as text and paths are."""
    form: str = ""
    """What the values look like: such as timestamp, counter, part or empty, or for names opaque, path or words."""
    told: bool = False
    """Whether the role is the user's choice, which no review changes."""
    fixed: bool = False
    """Whether it also stays clustered, or not, whatever reviews find."""
    since: int = 0
    """The row at which it last changed, or 0 if it is as warm-up left it."""
    tentative: bool = False
    """Whether the transform rests on few values, so that the next review chooses it again."""
    waiting: bool = False
    """Whether its next values will decide its role."""
    spread: float = 0.0
    """The deviation of a late column's first values, which is its unit until the tree has seen some."""
    untyped: bool = False
    """In a store of format 1, a numeric and a category column share the cells of one that was empty in warm-up."""

    @property
    def is_key(self) -> bool:
        return self.role in ("category", "text", "boolean")

    @property
    def is_coded(self) -> bool:
        return self.role in ("category", "text") and self.size > 0

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def transform(self) -> str | None:
        if not self.knee:
            return None
        return f"asinh((x {-self.origin:+.6g}) / {self.knee:.6g})" if self.origin else f"asinh(x / {self.knee:.6g})"

    def bent(self, values: np.ndarray) -> np.ndarray:
        """Values in the user's units as they are encoded."""
        return np.arcsinh((values - self.origin) / self.knee) if self.knee else values

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Encoded values in the user's units."""
        return self.origin + self.knee * np.sinh(np.clip(values, -700, 700)) if self.knee else values

    def read(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The cells of a numeric, boolean or vector column, untransformed: NaN if null, infinite if unreadable."""
        values = plain(values)
        if self.role == "vector":
            return cells.vectors(values, self.size)
        if self.role == "boolean":
            return cells.flags(values)
        if self.spelling:
            moments = times.times(values, self.spelling)
            blank = cells.mask(cells.trimmed(values).is_null())
            return np.where(moments == times.NO_TIME, np.where(blank, np.nan, np.inf), moments / 1e6)
        if self.untyped:
            return self._numbers_only(values)
        read = cells.numbers(values, self.decimal, self.unit)
        if self.decimal == "." and not self.grouped and is_text(values.type) and np.any(np.abs(read) >= 1000):
            return np.where(cells.mask(pc.match_substring_regex(values, cells.EITHER_MARK)), np.inf, read)
        return read

    def _numbers_only(self, values: pa.Array) -> np.ndarray:
        if is_moment(values.type) or pa.types.is_nested(values.type):
            return np.full(len(values), np.nan)
        read = cells.numbers(values, self.decimal)
        if cells.is_number(values.type):
            return read
        read = np.where(np.isinf(read), cells.flags(values), read)
        return np.where(np.isinf(read), np.nan, read)


def with_slots(columns: list[Column]) -> list[Column]:
    """Copies of the columns, with their slots side by side."""
    placed, width = [], 0
    for column in columns:
        placed.append(replace(column, start=width))
        width += column.size
    if not width:
        reasons = "; ".join(f"{column.name!r}: {column.reason}" for column in columns[:10]) or "there are no columns"
        raise DataError(f"No column can be clustered on ({reasons}). Name some with the features or roles option.")
    if width > MAX_WIDTH:
        raise DataError(f"The columns need {width:,} slots and the limit is {MAX_WIDTH:,}. Name fewer as features.")
    return placed
