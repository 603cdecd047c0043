"""Adding rows to leaf entries.

Within a block the routing copy is frozen. `absorb_group` adds each row that its entry accepts, and the others wait
for `insert`, which takes them one by one when the block ends and may open entries.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream.tree.arrays import DEBT, ENTRIES, ERROR, GAP, LAID, NODES, WEIGHT, Arrays, Scratch
from birchstream.tree.features import add_row
from birchstream.tree.nodes import SOUND, attach, nearest_child, nearest_leaf, write_slot
from birchstream.tree.panels import squared_distance
from birchstream.tree.routing import Batch, route_group

REFUSED = -1
_OUT_OF_PLACE = 2.0**14
"""A row this many times farther than an entry's own rows and first neighbour, squared, would drag it from them."""
_AHEAD, _CACHED = 4, 2**15
"""Entries are fetched so many rows ahead, once the tree has more cells than stay in the cache."""
_STALE = 1.5
"""An entry's routing copy is rewritten when its weight has grown by this factor."""
_CLOSE = 1 / 8
"""A waiting row follows the last one searched for, if its squared distance from it is this share of the entry's."""


class Rule(NamedTuple):
    """When an entry accepts a row. A row that equals its centroid is always accepted.

    Under a fixed threshold the entry's error may not pass `error_per_weight * (weight - unpaired)`. Otherwise
    the row must lie within `reach`, and leave the entry's debt under 1: a deterministic form of Meyerson's online
    facility location (2001), which opens entries where error or weight piles up.
    """

    fixed: bool
    error_per_weight: float = 0.0
    unpaired: float = 0.0
    reach: float = 0.0
    """A squared distance."""
    near: float = 0.0
    """An entry in debt still accepts rows within this squared distance, while the row that it refused waits."""
    debt_per_error: float = 0.0
    debt_per_weight: float = 0.0


@inline
def _try_to_absorb(
    tree: Arrays,
    entry: int,
    distance: float,
    rows: np.ndarray,
    row: int,
    weight: float,
    rule: Rule,
    near: float,
    nulls: bool,
) -> bool:
    book, at = tree.book, entry * 8
    held = simd.get(book, at + WEIGHT)
    inverse = 1.0 / (held + weight)
    rise = distance * (weight * inverse) * held
    error = simd.get(book, at + ERROR) + rise
    if distance > 0.0:
        if rule.fixed:
            if error > rule.error_per_weight * (held + weight - rule.unpaired):
                return False
        else:
            if distance > rule.reach or distance > _OUT_OF_PLACE * max(
                simd.get(book, at + GAP), simd.get(book, at + ERROR) * inverse
            ):
                return False
            owed = simd.get(book, at + DEBT)
            debt = owed + rise * rule.debt_per_error + weight * rule.debt_per_weight
            simd.put(book, at + DEBT, debt)
            if debt > 1.0 and (owed <= 1.0 or distance > near):
                return False
    simd.put(book, at + WEIGHT, held + weight)
    simd.put(book, at + ERROR, error)
    add_row(tree.mean, tree.ssd, tree.present, entry, held, rows, row, weight, nulls)
    return True


@inline
def _fetch_entry(tree: Arrays, entry: int) -> None:
    stride = tree.mean.shape[1]
    simd.prefetch(tree.book, entry * 8)
    for at in range(entry * stride, entry * stride + min(stride, 64), WIDE_LANES):
        simd.prefetch(tree.mean, at)
        simd.prefetch(tree.ssd, at)


@inline
def absorb_group(tree: Arrays, leaf: int, batch: Batch, start: int, stop: int, rule: Rule, scratch: Scratch) -> None:
    """Absorb the rows `order[start:stop]` in a leaf, and write to `placed` where each went, or REFUSED."""
    rows, entries, order = batch.rows, batch.placed, scratch.order
    crowded = tree.counts[ENTRIES] * tree.mean.shape[1] > _CACHED
    route_group(tree, leaf, batch, start, stop, False, scratch)
    for at in range(start, stop):
        if crowded and at + _AHEAD < stop:
            _fetch_entry(tree, simd.get(entries, at + _AHEAD))
        row = simd.get(order, at)
        entry, weight = simd.get(entries, at), simd.get(batch.weights, row)
        distance = squared_distance(rows, row, tree.mean, entry, tree.scale)
        if not _try_to_absorb(tree, entry, distance, rows, row, weight, rule, rule.near, batch.nulls):
            simd.put(entries, at, REFUSED)


