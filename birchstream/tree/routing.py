"""Sending many rows down the tree at once, grouped by node. Routing only reads the tree."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, helper, inline
from birchstream.tree.arrays import NODES, ROOT, Arrays, Scratch
from birchstream.tree.nodes import first_panel, nearest_child, slot_of, stage_in
from birchstream.tree.panels import TILE, tile_keys
from birchstream.tree.rows import usable_between


class Batch(NamedTuple):
    """Rows of one block, and where they go."""

    rows: np.ndarray
    weights: np.ndarray
    nulls: bool
    check: bool
    """Whether the values have yet to be checked."""
    homes: np.ndarray
    """Each row's leaf."""
    placed: np.ndarray
    """The entries in order of leaf, so that threads write to cache lines of their own."""
    entries: np.ndarray
    """Each row's entry. If this is empty, the rows are only routed to their leaves."""


@helper
def group_by_node(tree: Arrays, homes: np.ndarray, first: int, last: int, scratch: Scratch) -> None:
    """Sort a range of rows by their node, keeping their order: node n has `order[ends[n - 1]:ends[n]]`."""
    order, ends = scratch.order, scratch.ends
    for node in range(tree.counts[NODES]):
        simd.put(ends, node, 0)
    for row in range(first, last):
        node = simd.get(homes, row)
        simd.put(ends, node, simd.get(ends, node) + 1)
    start = 0
    for node in range(tree.counts[NODES]):
        count = simd.get(ends, node)
        simd.put(ends, node, start)
        start += count
    for row in range(first, last):
        node = simd.get(homes, row)
        at = simd.get(ends, node)
        simd.put(order, at, row)
        simd.put(ends, node, at + 1)


@helper
def route_group(tree: Arrays, node: int, batch: Batch, start: int, stop: int, check: bool, scratch: Scratch) -> bool:
    """Send the rows `order[start:stop]` to the nearest child of `node`: in `homes`, or from a leaf in `placed`.

    With `check` they must be consecutive, and an unusable value ends the routing and returns False. Checking here is
    nearly free, since the rows were fetched while the tile before was compared.
    """
    rows, order, staged, width = batch.rows, scratch.order, scratch.staged, batch.rows.shape[1]
    first, count, children = first_panel(tree, node), as_index(tree.size[node]), node * tree.child.shape[1]
    leaf = tree.level[node] == 0
    found = batch.placed if leaf else batch.homes
    for at in range(start, stop, TILE):
        size = min(TILE, stop - at)
        if check and not usable_between(rows, simd.get(order, at) * width, (simd.get(order, at) + size) * width):
            return False
        if size <= 2:
            for place in range(size):
                row = as_index(simd.get(order, at + place))
                slot = nearest_child(tree, node, rows, row, staged)
                simd.put(found, at + place if leaf else row, simd.get(tree.child, children + slot))
            break
        for place in range(size):
            stage_in(tree, node, rows, as_index(simd.get(order, at + place)), staged, place)
        ahead = min(at + size, len(order) - TILE)
        keys = tile_keys(tree.panels, first, count, staged, batch.nulls, (rows, order, ahead))
        for place in range(size):
            row = as_index(simd.get(order, at + place))
            slot = slot_of(tree, node, simd.lane(keys, place), rows, row, staged, place)
            simd.put(found, at + place if leaf else row, simd.get(tree.child, children + slot))
    return True


@inline
def descend(tree: Arrays, batch: Batch, first: int, last: int, scratch: Scratch) -> bool:
    """Write the leaves of the rows from `first` to `last` to `homes`. Returns False if the check fails."""
    root, homes, width = tree.counts[ROOT], batch.homes, batch.rows.shape[1]
    for row in range(first, last):
        simd.put(homes, row, root)
        simd.put(scratch.order, row - first, row)
    if tree.level[root] == 0:
        return not batch.check or usable_between(batch.rows, first * width, last * width)
    if not route_group(tree, root, batch, 0, last - first, batch.check, scratch):
        return False
    for _ in range(tree.level[root] - 1):
        group_by_node(tree, homes, first, last, scratch)
        start = 0
        for node in range(tree.counts[NODES]):
            stop = as_index(scratch.ends[node])
            if stop > start:
                route_group(tree, node, batch, start, stop, False, scratch)
            start = stop
    return True
