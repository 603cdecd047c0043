"""The CF-tree as its users see it: rows in, leaf features out.

Blocks end at row counts of the stream, never at the end of a batch, so the entries depend on the rows and their
order alone. Reading finishes the open block on a copy.
"""

import copy
from typing import Any

import numpy as np

from birchstream._kernels.jit import readonly
from birchstream._kernels.threads import shares
from birchstream.tree.absorb import REFUSED, Rule, defer, insert
from birchstream.tree.assignments import Assignments
from birchstream.tree.features import Features
from birchstream.tree.parallel import take_batch
from birchstream.tree.routing import Batch
from birchstream.tree.rows import all_usable, first_unusable
from birchstream.tree.structure import Structure

DEFAULT_LEAVES = 2000

_FIRST_BLOCK = 1024
_LONGEST_BLOCK = 65536
_BLOCK_CELLS = 2**22
_WAITING = 600
"""Blocks shorten until about so many rows wait in each, which costs as much as ending one."""
_FOLLOWING = 1 / 8
"""A waiting row that needs no search counts as this much of one."""
_DRIFTING = 0.6
"""If this share of a block's rows waited and needed no search, the next block's rows all wait, without being routed."""
_KEPT = 0.7
"""The share of the budget that a rebuild leaves in use."""
_OPENING_COST = 8.0
"""An entry opens a neighbour each time it has gathered this many times the average entry's error..."""
_OPENING_WEIGHT = 24.0
"""...or weight. So a steady stream needs about one rebuild each time that it doubles."""
_REACH = 64.0
"""A row opens an entry at once if its squared distance is this many times the mean."""
_NEAR = 1.5
"""An entry in debt still takes rows this near: in many columns most rows go to a few entries, and need not wait."""
_ONES = readonly(np.ones(_LONGEST_BLOCK))
_SAVED = (
    "rows",
    "max_leaves",
    "threshold",
    "on_diameter",
    "rebuilds",
    "_block",
    "_block_end",
    "_drifting",
    "_merge_cost",
    "_merge_reach",
)


