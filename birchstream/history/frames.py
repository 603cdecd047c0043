"""Frames: the features of the rows of each span of event time. A frame may lie in several tables; they add up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.history.columns import feature_columns, features_of, numbers
from birchstream.history.notes import Notes
from birchstream.history.summary import Summary
from birchstream.history.thinning import Thinning, round_off, thinned_labels
from birchstream.history.value_counts import ALL, EXACT
from birchstream.store.parts import Part
from birchstream.store.schema import TIME
from birchstream.tree.assignments import Assignments
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.tree import Tree
from birchstream.units.times import DAY, HOUR

BUDGET = 256
"""A frame that has grown past twice this many features is condensed to this many."""
FINE_FOR = 2 * DAY
"""Older frames are merged into hours."""
NO_CELL = -1

_MOST_FILLED = 8192
"""Among more features, a search for each gap takes longer than condensing, so the column's mean fills it."""
_ROWS_A_FEATURE = 16
_APART = 9.0
"""Old features are not pooled if their squared distance is over this many times a row's from its cluster's centre."""


@dataclass(frozen=True)
class Frames:
    """Features, each of the rows in `[start, end)`. Features with the same `cell` lie close and may be merged."""

    start: np.ndarray
    end: np.ndarray
    cell: np.ndarray
    features: Features
    notes: Notes

    @classmethod
    def of(cls, part: Part) -> "Frames":
        table = part.table()
        start, end, cell = (numbers(table, name) for name in ("start", "end", "cell"))
        return cls(start, end, cell, features_of(table), Notes.of(table))

    @classmethod
    def of_span(cls, features: Features, start: int, end: int) -> "Frames":
        starts, ends, cells = (np.full(len(features), each) for each in (start, end, NO_CELL))
        return cls(starts, ends, cells, features, Notes(features.weight))

    @classmethod
    def concatenate(cls, tables: Sequence["Frames"]) -> "Frames":
        if len(tables) == 1:
            return tables[0]
        start, end, cell = (np.concatenate([getattr(each, key) for each in tables]) for key in ("start", "end", "cell"))
        features = Features.concatenate([table.features for table in tables])
        return cls(start, end, cell, features, Notes.concatenate([table.notes for table in tables]))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: np.ndarray | slice) -> "Frames":
        return Frames(self.start[which], self.end[which], self.cell[which], self.features[which], self.notes[which])

    def part(self) -> Part:
        """As a part, whose facts are its span and the end of its frames that can still be merged into hours."""
        keys = {"start": pa.array(self.start, TIME), "end": pa.array(self.end, TIME), "cell": pa.array(self.cell)}
        fine = self.end[self._fine()]
        span = {"start": int(self.start.min()), "end": int(self.end.max())}
        table = pa.table(keys | feature_columns(self.features) | self.notes.columns())
        return Part("frames", table, **span, fine_until=int(fine.max()) if len(fine) else None)

    def compacted(self, clock: int, scale: np.ndarray, thinning: Thinning | None = None) -> "Frames":
        """In order of time, with each frame within its budget, and old frames merged into hours and thinned."""
        old = self._fine() & (self.start // HOUR * HOUR + HOUR <= clock - FINE_FOR)
        start = np.where(old, self.start // HOUR * HOUR, self.start)
        frames = replace(self, start=start, end=np.where(old, start + HOUR, self.end))
        cells = frames._cells()
        pools = Frames(*frames._heads(cells), self.features.pooled(cells), Notes(np.empty(0)))
        aged = np.zeros(len(pools), bool)
        aged[cells[old]] = True
        edges = pools._edges()
        aged = np.repeat(np.logical_or.reduceat(aged, edges[:-1]), np.diff(edges))
        seeds = np.arange(len(pools))
        crowded = np.flatnonzero(np.diff(edges) > 2 * BUDGET)
        for first, last in zip(edges[crowded], edges[crowded + 1], strict=True):
            seeds[first:last] = first + _budgeted_labels(pools.features[first:last], scale)
            pools.cell[first:last] = NO_CELL
        if thinning and aged.any():
            seeds[aged] = pools._thinned(seeds, aged, thinning.live)
            pools.cell[aged] = NO_CELL
        kept, labels = np.unique(seeds, return_inverse=True)
        features = pools.features.pooled(labels) if len(crowded) or aged.any() else pools.features
        if thinning:
            round_off(features, np.flatnonzero(aged[kept]), thinning.bits)
        notes = self.notes.pooled(labels[cells], len(kept), EXACT, 1)
        return Frames(pools.start[kept], pools.end[kept], pools.cell[kept], features, notes)

    def by_cell(self) -> "Frames":
        """Sorted, with one feature for each cell of each frame."""
        return self.pooled(self._cells())

    def pooled(self, labels: np.ndarray, values: int = ALL) -> "Frames":
        """One feature for each label, none unused, in the frame and cell of one of its own."""
        features = self.features.pooled(labels)
        return Frames(*self._heads(labels), features, self.notes.pooled(labels, len(features), values, 2))

    def _cells(self) -> np.ndarray:
        order = np.lexsort((self.cell, self.end, self.start))
        start, end, cell = self.start[order], self.end[order], self.cell[order]
        first = np.r_[True, _differs(start) | _differs(end) | _differs(cell)] | (cell == NO_CELL)
        labels = np.empty(len(order), np.int64)
        labels[order] = np.cumsum(first) - 1
        return labels

    def _heads(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        one = np.empty(labels.max() + 1, np.int64)
        one[labels] = np.arange(len(labels))
        return self.start[one], self.end[one], self.cell[one]

    def _edges(self) -> np.ndarray:
        """Where each frame starts, if they are sorted."""
        return np.flatnonzero(np.r_[True, _differs(self.start) | _differs(self.end), True])

    def _thinned(self, seeds: np.ndarray, chosen: np.ndarray, live: Summary) -> np.ndarray:
        """For each `chosen` feature, one that it is to be pooled with. Those of the same `seeds` stay together."""
        places, labels = np.unique(seeds[chosen], return_inverse=True)
        all_labels = np.full(len(self), -1)
        all_labels[chosen] = labels
        features = self.features.pooled(all_labels)
        edges = np.flatnonzero(np.r_[True, _differs(self.start[places]), True])
        rows = np.add.reduceat(features.weight, edges[:-1]) / live.unit
        budgets = np.clip(np.maximum(np.sqrt(rows), rows / _ROWS_A_FEATURE), 4, BUDGET)
        clusters, apart = live.rough_labels(features), _APART * live.fit[0]
        pools = thinned_labels(features, live.scale, clusters, edges, budgets, apart, BUDGET)
        seed = np.empty(len(places), np.int64)
        seed[pools] = places
        return seed[pools][labels]

    def _fine(self) -> np.ndarray:
        width = self.end - self.start
        return (width < HOUR) & (HOUR % width == 0)


def coarsest(frame: int) -> int:
    """How wide frames of this width become with age."""
    return HOUR if HOUR % frame == 0 else frame


def condensed_labels(features: Features, count: int, scale: np.ndarray) -> np.ndarray:
    if len(features) > _MOST_FILLED and features.has_nulls:
        mean = np.where(features.present > 0, features.mean, features.whole.mean)
        return macro.condense(replace(features, mean=mean), count, scale)
    return macro.condense(fill_gaps(features, scale), count, scale)


def _budgeted_labels(features: Features, scale: np.ndarray) -> np.ndarray:
    """In an incident each row is a feature. A CF-tree thins so many faster than merging does, and as well.

    Queries do without: at their 2,000 features the tree gains little, and a reader would have to compile it.
    """
    if len(features) <= 48 * BUDGET:
        return condensed_labels(features, BUDGET, scale)
    order = np.random.default_rng(0).permutation(len(features))
    tree, assignments = Tree(features.width, max_leaves=8 * BUDGET), Assignments()
    tree.load(features[:0], scale)
    centres, nulls = features.centres, features.has_nulls
    for some in np.array_split(order, len(order) // 4096):
        tree.add(centres[some], features.weight[some], nulls=nulls, assignments=assignments)
    tree.finished(assignments)
    entries = np.empty(len(order), np.int64)
    entries[order] = assignments.entries()
    return condensed_labels(features.pooled(entries), BUDGET, scale)[entries]


def _differs(values: np.ndarray) -> np.ndarray:
    return values[1:] != values[:-1]
