"""A height-balanced tree over a table of entries: its growth, its rebuilds and its saved form."""

from typing import Any

import numpy as np

from birchstream._kernels.jit import readonly
from birchstream.tree import rebuild
from birchstream.tree.absorb import Rule, refresh_stale
from birchstream.tree.arrays import (
    ENTRIES,
    ERROR,
    GAP,
    LAID,
    NODES,
    ROOT,
    WEIGHT,
    Scratch,
    allocate,
    in_use,
    refill,
    scratch,
)
from birchstream.tree.features import Features
from birchstream.tree.nodes import SOUND, mend
from birchstream.tree.panels import SLOTS, aligned
from birchstream.tree.parallel import take_batch
from birchstream.tree.routing import Batch

_DENSE = 4
"""Two entries that each weigh this many times the average lie in a dense region."""


class Structure:
    """Owns the arrays. A method that renumbers the entries returns each old entry's new number."""

    def __init__(self, width: int, branching: int) -> None:
        self.width = width
        self.branching = min(max(branching, 3), SLOTS)
        self.nulls = False
        self.arrays = allocate(width, self.branching, 64, 4, False)
        self._scratch: list[Scratch] = []

    def __len__(self) -> int:
        return int(self.arrays.counts[ENTRIES])

    def state(self) -> dict[str, Any]:
        return in_use(self.arrays, self.nulls)

    @classmethod
    def from_state(cls, used: dict[str, Any], width: int, spare: int) -> "Structure":
        """With room for `spare` more entries."""
        structure = cls(width, used["child"].shape[1] - 1)
        structure.arrays = refill(
            used, width, len(used["book"]) + spare, len(used["level"]) + 8 + spare // structure.branching
        )
        structure.nulls = "present" in used
        return structure

    @property
    def weights(self) -> np.ndarray:
        return self.arrays.book[: len(self), WEIGHT]

    @property
    def errors(self) -> np.ndarray:
        return self.arrays.book[: len(self), ERROR]

    def features(self, *, copy: bool = True) -> Features:
        """The entries. Without `copy`, the tree must not change again."""
        tree, cells = self.arrays, np.s_[: len(self), : self.width]
        tables = [tree.mean, tree.ssd, tree.present][: 2 + self.nulls]
        parts = self.weights.copy(), *(np.array(table[cells], order="C", copy=copy or None) for table in tables)
        return Features(*parts) if self.nulls else Features.complete(*parts)

    def scratch(self, rows: int = 0, thread: int = 0) -> Scratch:
        while len(self._scratch) <= thread:
            self._scratch.append(scratch(self.arrays, rows))
        if len(self._scratch[thread].order) < rows:
            self._scratch[thread] = scratch(self.arrays, rows)
        return self._scratch[thread]

    def expect_nulls(self) -> None:
        """Start to keep a weight for each column."""
        if not self.nulls:
            self.nulls = True
            self.arrays = self.arrays._replace(present=aligned(self.arrays.mean.shape, np.float64))
            self.arrays.present[: len(self)] = self.weights[:, None]

    def make_room(self, entries: int) -> None:
        """Make sure of room for `entries` in all, and for a split at every level."""
        tree = self.arrays
        nodes = int(tree.counts[NODES] + tree.level[tree.counts[ROOT]] + 2)
        if entries > len(tree.book) or nodes > len(tree.level):
            entries = max(entries, len(tree.book))
            nodes = max(2 * nodes if nodes > len(tree.level) else len(tree.level), 8 + 3 * entries // self.branching)
            self.arrays = refill(in_use(tree, self.nulls), self.width, entries, nodes)
            self._scratch = []

    def mend(self, node: int) -> None:
        """Split or lay out the node at which a kernel stopped, if it did."""
        if node != SOUND:
            self.make_room(0)
            mend(self.arrays, node, self.scratch())

    def refresh(self) -> float:
        """Bring the routing copies up to date, and return the tree's squared error."""
        unsound = np.zeros(len(self.arrays.level), np.bool_)
        error = refresh_stale(self.arrays, self.scratch().staged, unsound)
        for node in np.flatnonzero(unsound).tolist():
            self.mend(node)
        return error

    def load(self, features: Features, scale: np.ndarray) -> None:
        """Replace the entries, and the metric."""
        if features.has_nulls:
            self.expect_nulls()
        count, cells = len(features), np.s_[: len(features), : self.width]
        self.make_room(count)
        tree = self.arrays
        tree.counts[ENTRIES] = count
        tree.scale[: self.width] = scale
        tree.book[:count] = 0
        tree.book[:count, WEIGHT], tree.book[:count, ERROR] = features.weight, features.scaled_error(scale)
        tree.book[:count, GAP] = np.where(self.errors > 0, 0, np.inf)
        tree.mean[cells], tree.ssd[cells] = features.mean, features.ssd
        if self.nulls:
            tree.present[:count] = features.weight[:, None]
            tree.present[cells] = features.present
        self._regrow()
        self._rehome()

    def reweigh(self, factor: float) -> None:
        tree, count = self.arrays, len(self)
        tree.book[:count, [WEIGHT, ERROR, LAID]] *= factor
        tree.ssd[:count] *= factor
        tree.present[:count] *= factor
        tree.node_book[:] *= factor

    def keep(self, kept: np.ndarray) -> np.ndarray:
        """Drop the entries outside the mask `kept`."""
        numbers = np.arange(len(kept), dtype=np.int32)
        count = int(kept.sum())
        sources, targets = count + np.flatnonzero(kept[count:]), np.flatnonzero(~kept[:count])
        rebuild.move_entries(self.arrays, sources, targets, self.nulls)
        numbers[sources] = targets
        self.arrays.counts[ENTRIES] = count
        if count == 0 or self.arrays.counts[NODES] > 8 + 5 * count // self.branching:
            self._regrow()
        self._rehome()
        return numbers

    def merge_cheapest(self, rule: Rule, most: int, dearest: float | None = None) -> tuple[np.ndarray, float]:
        """One round of at most `most` merges of neighbours; also returns the highest cost that it allowed.

        Without a given `dearest` cost, at least one merge is made.
        """
        count = len(self)
        partners, costs, fates = np.empty(count, np.int32), np.empty(count), np.arange(count, dtype=np.int32)
        rebuild.find_partners(self.arrays, rule, self.scratch(), partners, costs)
        heavy = np.inf
        if dearest is None:
            if np.isinf(costs).all():
                self._regrow()
                rebuild.find_partners(self.arrays, rule, self.scratch(), partners, costs)
            protected = self._protected(partners, costs)
            if not rule.fixed and np.count_nonzero(np.isfinite(costs[~protected])) >= most:
                costs[protected], heavy = np.inf, float(self.weights.mean())
            # Many pairs are listed from both ends, so more are tried than are wanted.
            finite = costs[np.isfinite(costs)]
            rank = min(most * 7 // 4, len(finite) - 1)
            dearest = float(np.partition(finite, rank)[rank])
        order = np.flatnonzero(costs <= dearest)
        order = order[np.argsort(costs[order], kind="stable")]
        if not rebuild.merge_partners(
            self.arrays, order, partners, rule, self.nulls, dearest * (1 + 1e-12), most, heavy, fates
        ):
            return fates, dearest
        return self.keep(fates == np.arange(count))[fates], dearest

    def _protected(self, partners: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """The merges to make last, so that noise neither collapses dense regions nor spoils their entries."""
        weights, entries = self.weights / self.weights.mean(), np.arange(len(self))
        heavier = np.where(weights > weights[partners], entries, partners)
        spoiled = (weights[heavier] > 1) & (costs > rebuild.SPOILING * self.errors[heavier])
        return spoiled | (np.minimum(weights, weights[partners]) > _DENSE)

    def _regrow(self) -> None:
        """Make new nodes for the entries."""
        tree = self.arrays
        tree.counts[NODES], tree.counts[ROOT] = 1, 0
        tree.level[0], tree.parent[0], tree.size[0] = 0, -1, 0
        self._attach(np.arange(len(self), dtype=np.int32))

    def _rehome(self) -> None:
        """One step of Lloyd's algorithm on the leaves, so that rows go where their nearest entries are."""
        if count := len(self):
            homes = np.empty(count, np.int32)
            batch = Batch(
                readonly(self.arrays.mean[:count]), readonly(np.empty(0)), False, False, homes, homes[:0], homes[:0]
            )
            take_batch(self.arrays, batch, Rule(False), [self.scratch(count)])
            self._attach(rebuild.regroup(self.arrays, homes, self.scratch()))

    def _attach(self, entries: np.ndarray) -> None:
        while len(entries):
            done, node = rebuild.attach_entries(self.arrays, entries, readonly(self.arrays.mean), self.scratch().staged)
            self.mend(node)
            entries = entries[done:]
