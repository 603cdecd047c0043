"""One column: its role, its place in an encoded row, and how its cells are read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.tables import is_text, plain

FEATURE_ROLES = ("numeric", "boolean", "category", "vector")
OTHER = "(other)"
"""The name of a category column's last slot, which takes whatever finds no slot of its own."""


@dataclass
class Column:
    """A column of the input. Besides `FEATURE_ROLES`, its role may be time, weight or ignored."""

    name: str
    role: str
    reason: str
    size: int = 0
    """How many slots of an encoded row it fills."""
    start: int = 0
    knee: float = 0.0
    """If positive, values are encoded as asinh((x - origin) / knee): linear near the origin, logarithmic far off."""
    origin: float = 0.0
    decimal: str = ""
    unit: str = ""
    spelling: str = ""
    """How an event time is written."""
    vocabulary: list[str] = field(default_factory=list)
    untyped: bool = False
    """Warm-up showed neither a value nor a type. A numeric and a category column then share the name and the cells."""

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def categories(self) -> list[str | None]:
        """A category column's name for each slot; None for a slot that is still spare."""
        if self.role != "category":
            return []
        return [*self.vocabulary, *[None] * (self.size - 1 - len(self.vocabulary)), OTHER]

    @property
    def transform(self) -> str | None:
        if not self.knee:
            return None
        return f"asinh((x {-self.origin:+.6g}) / {self.knee:.6g})" if self.origin else f"asinh(x / {self.knee:.6g})"

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Encoded values in the user's units."""
        return self.origin + self.knee * np.sinh(np.clip(values, -700, 700)) if self.knee else values

    def read(self, values: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """The cells of any column but a category, untransformed: NaN if null, infinite if unreadable."""
        values = plain(values)
        if self.role == "vector":
            return cells.vectors(values, self.size)
        if self.role == "boolean":
            return cells.flags(values)
        if self.untyped:
            return self._numbers_only(values)
        return cells.numbers(values, self.decimal, self.unit)

    def codes(self, values: pa.Array | pa.ChunkedArray, vocabulary: list[str]) -> np.ndarray:
        """Each cell's slot, or NaN. New names are added to `vocabulary`, in row order, while it has room."""
        if isinstance(values, pa.ChunkedArray):
            values = values.chunk(0) if values.num_chunks == 1 else plain(values)
        if not pa.types.is_dictionary(values.type) or len(values.dictionary) > len(values):
            values = plain(values)
            values = (values if is_text(values.type) else cells.names(values)).dictionary_encode()
        entries = plain(values.dictionary)
        names = cells.names(entries)
        if self.untyped:
            names = pc.if_else(np.isnan(self._numbers_only(entries)), cells.names(cells.trimmed(entries)), None)
        slots = pc.index_in(names, pa.array(vocabulary, names.type))
        room = self.size - 1 - len(vocabulary)
        if room and slots.null_count > names.null_count:
            unknown = pc.if_else(slots.is_null(), names, None)
            vocabulary += unknown.take(values.indices.unique()).drop_null().unique()[:room].to_pylist()
            slots = pc.index_in(names, pa.array(vocabulary, names.type))
        slots = pc.if_else(names.is_valid(), slots.fill_null(self.size - 1), None)
        return cells.numbers(slots.take(values.indices))

    def _numbers_only(self, values: pa.Array) -> np.ndarray:
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return np.full(len(values), np.nan)
        read = cells.numbers(values, self.decimal)
        if cells.is_number(values.type):
            return read
        read = np.where(np.isinf(read), cells.flags(values), read)
        return np.where(np.isinf(read), np.nan, read)
