"""Adding rows to leaf entries.

Within a block the routing copy is frozen. `absorb_routed` adds each row that its entry accepts, and the others wait
for `insert`, which takes them one by one when the block ends and may open entries.
"""

from typing import NamedTuple

import numpy as np

from birchstream import simd
from birchstream.jit import inline, kernel
from birchstream.simd import WIDE_LANES
from birchstream.tree.arrays import DEBT, ENTRIES, ERROR, LAID, NODES, WEIGHT, Arrays, Scratch
from birchstream.tree.features import add_row
from birchstream.tree.nodes import attach, has_spare_nodes, nearest_child, nearest_leaf, refresh_slot
from birchstream.tree.panels import squared_distance
from birchstream.tree.routing import group_by_node, route_group

REFUSED = -1
_STALE = 1.5
"""An entry's routing copy is rewritten when its weight has grown by this factor."""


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
    tree: Arrays, entry: int, rows: np.ndarray, row: int, weight: float, rule: Rule, near: float, nulls: bool
) -> bool:
    book, at = tree.book, entry * 8
    held = simd.get(book, at + WEIGHT)
    share = weight / (held + weight)
    distance = squared_distance(rows, row, tree.mean, entry, tree.scale)
    rise = distance * share * held
    error = simd.get(book, at + ERROR) + rise
    if distance > 0.0:
        if rule.fixed:
            if error > rule.error_per_weight * (held + weight - rule.unpaired):
                return False
        else:
            if distance > rule.reach:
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


@kernel
def absorb_routed(
    tree: Arrays,
    rows: np.ndarray,
    weights: np.ndarray,
    homes: np.ndarray,
    rule: Rule,
    nulls: bool,
    share: tuple[int, int],
    scratch: Scratch,
    entries: np.ndarray,
) -> None:
    """Absorb rows in their leaves `homes`, and write to `entries` where each went, or REFUSED.

    `share` is a range of the rows as sorted by leaf: this call takes the leaves that start in it. So threads never
    meet at an entry, and each entry sees its rows in the stream's order.
    """
    group_by_node(tree, homes, scratch)
    start = 0
    for node in range(tree.counts[NODES]):
        stop = np.int64(scratch.ends[node])
        if stop > start and share[0] <= start < share[1]:
            route_group(tree, node, rows, start, stop, nulls, scratch, entries)
            for at in range(start, stop):
                row = simd.get(scratch.order, at)
                entry, weight = simd.get(entries, row), simd.get(weights, row)
                if not _try_to_absorb(tree, entry, rows, row, weight, rule, rule.near, nulls):
                    simd.put(entries, row, REFUSED)
        start = stop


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


@kernel
def insert(
    tree: Arrays,
    rows: np.ndarray,
    weights: np.ndarray,
    rule: Rule,
    nulls: bool,
    most_entries: int,
    scratch: Scratch,
    entries: np.ndarray,
) -> int:
    """BIRCH's insertion, row by row. Returns how many it took before `most_entries` or the last spare node."""
    for row in range(len(rows)):
        if tree.counts[ENTRIES] >= most_entries or not has_spare_nodes(tree):
            return row
        leaf, entry = nearest_leaf(tree, rows, row, scratch.staged), 0
        if tree.size[leaf]:
            slot = nearest_child(tree, leaf, rows, row, scratch.staged)
            entries[row] = entry = np.int64(tree.child[leaf, slot])
            if _try_to_absorb(tree, entry, rows, row, weights[row], rule, 0.0, nulls):
                if rule.fixed or tree.book[entry, WEIGHT] >= _STALE * tree.book[entry, LAID]:
                    refresh_slot(tree, leaf, slot, scratch.staged)
                continue
            if tree.book[entry, DEBT] > 1.0:
                tree.book[entry, DEBT] = 0.0
        entries[row] = entry = _open_entry(tree, rows, row, weights[row], entry, nulls)
        attach(tree, leaf, entry, scratch)
    return len(rows)


@kernel
def refresh_stale(tree: Arrays, scratch: Scratch) -> float:
    """Rewrite the routing copies of the entries that have grown, and return the tree's squared error."""
    error = 0.0
    for node in range(tree.counts[NODES]):
        if tree.level[node] == 0:
            for slot in range(np.int64(tree.size[node])):
                at = tree.child[node, slot] * 8
                error += simd.get(tree.book, at + ERROR)
                if simd.get(tree.book, at + WEIGHT) >= _STALE * simd.get(tree.book, at + LAID):
                    refresh_slot(tree, node, slot, scratch.staged)
    return error