class Tree:
    """A CF-tree over rows of `width` columns.

    `threshold=None` adapts to `max_leaves`. A number bounds each entry's radius, or diameter, and is raised only if
    `max_leaves` is reached. Rows must be finite, or NaN for a null, and weights positive.
    """

    def __init__(
        self,
        width: int,
        *,
        max_leaves: int | None = DEFAULT_LEAVES,
        threshold: float | None = None,
        on_diameter: bool = False,
        branching: int | None = None,
    ) -> None:
        self.width, self.max_leaves, self.threshold, self.on_diameter = width, max_leaves, threshold, on_diameter
        # Large nodes keep the tree two levels high, but for wide rows they outgrow the cache.
        self.structure = Structure(width, branching or (96 if width < 160 else 64))
        self.rows = self.rebuilds = 0
        self._block = self._block_end = _FIRST_BLOCK
        self._merge_cost = self._merge_reach = 0.0
        self._drifting = False
        self._waiting, self._waiting_weights, self._waiting_count = np.empty((0, width)), np.empty(0), 0
        self._set_rule()

    @property
    def scale(self) -> np.ndarray:
        return self.structure.arrays.scale[: self.width]

    def add(
        self,
        rows: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        nulls: bool = False,
        threads: int = 1,
        assignments: Assignments | None = None,
        check: bool = False,
    ) -> bool:
        """Absorb rows. `nulls` must be true if one may hold NaN. `assignments` learns which entry each row is in.

        With `check`, rows that hold NaN or a huge value are all refused, and the result is False.
        """
        if nulls:
            self.structure.expect_nulls()
        start = 0
        while start < len(rows):
            stop = min(len(rows), start + self._block_end - self.rows)
            their_weights = _ONES[: stop - start] if weights is None else readonly(weights[start:stop])
            if check and stop < len(rows) and first_unusable(rows[stop:], threads):
                return False
            if (entries := self._absorb(readonly(rows[start:stop]), their_weights, threads, check)) is None:
                return False
            check = False
            self.rows += stop - start
            if assignments is not None:
                assignments.add(entries)
            if self.rows == self._block_end:
                self._end_block(assignments)
            start = stop
        return True

    def finished(self, assignments: Assignments | None = None) -> "Tree":
        """The tree with no row waiting: a copy, if any is."""
        if not self._waiting_count:
            return self
        tree = copy.copy(self)
        tree._end_block(assignments)
        return tree

    def leaves(self) -> Features:
        """The leaf entries, of every row so far."""
        tree = self.finished()
        return tree.structure.features(copy=tree is self)

    def settle(self, assignments: Assignments | None = None) -> Features:
        """End the block here and return the leaf entries. Unlike `leaves`, this changes what later rows do."""
        self._end_block(assignments)
        return self.structure.features()

    def load(self, features: Features, scale: np.ndarray) -> None:
        """Hold these entries in place of all others, under a new metric, merged as the budget asks."""
        before = self.structure.errors.sum()
        self._waiting_count = 0
        self.structure.load(features, scale)
        if before > 0:
            change = self.structure.errors.sum() / before
            self._merge_cost, self._merge_reach = self._merge_cost * change, self._merge_reach * change
        if self.max_leaves is not None and len(self.structure) > self.max_leaves:
            self._rebuild(self.max_leaves)
        self._set_rule()

    def merge(self, other: "Tree") -> None:
        """Add another tree's rows."""
        if self.threshold is not None and other.threshold is not None:
            self.threshold = max(self.threshold, other.threshold)
        self.rows += other.rows
        self.load(Features.concatenate([self.leaves(), other.leaves()]), self.scale.copy())
        count = len(self.structure) + 1
        while len(self.structure) < count:
            count = len(self.structure)
            self.structure.merge_cheapest(self._rule, count, self._rule.error_per_weight)
        self._end_block()

    def fade(self, factor: float, faintest: float, assignments: Assignments | None = None) -> float:
        """Multiply every weight by `factor`, drop the entries left lighter than `faintest`, and return their weight."""
        self._end_block(assignments)
        self.structure.reweigh(factor)
        self._merge_cost *= factor
        faded = self.structure.weights <= faintest
        weight = float(self.structure.weights[faded].sum())
        if faded.any():
            moves = np.where(faded, -1, self.structure.keep(~faded))
            if assignments is not None:
                assignments.end_block(moves[:0], moves)
        self._merge_reach *= min(1.0, factor)
        self._set_rule()
        return weight

    def state(self) -> dict[str, Any]:
        """Everything that later rows depend on, as arrays and JSON values. The arrays are views."""
        count = self._waiting_count
        waiting = {"waiting": self._waiting[:count], "waiting_weights": self._waiting_weights[:count]}
        numbers = {name.lstrip("_"): getattr(self, name) for name in _SAVED}
        return self.structure.state() | waiting | numbers | {"rule": list(self._rule)}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Tree":
        tree = cls.__new__(cls)
        state = dict(state)
        for name in _SAVED:
            setattr(tree, name, state.pop(name.lstrip("_")))
        tree._rule = Rule(*state.pop("rule"))
        tree._waiting, tree._waiting_weights = np.array(state.pop("waiting")), np.array(state.pop("waiting_weights"))
        tree._waiting_count, tree.width = tree._waiting.shape
        tree.structure = Structure.from_state(
            state, tree.width, min(tree._waiting_count, tree.max_leaves or _LONGEST_BLOCK) + 64
        )
        return tree

    def __reduce__(self) -> tuple:
        return Tree.from_state, (self.state(),)

    def _absorb(self, rows: np.ndarray, weights: np.ndarray, threads: int, check: bool) -> np.ndarray | None:
        """Absorb rows of one block, and keep those that no entry accepts for its end."""
        structure, count = self.structure, len(rows)
        entries = np.empty(count, np.int32)
        if len(structure) and not self._drifting:
            homes, placed = np.empty((2, count), np.int32)
            batch = Batch(rows, weights, structure.nulls, check, homes, placed, entries)
            workers = range(len(shares(count, self.width, threads)) if threads > 1 else 1)
            if not take_batch(
                structure.arrays, batch, self._rule, [structure.scratch(count, each) for each in workers]
            ):
                return None
        elif check and not all_usable(rows):
            return None
        else:
            entries[:] = REFUSED
        if self._waiting_count + count > len(self._waiting):
            room, used = min(2 * (self._waiting_count + count), _LONGEST_BLOCK), self._waiting_count
            waiting, their_weights = np.empty((room, self.width)), np.empty(room)
            waiting[:used], their_weights[:used] = self._waiting[:used], self._waiting_weights[:used]
            self._waiting, self._waiting_weights = waiting, their_weights
        self._waiting_count = defer(rows, weights, entries, self._waiting, self._waiting_weights, self._waiting_count)
        return entries

    def _end_block(self, assignments: Assignments | None = None) -> None:
        structure, count = self.structure, self._waiting_count
        rows, weights = readonly(self._waiting[:count]), readonly(self._waiting_weights[:count])
        entries, numbers, done, followed = np.empty(count, np.int32), None, 0, 0
        limit = np.iinfo(np.int32).max if self.max_leaves is None else self.max_leaves + 1
        while done < count:
            if len(structure) == len(structure.arrays.book):
                structure.make_room(min(limit, max(2 * len(structure), len(structure) + 2 * count)))
            most = min(limit, len(structure.arrays.book))
            rest = rows[done:], weights[done:], self._rule, structure.nulls
            taken, followers, node = insert(structure.arrays, *rest, most, structure.scratch().staged, entries[done:])
            structure.mend(node)
            done, followed = done + taken, followed + followers
            if len(structure) == limit:
                moves = self._rebuild(max(1, int(_KEPT * (limit - 1))))
                entries[:done] = moves[entries[:done]]
                numbers = moves if numbers is None else moves[numbers]
                self._set_rule()
        if assignments is not None:
            assignments.end_block(entries, numbers)
        self._waiting_count = 0
        self._set_rule(structure.refresh())
        longest = min(_LONGEST_BLOCK, max(1024, _BLOCK_CELLS // self.width))
        self._drifting = followed > _DRIFTING * (self.rows - self._block_end + self._block)
        effort = count - followed * (1 - _FOLLOWING)
        pace = min(2.0, max(0.5, ((_WAITING + len(structure) / 20) / (effort + 1)) ** 0.5))
        self._block = max(512, min(longest, self.rows // 8, int(self._block * pace)))
        self._block_end = self.rows + self._block

    def _rebuild(self, target: int) -> np.ndarray:
        """Merge entries until about `target` are left, and return the new number of each."""
        structure = self.structure
        numbers = np.arange(len(structure), dtype=np.int32)
        assert self.max_leaves is not None
        while len(structure) > (target + self.max_leaves) // 2:
            moves, cost = structure.merge_cheapest(self._rule, len(structure) - target)
            numbers = moves[numbers]
            self._merge_cost, self._merge_reach = cost, cost / structure.weights.mean()
            if self.threshold is not None:
                self.threshold = max(self.threshold, (cost * (1 + self.on_diameter)) ** 0.5)
        self.rebuilds += 1
        return numbers

    def _set_rule(self, error: float | None = None) -> None:
        if self.threshold is not None:
            self._rule = Rule(True, self.threshold**2 / (1 + self.on_diameter), float(self.on_diameter))
        elif not (self.rebuilds and len(self.structure)):
            self._rule = Rule(False)
        else:
            assert self.max_leaves is not None
            error = float(self.structure.errors.sum()) if error is None else error
            weight = float(self.structure.weights.sum())
            usual = float(max(error / weight, self._merge_reach))
            self._rule = Rule(
                False,
                reach=_REACH * usual,
                near=_NEAR * usual,
                debt_per_error=float(1 / max(_OPENING_COST * max(error / self.max_leaves, self._merge_cost), 1e-300)),
                debt_per_weight=self.max_leaves / (_OPENING_WEIGHT * weight),
            )
