"""A hierarchy as a list of merges, and its cuts."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, kernel, readonly


class Merges(NamedTuple):
    """Merges from the first to the last. Each names its two groups by any one entry of each."""

    pairs: np.ndarray
    heights: np.ndarray

    @classmethod
    def empty(cls, entries: int) -> "Merges":
        return cls(np.zeros((entries - 1, 2), np.int64), np.zeros(entries - 1))

    def cut(self, count: int) -> np.ndarray:
        """Labels after all but the last `count - 1` merges. Going by order, not height, is right under inversions."""
        entries = len(self.pairs) + 1
        return components(self.pairs[: max(0, entries - count)], entries)

    def count_at(self, height: float) -> int:
        """The number of clusters when merging stops before the first merge that is higher than `height`."""
        return 1 + int((np.maximum.accumulate(self.heights) > height).sum())

    def ascending(self) -> "Merges":
        order = np.argsort(self.heights, kind="stable")
        return Merges(self.pairs[order], self.heights[order])

    def above(self, cells: np.ndarray) -> "Merges":
        """These merges of cells as merges of their entries. The entries of a cell join first, at height zero."""
        order = np.argsort(cells, kind="stable")
        starts = np.diff(cells[order], prepend=-1) > 0
        heads, others = order[starts], order[~starts]
        pairs = np.concatenate([np.column_stack([heads[cells[others]], others]), heads[self.pairs]])
        return Merges(pairs, np.concatenate([np.zeros(len(others)), self.heights]))

    def linkage(self) -> np.ndarray:
        """SciPy's format. The fourth column counts entries, as SciPy requires, and not their weight."""
        entries = len(self.pairs) + 1
        table = np.empty((entries - 1, 4))
        table[:, 2] = self.heights
        _number_nodes(readonly(self.pairs, np.int64), np.arange(2 * entries - 1), table)
        return table


def components(pairs: np.ndarray, entries: int) -> np.ndarray:
    """A label for each entry such that the pairs share theirs, numbered by first entry."""
    labels = np.empty(entries, np.int64)
    _label(readonly(pairs, np.int64), np.arange(entries), labels)
    return labels


@helper
def _root(parent: np.ndarray, node: int) -> int:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def _label(pairs: np.ndarray, parent: np.ndarray, labels: np.ndarray) -> None:
    for pair in range(len(pairs)):
        left, right = _root(parent, pairs[pair, 0]), _root(parent, pairs[pair, 1])
        parent[max(left, right)] = min(left, right)
    count = 0
    for entry in range(len(labels)):
        labels[entry] = count if parent[entry] == entry else labels[parent[entry]]
        count += parent[entry] == entry


@kernel
def _number_nodes(pairs: np.ndarray, parent: np.ndarray, table: np.ndarray) -> None:
    entries = len(pairs) + 1
    for step in range(len(pairs)):
        left, right = _root(parent, pairs[step, 0]), _root(parent, pairs[step, 1])
        table[step, 0], table[step, 1], table[step, 3] = min(left, right), max(left, right), 0.0
        for child in (left, right):
            parent[child] = entries + step
            table[step, 3] += 1.0 if child < entries else table[child - entries, 3]
