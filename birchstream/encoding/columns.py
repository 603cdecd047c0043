"""One column: its role, its place in an encoded row, and how its cells are read."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells, times
from birchstream.encoding.tables import as_text, is_moment, is_text, plain

OTHER = "(other)"
"""The name of a category column's last slot, which takes whatever finds no slot of its own."""


@dataclass
class Column:
    """A column of the input. Its role is numeric, boolean, category or vector, or else time, weight or ignored."""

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
    """How a time is written."""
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
        if self.spelling:
            moments = times.times(values, self.spelling)
            blank = cells.mask(cells.trimmed(values).is_null())
            return np.where(moments == times.NO_TIME, np.where(blank, np.nan, np.inf), moments / 1e6)
        if self.untyped:
            return self._numbers_only(values)
        return cells.numbers(values, self.decimal, self.unit)

    def codes(self, values: pa.Array | pa.ChunkedArray, vocabulary: list[str]) -> pa.Array | pa.ChunkedArray:
        """Each cell's slot. New names are added to `vocabulary`, in row order, while it has room."""
        if self.untyped and (pa.types.is_nested(values.type) or is_moment(values.type)):
            return pa.nulls(len(values), pa.int32())
        if is_text(values.type):
            slots = pc.index_in(values, pa.array(vocabulary, values.type))
            if slots.null_count == values.null_count:
                return slots
        if isinstance(values, pa.ChunkedArray):
            values = values.chunk(0) if values.num_chunks == 1 else plain(values)
        if not pa.types.is_dictionary(values.type) or len(values.dictionary) > len(values):
            values = plain(values)
            values = values if is_text(values.type) or pa.types.is_integer(values.type) else as_text(values)
            values = values.dictionary_encode()
        entries = as_text(plain(values.dictionary))
        slots = pc.index_in(entries, pa.array(vocabulary, entries.type))
        if slots.null_count:
            slots = self._slots_of_spellings(entries, values.indices, vocabulary)
        return slots.take(values.indices)

    def _slots_of_spellings(self, entries: pa.Array, indices: pa.Array, vocabulary: list[str]) -> pa.Array:
        """The slots of a dictionary's entries, some of which are new, padded or ways to write null."""
        names = cells.names(entries)
        if self.untyped:
            is_name = np.isnan(self._numbers_only(entries)) & cells.mask(cells.trimmed(entries).is_valid())
            names = pc.if_else(is_name, names, None)
        if room := self.size - 1 - len(vocabulary):
            unknown = pc.if_else(pc.is_in(names, pa.array(vocabulary, names.type)), None, names)
            vocabulary += unknown.take(indices.unique()).drop_null().unique()[:room].to_pylist()
        slots = pc.index_in(names, pa.array(vocabulary, names.type)).fill_null(self.size - 1)
        return pc.if_else(names.is_valid(), slots, None)

    def _numbers_only(self, values: pa.Array) -> np.ndarray:
        if is_moment(values.type) or pa.types.is_nested(values.type):
            return np.full(len(values), np.nan)
        read = cells.numbers(values, self.decimal)
        if cells.is_number(values.type):
            return read
        read = np.where(np.isinf(read), cells.flags(values), read)
        return np.where(np.isinf(read), np.nan, read)