@kernel
def defer(
    rows: np.ndarray,
    weights: np.ndarray,
    entries: np.ndarray,
    waiting: np.ndarray,
    their_weights: np.ndarray,
    count: int,
) -> int:
    """Copy the refused rows behind the `count` that wait already. In `entries`, waiting row i becomes `-1 - i`."""
    width = rows.shape[1]
    for row in range(len(rows)):
        if simd.get(entries, row) == REFUSED:
            for column in range(0, width, WIDE_LANES):
                values = simd.load_first(rows, row * width + column, width - column)
                simd.store_first(waiting, count * width + column, values, width - column)
            their_weights[count] = weights[row]
            entries[row] = -1 - count
            count += 1
    return count


@inline
def _open_entry(tree: Arrays, rows: np.ndarray, row: int, weight: float, neighbour: int, nulls: bool) -> int:
    """Make an entry of one row. The neighbour's values stand in for its nulls."""
    entry = tree.counts[ENTRIES]
    tree.counts[ENTRIES] += 1
    simd.store(tree.book, entry * 8, simd.splat(0.0))
    tree.book[entry, WEIGHT] = weight
    tree.book[entry, GAP] = squared_distance(rows, row, tree.mean, neighbour, tree.scale) if entry else np.inf
    width, stride = rows.shape[1], tree.mean.shape[1]
    for column in range(0, width, WIDE_LANES):
        to = entry * stride + column
        values = simd.load_first(rows, row * width + column, width - column)
        simd.store(
            tree.mean, to, simd.where(values == values, values, simd.load(tree.mean, neighbour * stride + column))
        )
        simd.store(tree.ssd, to, simd.splat(0.0))
        if nulls:
            simd.store(tree.present, to, simd.where(values == values, simd.splat(weight), 0.0))
    return entry


@inline
def _step(rows: np.ndarray, row: int, other: int, scale: np.ndarray) -> float:
    """The squared distance between two rows, or NaN if either has a null."""
    width, total = rows.shape[1], simd.splat(0.0)
    for column in range(0, width, WIDE_LANES):
        gap = simd.load_first(rows, row * width + column, width - column)
        gap = (gap - simd.load_first(rows, other * width + column, width - column)) * simd.load(scale, column)
        total = simd.fma(gap, gap, total)
    return simd.total(total)


@kernel
def insert(
    tree: Arrays,
    rows: np.ndarray,
    weights: np.ndarray,
    rule: Rule,
    nulls: bool,
    most_entries: int,
    staged: np.ndarray,
    entries: np.ndarray,
) -> tuple[int, int, int]:
    """BIRCH's insertion, row by row, until `most_entries` or a node to mend.

    Returns the rows taken, how many of them followed a leader, and that node. The leader is the last row that was
    searched for and absorbed. In a stream that drifts or repeats itself, most waiting rows lie close to it.
    """
    leaf = slot = entry = leader = followers = as_index(0)
    close = 0.0
    for row in range(len(rows)):
        if tree.counts[ENTRIES] >= most_entries:
            return row, followers, SOUND
        if close > 0.0 and _step(rows, row, leader, tree.scale) < close:
            followers += 1
        else:
            leaf = nearest_leaf(tree, rows, row, staged)
            if tree.size[leaf]:
                slot = nearest_child(tree, leaf, rows, row, staged)
                entry, leader = as_index(tree.child[leaf, slot]), row
        if tree.size[leaf]:
            distance = squared_distance(rows, row, tree.mean, entry, tree.scale)
            if _try_to_absorb(tree, entry, distance, rows, row, weights[row], rule, 0.0, nulls):
                entries[row] = entry
                if leader == row and not rule.fixed:
                    close = _CLOSE * distance
                stale = rule.fixed or tree.book[entry, WEIGHT] >= _STALE * tree.book[entry, LAID]
                if stale and not write_slot(tree, leaf, slot, staged):
                    return row + 1, followers, leaf
                continue
            if tree.book[entry, DEBT] > 1.0:
                tree.book[entry, DEBT] = 0.0
        entries[row] = entry = _open_entry(tree, rows, row, weights[row], entry, nulls)
        close = 0.0
        if not attach(tree, leaf, entry, staged):
            return row + 1, followers, leaf
    return len(rows), followers, SOUND


@kernel
def refresh_stale(tree: Arrays, staged: np.ndarray, unsound: np.ndarray) -> float:
    """Rewrite the routing copies of entries that have grown, and mark the nodes to mend. Returns the squared error."""
    error = 0.0
    for node in range(tree.counts[NODES]):
        if tree.level[node] == 0:
            for slot in range(as_index(tree.size[node])):
                at = tree.child[node, slot] * 8
                error += simd.get(tree.book, at + ERROR)
                if simd.get(tree.book, at + WEIGHT) >= _STALE * simd.get(tree.book, at + LAID):
                    unsound[node] |= not write_slot(tree, node, slot, staged)
    return error
