"""Keys in words: the values of each cluster by name, with their shares of its rows."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder
from birchstream.encoding.columns import Column
from birchstream.history.notes import Notes
from birchstream.history.value_counts import NULL, Groups, ValueCounts

TOP_VALUES = 10
NO_VALUE = "(no value)"

_SEARCHED = 32
"""For each value shown, so many are looked at, since the names of those past retention are gone."""


@dataclass(frozen=True)
class Key:
    """A category or text column."""

    encoder: Encoder
    number: int

    @property
    def column(self) -> Column:
        return self.encoder.keys[self.number]

    def counts(self, notes: Notes) -> ValueCounts:
        """With the templates that have since joined others under one value, which a feature may then list twice."""
        counts = notes.of_key(self.column.name)
        return replace(counts, value=self.encoder.resolve(self.number, counts.value))

    def names(self, counts: ValueCounts, values: np.ndarray) -> list[str | None]:
        """Today's name of each value, since a template's text changes, or else the one that was stored with it."""
        current, stored = self.encoder.names_of(self.number, values), counts.names_of(values).to_pylist()
        return [old if new is None else new for new, old in zip(current, stored, strict=True)]


def keys_of(encoder: Encoder) -> list[Key]:
    return [Key(encoder, number) for number, column in enumerate(encoder.keys) if column.role != "boolean"]


@dataclass(frozen=True)
class Shares:
    """A key's counts in clusters of these weights."""

    key: Key
    counts: ValueCounts
    weight: np.ndarray

    @classmethod
    def of(cls, key: Key, notes: Notes, labels: np.ndarray, weight: np.ndarray) -> "Shares":
        return cls(key, key.counts(notes).pooled(Groups.of(labels, len(weight))), weight)

    @property
    def missing(self) -> np.ndarray:
        return np.minimum(self.counts.weight_of([NULL]) / self.weight, 1.0)

    def top(self, rank: np.ndarray, most: int) -> tuple[np.ndarray, list[str]]:
        """The places and names of each cluster's `most` counts of the highest positive `rank`, that have a name."""
        cluster = self.counts.feature
        order = np.lexsort((self.counts.value, -rank, cluster))
        order = order[(np.arange(len(order)) - self.counts.offsets[cluster] < _SEARCHED * most) & (rank[order] > 0)]
        values, places = np.unique(self.counts.value[order], return_inverse=True)
        names = np.where(values == NULL, NO_VALUE, np.array(self.key.names(self.counts, values), object))[places]
        known = np.not_equal(names, np.array(None))
        order, names = order[known], names[known]
        first = np.arange(len(order)) - np.searchsorted(cluster[order], cluster[order]) < most
        return order[first], names[first].tolist()

    def center(self) -> pa.Array:
        """The commonest values, each with its share of all the cluster's rows. Null if no row has a value."""
        cluster = self.counts.feature
        shares = np.minimum(self.counts.weight / self.weight[cluster], 1.0)
        places, names = self.top(np.where(self.counts.value == NULL, 0.0, shares.round(12)), TOP_VALUES)
        entries = pa.StructArray.from_arrays([pa.array(names, pa.string()), shares[places]], ["value", "share"])
        offsets = np.searchsorted(cluster[places], np.arange(len(self.weight) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, entries, mask=pa.array(self._empty))

    def spread(self) -> pa.Array:
        """The Gini impurity of the rows that have a value."""
        having = np.where(self._empty, 1.0, self.weight * (1 - self.missing))
        cluster, counts = self.counts.feature, self.counts
        squares = np.where(counts.value == NULL, 0.0, counts.weight / having[cluster]) ** 2
        return pa.array(np.maximum(1.0 - np.bincount(cluster, squares, len(having)), 0.0), mask=self._empty)

    @property
    def error(self) -> np.ndarray:
        """How far any share may be from the truth."""
        return np.minimum(self.counts.slack / self.weight, 1.0)

    @property
    def _empty(self) -> np.ndarray:
        return self.missing > 1 - 1e-9
