"""The commonest values of one key in each feature: a mergeable Misra-Gries sketch (Agarwal and others, 2012).

A feature counts up to `EXACT` values exactly. Past that, the counter ranked `KEPT + 1` is subtracted from them all,
and the values left with none are dropped. So no count is short by more than 1 / (KEPT + 1) of the feature's weight.
Unlike the paper, a value also remembers what was subtracted from it, so one that was never dropped stays exact.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, kernel, readonly

EXACT = 64
KEPT = EXACT // 2
ALL = 2**40
"""A limit under which no value is dropped."""
NULL = 0
"""The value of a row that has none. It is never dropped."""

NAMES = pa.schema({"hash": pa.int64(), "name": pa.string()})
_NO_NAMES = NAMES.empty_table()
_NAMED_AT_ONCE, _SAMPLED = 8192, 1024


class Groups(NamedTuple):
    """Items sorted by label: those of group g are `order[edges[g] : edges[g + 1]]`."""

    order: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, count: int) -> "Groups":
        """Negative labels are left out."""
        order, edges = np.empty(len(labels), np.int64), np.zeros(count + 2, np.int64)
        _sort_by_label(readonly(labels, np.int64), order, edges)
        return cls(order[: edges[-1]], edges[:-1])


class Rows(NamedTuple):
    """Rows to count, with the feature that each belongs to."""

    groups: Groups
    values: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class ValueCounts:
    """The counts of feature f are at `offsets[f] : offsets[f + 1]`."""

    offsets: np.ndarray
    value: np.ndarray
    """A hash."""
    weight: np.ndarray
    """Never above the true weight of the value's rows, and at most `slack` below it."""
    subtracted: np.ndarray
    slack: np.ndarray
    """For each feature. It also bounds the weight of any value that is not listed."""
    names: pa.Table = field(default_factory=lambda: _NO_NAMES)

    @classmethod
    def unknown(cls, weight: np.ndarray) -> "ValueCounts":
        """For features of rows whose values were not counted."""
        return cls(np.zeros(len(weight) + 1, np.int64), np.empty(0, np.int64), np.empty(0), np.empty(0), weight)

    @classmethod
    def of_matrix(cls, values: np.ndarray, weights: np.ndarray, slack: np.ndarray) -> "ValueCounts":
        """From a row of `weights` for each feature, with a column for each of `values`."""
        held = weights > 0
        offsets, weight = np.append(0, np.cumsum(held.sum(axis=1))), weights[held]
        return cls(offsets, values[np.nonzero(held)[1]], weight, np.zeros(len(weight)), slack)

    @classmethod
    def concatenate(cls, parts: Sequence["ValueCounts"]) -> "ValueCounts":
        offsets = np.append(0, np.cumsum(np.concatenate([np.diff(part.offsets) for part in parts])))
        arrays = zip(*((part.value, part.weight, part.subtracted, part.slack) for part in parts), strict=True)
        value, weight, subtracted, slack = map(np.concatenate, arrays)
        names = pa.concat_tables({id(part.names): part.names for part in reversed(parts)}.values())
        return cls(offsets, value, weight, subtracted, slack, _first_names(names, pc.unique(names["hash"])))

    @property
    def feature(self) -> np.ndarray:
        """The feature of each count."""
        return np.repeat(np.arange(len(self.slack)), np.diff(self.offsets))

    def weighted(self, factor: float | np.ndarray) -> "ValueCounts":
        """With every weight multiplied by one factor, or by its feature's."""
        each = factor[self.feature] if isinstance(factor, np.ndarray) else factor
        return replace(self, weight=self.weight * each, subtracted=self.subtracted * each, slack=self.slack * factor)

    def pooled(self, groups: Groups, most: int = ALL, rows: Rows | None = None) -> "ValueCounts":
        """The counts of each group of features and its `rows`. Of more than `most` values, half as many are kept."""
        rows = rows or Rows(Groups(groups.order[:0], np.zeros_like(groups.edges)), self.value[:0], self.weight[:0])
        reach = np.append(0, np.cumsum(np.diff(self.offsets)[groups.order]))[groups.edges] + rows.groups.edges
        sizes = np.diff(reach)
        largest = int(sizes.max(initial=1))
        made = np.zeros(len(reach), np.int64), np.empty(reach[-1], np.int64), np.empty(reach[-1]), np.empty(reach[-1])
        slack, slots = np.zeros(len(sizes)), np.full(4 << largest.bit_length(), -1)
        weights = map(readonly, (self.weight, self.subtracted, self.slack))
        given = readonly(self.offsets, np.int64), readonly(self.value, np.int64), *weights
        counted = *rows.groups, readonly(rows.values, np.int64), readonly(rows.weights)
        _pool(given, tuple(groups), counted, sizes, most, slots, np.empty(largest), made, slack)
        value, weight, subtracted = (array[: made[0][-1]].copy() for array in made[1:])
        return ValueCounts(made[0], value, weight, subtracted, slack, self.names)

    def only(self, kept: np.ndarray) -> "ValueCounts":
        """Without the counts outside the mask `kept`."""
        lost = np.zeros(len(self.slack))
        np.maximum.at(lost, self.feature[~kept], self.weight[~kept])
        offsets, value = np.append(0, np.cumsum(kept))[self.offsets], self.value[kept]
        return ValueCounts(offsets, value, self.weight[kept], self.subtracted[kept], self.slack + lost, self.names)

    def weight_of(self, values: Sequence[int]) -> np.ndarray:
        """For each feature, the weight of its rows that have one of these values."""
        found = np.isin(self.value, values)
        return np.bincount(self.feature[found], self.weight[found], len(self.slack))

    def names_of(self, values: np.ndarray | pa.Array) -> pa.ChunkedArray:
        return _first_names(self.names, values)["name"]

    def named(self, names_of: Callable[[np.ndarray], list[str | None]]) -> "ValueCounts":
        """With names for the values that lack one. Of very many: the heaviest, and a sample of those in the noise."""
        lacking = np.flatnonzero(pc.invert(pc.is_in(self.value, self.names["hash"])))
        lacking = lacking[self.value[lacking] != NULL]
        if len(lacking) > _SAMPLED:
            clear = self.weight[lacking] > self.slack[self.feature[lacking]]
            clear[:: len(lacking) // _SAMPLED] = True
            lacking = lacking[clear]
        if len(new := pc.unique(self.value[lacking])) > _NAMED_AT_ONCE:
            new = pc.unique(
                self.value[lacking[np.argpartition(-self.weight[lacking], _NAMED_AT_ONCE)[:_NAMED_AT_ONCE]]]
            )
        if not len(new):
            return self
        names = self.names
        if len(names) > _NAMED_AT_ONCE:
            names = names.filter(pc.is_in(names["hash"], pa.array(self.value)))
        found = pa.table([new, pa.array(names_of(new.to_numpy()), pa.string())], schema=NAMES).drop_null()
        return replace(self, names=pa.concat_tables([names, found]).combine_chunks())


def _first_names(names: pa.Table, values: np.ndarray | pa.Array) -> pa.Table:
    return pa.table([values, names["name"].take(pc.index_in(values, names["hash"]))], schema=NAMES)


@kernel
def _sort_by_label(labels: np.ndarray, order: np.ndarray, edges: np.ndarray) -> None:
    for item in range(len(labels)):
        if labels[item] >= 0:
            edges[labels[item] + 2] += 1
    for label in range(2, len(edges)):
        edges[label] += edges[label - 1]
    for item in range(len(labels)):
        if labels[item] >= 0:
            order[edges[labels[item] + 1]] = item
            edges[labels[item] + 1] += 1


@kernel
def _pool(
    given: tuple,
    groups: tuple,
    rows: tuple,
    sizes: np.ndarray,
    most: int,
    slots: np.ndarray,
    counters: np.ndarray,
    made: tuple,
    slack: np.ndarray,
) -> None:
    """`slots` is a hash table of places in `made`, plus the number dropped so far. So it never needs clearing."""
    offsets, value, weight, subtracted, given_slack = given
    features, edges = groups
    row_order, row_edges, row_values, row_weights = rows
    ends, new_value, new_weight, new_subtracted = made
    end = dropped = 0
    for group in range(len(sizes)):
        start, mask = end, 1
        while mask < 2 * sizes[group]:
            mask += mask + 1
        member, at, stop, row = edges[group], 0, 0, row_edges[group]
        for _ in range(sizes[group]):
            while at == stop and member < edges[group + 1]:
                at, stop, member = offsets[features[member]], offsets[features[member] + 1], member + 1
            if at < stop:
                key, brought, taken = simd.get(value, at), simd.get(weight, at), simd.get(subtracted, at)
                at += 1
            else:
                source = simd.get(row_order, row)
                key, brought, taken = simd.get(row_values, source), simd.get(row_weights, source), 0.0
                row += 1
            slot = (key * 0x1E3779B97F4A7C15 >> 32) & mask
            place = simd.get(slots, slot) - dropped
            while place >= start and simd.get(new_value, place) != key:
                slot = (slot + 1) & mask
                place = simd.get(slots, slot) - dropped
            if place >= start:
                brought, taken = brought + simd.get(new_weight, place), taken + simd.get(new_subtracted, place)
            else:
                place, end = end, end + 1
                simd.put(slots, slot, place + dropped)
                simd.put(new_value, place, key)
            simd.put(new_weight, place, brought)
            simd.put(new_subtracted, place, taken)
        for member in range(edges[group], edges[group + 1]):
            slack[group] += given_slack[features[member]]
        if end - start > most:
            kept, cut = _trim(new_value, new_weight, new_subtracted, start, end, most // 2, counters)
            dropped, end = dropped + end - kept, kept
            slack[group] += cut
        ends[group + 1] = end


@helper
def _trim(
    value: np.ndarray, weight: np.ndarray, subtracted: np.ndarray, start: int, end: int, keep: int, counters: np.ndarray
) -> tuple[int, float]:
    """Subtract the counter ranked `keep + 1` from all, and close the gaps. Returns the new end and that counter."""
    for at in range(start, end):
        counters[at - start] = 0.0 if value[at] == NULL else weight[at] - subtracted[at]
    cut, kept = _ranked(counters, end - start, keep), start
    for at in range(start, end):
        value[kept], weight[kept], subtracted[kept] = value[at], weight[at], subtracted[at]
        stays = (weight[at] - subtracted[at] > cut) | (value[at] == NULL)
        subtracted[kept] += cut
        kept += stays
    return kept, cut


@helper
def _ranked(numbers: np.ndarray, count: int, rank: int) -> float:
    """The number that has `rank` others before it in falling order, by Hoare's selection."""
    low, high = 0, count - 1
    while low < high:
        pivot, left, right = numbers[rank], low, high
        while left <= right:
            while numbers[left] > pivot:
                left += 1
            while numbers[right] < pivot:
                right -= 1
            if left <= right:
                numbers[left], numbers[right] = numbers[right], numbers[left]
                left, right = left + 1, right - 1
        low, high = left if right < rank else low, right if rank < left else high
    return numbers[rank]
