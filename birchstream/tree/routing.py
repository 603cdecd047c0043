"""Sending many rows down the tree at once, grouped by node. Routing only reads the tree."""

import numpy as np

from birchstream import simd
from birchstream.jit import helper, kernel
from birchstream.tree.arrays import NODES, ROOT, Arrays, Scratch
from birchstream.tree.nodes import first_panel, nearest_child, slot_of
from birchstream.tree.panels import TILE, stage, tile_keys


@helper
def group_by_node(tree: Arrays, homes: np.ndarray, scratch: Scratch) -> None:
    """Sort the rows by their node, keeping their order: node n has `order[ends[n - 1]:ends[n]]`."""
    order, ends = scratch.order, scratch.ends
    for node in range(tree.counts[NODES]):
        simd.put(ends, node, 0)
    for row in range(len(homes)):
        node = simd.get(homes, row)
        simd.put(ends, node, simd.get(ends, node) + 1)
    start = 0
    for node in range(tree.counts[NODES]):
        count = simd.get(ends, node)
        simd.put(ends, node, start)
        start += count
    for row in range(len(homes)):
        node = simd.get(homes, row)
        at = simd.get(ends, node)
        simd.put(order, at, row)
        simd.put(ends, node, at + 1)


@helper
def route_group(
    tree: Arrays, node: int, rows: np.ndarray, start: int, stop: int, nulls: bool, scratch: Scratch, found: np.ndarray
) -> None:
    """Write to `found` the nearest child of `node` for the rows `order[start:stop]`."""
    order, staged, panels, origin, factor = scratch.order, scratch.staged, tree.panels, tree.origin, tree.factor
    first, count, children = first_panel(tree, node), np.int64(tree.size[node]), node * tree.child.shape[1]
    for at in range(start, stop, TILE):
        size = min(TILE, stop - at)
        if size <= 2:
            for place in range(size):
                row = simd.get(order, at + place)
                simd.put(found, row, simd.get(tree.child, children + nearest_child(tree, node, rows, row, staged)))
            break
        for place in range(size):
            stage(staged, place, rows, simd.get(order, at + place), origin, factor, node)
        # Two calls, so that each is compiled for its own constant.
        upcoming = rows, order, at + size if at + size + TILE <= len(rows) and rows.shape[1] >= 8 else -1
        keys = (
            tile_keys(panels, first, count, staged, True, upcoming)
            if nulls
            else tile_keys(panels, first, count, staged, False, upcoming)
        )
        for place in range(size):
            row = simd.get(order, at + place)
            slot = slot_of(tree, node, simd.lane(keys, place), rows, row)
            simd.put(found, row, simd.get(tree.child, children + slot))


@kernel
def descend(tree: Arrays, rows: np.ndarray, nulls: bool, scratch: Scratch, homes: np.ndarray) -> None:
    """Write each row's leaf to `homes`."""
    root = tree.counts[ROOT]
    for row in range(len(rows)):
        simd.put(homes, row, root)
        simd.put(scratch.order, row, row)
    for level in range(tree.level[root], 0, -1):
        at_root = level == tree.level[root]
        if not at_root:
            group_by_node(tree, homes, scratch)
        start = 0
        for node in range(root if at_root else 0, root + 1 if at_root else tree.counts[NODES]):
            stop = len(rows) if at_root else np.int64(scratch.ends[node])
            if stop > start:
                route_group(tree, node, rows, start, stop, nulls, scratch, homes)
            start = stop
