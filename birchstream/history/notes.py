"""What describes features beyond their sums: the commonest values of each key, and real rows as examples.

Keys go by their column's name and values by their hash, so notes hold whatever becomes of the features' slots.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import Encoder
from birchstream.history.value_counts import ALL, Groups, ValueCounts
from birchstream.store.schema import TIME

_COUNTS, _SLACK, _VALUES = "counts:", "slack:", "values:"


class Examples(NamedTuple):
    """Rows as they arrived, as JSON text, each with its feature and its time."""

    feature: np.ndarray = np.empty(0, np.int64)
    time: np.ndarray = np.empty(0, np.int64)
    row: pa.Array = pa.array([], pa.string())

    @classmethod
    def concatenate(cls, parts: Sequence["Examples"]) -> "Examples":
        features, times, rows = zip(*parts, strict=True)
        return cls(np.concatenate(features), np.concatenate(times), pa.concat_arrays(rows))

    def at(self, places: np.ndarray) -> "Examples":
        return Examples(self.feature[places], self.time[places], self.row.take(places))

    def pooled(self, labels: np.ndarray, most: int) -> "Examples":
        """The first `most` examples of each label, in order of label."""
        feature = labels[self.feature]
        order = np.argsort(feature, kind="stable")
        rank = np.arange(len(order)) - np.searchsorted(feature[order], feature[order])
        return self._replace(feature=feature).at(order[(rank < most) & (feature[order] >= 0)])


@dataclass(frozen=True)
class Notes:
    """A row for each feature of a `Features`, to be selected, pooled and weighted along with it."""

    weight: np.ndarray
    counts: dict[str, ValueCounts] = field(default_factory=dict)
    examples: Examples = field(default_factory=Examples)

    @classmethod
    def concatenate(cls, parts: Sequence["Notes"]) -> "Notes":
        if len(parts) == 1:
            return parts[0]
        keys = dict.fromkeys(key for part in parts for key in part.counts)
        firsts = np.cumsum([0, *map(len, parts[:-1])])
        examples = [
            part.examples._replace(feature=part.examples.feature + first)
            for part, first in zip(parts, firsts, strict=True)
        ]
        return cls(
            np.concatenate([part.weight for part in parts]),
            {key: ValueCounts.concatenate([part.of_key(key) for part in parts]) for key in keys},
            Examples.concatenate(examples),
        )

    def __len__(self) -> int:
        return len(self.weight)

    def __getitem__(self, which: np.ndarray | slice) -> "Notes":
        """No feature may be chosen twice."""
        labels, chosen = np.full(len(self), -1), np.arange(len(self))[which]
        labels[chosen] = np.arange(len(chosen))
        return self.pooled(labels, len(chosen))

    def of_key(self, key: str) -> ValueCounts:
        return self.counts.get(key) or ValueCounts.unknown(self.weight)

    def pooled(self, labels: np.ndarray, count: int, values: int = ALL, examples: int = ALL) -> "Notes":
        """The notes of `Features.pooled`, with at most so many `values` of each key and `examples` for each label."""
        groups = Groups.of(labels, count)
        return Notes(
            np.bincount(labels[groups.order], self.weight[groups.order], count).astype(np.float64),
            {key: counts.pooled(groups, values) for key, counts in self.counts.items()},
            self.examples.pooled(labels, examples),
        )

    def weighted(self, factor: float | np.ndarray) -> "Notes":
        counts = {key: counts.weighted(factor) for key, counts in self.counts.items()}
        return Notes(self.weight * factor, counts, self.examples)

    def since(self, time: int, encoder: Encoder) -> "Notes":
        """Without the examples from before `time`, and the names that the encoder has forgotten."""
        counts = {}
        for number, column in enumerate(encoder.keys):
            own = self.of_key(column.name)
            known = pa.array(encoder.names_of(number, own.names["hash"].to_numpy()), pa.string()).is_valid()
            counts[column.name] = replace(own, names=own.names.filter(known))
        return Notes(self.weight, counts, self.examples.at(np.flatnonzero(self.examples.time >= time)))

    def columns(self) -> dict[str, pa.Array]:
        """As columns of a table of features. A key's values are listed once, in the first row."""
        columns = {}
        for key, counts in self.counts.items() if len(self) else ():
            coded = pc.dictionary_encode(counts.value)
            entries = {"value": _narrow(coded.indices.to_numpy()), "weight": _narrow(counts.weight)}
            values = {"hash": coded.dictionary, "name": counts.names_of(coded.dictionary).combine_chunks()}
            columns[_COUNTS + key] = _lists(counts.offsets, entries)
            columns[_SLACK + key] = pa.array(_narrow(counts.slack))
            columns[_VALUES + key] = _lists(np.append(0, np.full(len(self), len(coded.dictionary))), values)
        examples = self.examples.pooled(np.arange(len(self)), ALL)
        offsets = np.searchsorted(examples.feature, np.arange(len(self) + 1))
        return columns | {"examples": _lists(offsets, {"time": pa.array(examples.time, TIME), "row": examples.row})}

    @classmethod
    def of(cls, table: pa.Table) -> "Notes":
        """The notes in a table of features, which may have none."""
        notes = cls(table["weight"].to_numpy())
        for key in (name.removeprefix(_COUNTS) for name in table.column_names if name.startswith(_COUNTS)):
            offsets, (places, weight) = _fields(table[_COUNTS + key])
            hashes, names = _fields(table[_VALUES + key])[1]
            weight, slack = (each.to_numpy().astype(np.float64) for each in (weight, table[_SLACK + key]))
            known = pa.table({"hash": hashes, "name": names}).drop_null()
            value = hashes.to_numpy()[places.to_numpy()]
            notes.counts[key] = ValueCounts(offsets, value, weight, np.zeros(len(weight)), slack, known)
        if "examples" not in table.column_names:
            return notes
        offsets, (times, rows) = _fields(table["examples"])
        feature = np.repeat(np.arange(len(table)), np.diff(offsets))
        return replace(notes, examples=Examples(feature, times.cast(pa.int64()).to_numpy(), rows))


def _narrow(numbers: np.ndarray) -> np.ndarray:
    """In the smallest type that holds them exactly."""
    top = numbers.max(initial=0)
    whole = numbers.astype(np.min_scalar_type(int(top))) if top < 2**32 else numbers
    return whole if (whole == numbers).all() else numbers


def _lists(offsets: np.ndarray, fields: dict[str, np.ndarray | pa.Array]) -> pa.Array:
    return pa.ListArray.from_arrays(offsets.astype(np.int32), pa.StructArray.from_arrays(fields.values(), fields))


def _fields(column: pa.ChunkedArray) -> tuple[np.ndarray, list[pa.Array]]:
    lists = column.combine_chunks()
    offsets = lists.offsets.to_numpy().astype(np.int64)
    return offsets - offsets[0], lists.flatten().flatten()
