"""Frames: the features of the rows of each span of event time. A frame may lie in several tables; they add up."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.history.columns import feature_columns, features_of, numbers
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


@dataclass(frozen=True)
class Frames:
    """Features, each of the rows in `[start, end)`. Features with the same `cell` lie close and may be merged."""

    start: np.ndarray
    end: np.ndarray
    cell: np.ndarray
    features: Features

    @classmethod
    def of(cls, part: Part) -> "Frames":
        table = part.table()
        return cls(numbers(table, "start"), numbers(table, "end"), numbers(table, "cell"), features_of(table))

    @classmethod
    def of_span(cls, features: Features, start: int, end: int, cell: np.ndarray | None = None) -> "Frames":
        count = len(features)
        return cls(
            np.full(count, start), np.full(count, end), np.full(count, NO_CELL) if cell is None else cell, features
        )

    @classmethod
    def concatenate(cls, tables: Sequence["Frames"]) -> "Frames":
        if len(tables) == 1:
            return tables[0]
        start, end, cell = (np.concatenate([getattr(each, key) for each in tables]) for key in ("start", "end", "cell"))
        return cls(start, end, cell, Features.concatenate([table.features for table in tables]))

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: np.ndarray | slice) -> "Frames":
        return Frames(self.start[which], self.end[which], self.cell[which], self.features[which])

    def part(self) -> Part:
        """As a part, whose facts are its span and the end of its frames that can still be merged into hours."""
        keys = {"start": pa.array(self.start, TIME), "end": pa.array(self.end, TIME), "cell": pa.array(self.cell)}
        fine = self.end[self._fine()]
        span = {"start": int(self.start.min()), "end": int(self.end.max())}
        table = pa.table(keys | feature_columns(self.features))
        return Part("frames", table, **span, fine_until=int(fine.max()) if len(fine) else None)

    def compacted(self, clock: int, scale: np.ndarray) -> "Frames":
        """In order of time, with old frames merged into hours, and each frame within its budget."""
        old = self._fine() & (self.start // HOUR * HOUR + HOUR <= clock - FINE_FOR)
        start = np.where(old, self.start // HOUR * HOUR, self.start)
        frames = Frames(start, np.where(old, start + HOUR, self.end), self.cell, self.features).by_cell()
        bounds = np.flatnonzero(np.r_[True, _differs(frames.start) | _differs(frames.end), True])
        crowded = np.flatnonzero(np.diff(bounds) > 2 * BUDGET)
        if not len(crowded):
            return frames
        cell = frames.cell.copy()
        within = np.arange(len(frames))
        for first, last in zip(bounds[crowded], bounds[crowded + 1], strict=True):
            within[first:last] = first + _budgeted_labels(frames.features[first:last], scale)
            cell[first:last] = NO_CELL
        kept, labels = np.unique(within, return_inverse=True)
        return Frames(frames.start[kept], frames.end[kept], cell[kept], frames.features.pooled(labels))

    def by_cell(self) -> "Frames":
        """Sorted, with one feature for each cell of each frame."""
        order = np.lexsort((self.cell, self.end, self.start))
        start, end, cell = self.start[order], self.end[order], self.cell[order]
        first = np.r_[True, _differs(start) | _differs(end) | _differs(cell)] | (cell == NO_CELL)
        labels = np.empty(len(order), np.int64)
        labels[order] = np.cumsum(first) - 1
        return Frames(start[first], end[first], cell[first], self.features.pooled(labels))

    def _fine(self) -> np.ndarray:
        width = self.end - self.start
        return (width < HOUR) & (HOUR % width == 0)


def coarsest(frame: int) -> int:
    """How wide frames of this width become with age."""
    return HOUR if HOUR % frame == 0 else frame


def condensed_labels(features: Features, count: int, scale: np.ndarray) -> np.ndarray:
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
