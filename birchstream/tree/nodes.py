"""Keeping nodes: their routing copies, new children, and splits.

Invariants: every leaf is at level 0 and every child is one level under its parent; a node has at most `branching`
children; only the root may be empty. A node's weight and centre are those of its children when it was last laid
out, which a split or a rebuild does; BIRCH updates them for every row.

Splits and new layouts are rare, so a kernel that needs one stops and names the node, and Python calls `mend`. That
keeps them out of the kernels that take rows, which compile in a third of the time.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, helper, inline, kernel
from birchstream._kernels.simd import LANES, WIDE_LANES
from birchstream.tree.arrays import FOLDED, LAID, NODES, ROOT, WEIGHT, Arrays, Scratch
from birchstream.tree.panels import REACH, SLOTS, fold, row_key, squared_distance, stage

SOUND = -1
"""In place of a node that needs mending: none does."""

_OUT_OF_REACH = REACH * 2.0**4
_BLUR = 2.0**-40
_BLURRED_KEY = int(np.float32(_BLUR * _OUT_OF_REACH**2).view(np.int32))
_SIGNS = np.random.RandomState(0).uniform(-0.1, 0.1, 1021)
_SIGNS += np.sign(_SIGNS) * 0.95
"""Factors for folded columns. Their sizes differ a little, so that no two indicator columns fold to the same point."""


@inline
def first_panel(tree: Arrays, node: int) -> int:
    return node * ((tree.child.shape[1] - 1 + LANES - 1) // LANES)


@inline
def _children(tree: Arrays, node: int) -> tuple[np.ndarray, np.ndarray]:
    """The tables that a node's children are rows of: their books and their centres."""
    if tree.level[node] == 0:
        return tree.book, tree.mean
    return tree.node_book, tree.center


@inline
def _folds(tree: Arrays) -> bool:
    return tree.panels.shape[1] + WIDE_LANES <= tree.mean.shape[1]


@inline
def stage_in(tree: Arrays, node: int, rows: np.ndarray, row: int, staged: np.ndarray, place: int) -> None:
    """Put a row in a place of the staging area, in the form of a node's routing copy."""
    if _folds(tree):
        fold(staged, place, rows, row, tree.origin, tree.factor, node, as_index(FOLDED))
    else:
        stage(staged, place, rows, row, tree.origin, tree.factor, node)


@helper
def _distance(points: np.ndarray, point: int, others: np.ndarray, other: int, scale: np.ndarray) -> float:
    return squared_distance(points, point, others, other, scale)


@helper
def _exact_slot(
    centers: np.ndarray, children: np.ndarray, scale: np.ndarray, rows: np.ndarray, row: int, slot: int, blur: float
) -> int:
    """The nearest child by float64, if the row's squared distance from the one in `slot` is under `blur`."""
    least = squared_distance(rows, row, centers, children[slot], scale)
    if least < blur:
        for other in range(len(children)):
            distance = squared_distance(rows, row, centers, children[other], scale)
            if distance < least:
                slot, least = other, distance
    return slot


@inline
def _much_is_null(staged: np.ndarray, place: int) -> bool:
    """Whether nulls have spoiled too many of a folded row's sums for the rest to stand for it."""
    counts = simd.splat(np.int32(0))
    for column in range(0, FOLDED, LANES):
        sums = simd.load(staged, place * staged.shape[1] + column)
        counts = simd.where(sums == sums, counts, counts + 1)
    return simd.total(counts) > FOLDED // 8


@inline
def slot_of(tree: Arrays, node: int, key: int, rows: np.ndarray, row: int, staged: np.ndarray, place: int) -> int:
    """The slot that a staged row's key names, or the nearest by float64 where the key cannot tell.

    Only high nodes hold tight groups that lie so far apart that float32 blurs them.
    """
    slot = key & (SLOTS - 1)
    if _folds(tree) and _much_is_null(staged, place):
        blur = np.inf
    elif key < _BLURRED_KEY and tree.level[node] > 0:
        blur = _BLUR * _distance(rows, row, tree.origin, node, tree.scale)
    else:
        return slot
    return _exact_slot(_children(tree, node)[1], tree.child[node, : tree.size[node]], tree.scale, rows, row, slot, blur)


@helper
def nearest_child(tree: Arrays, node: int, rows: np.ndarray, row: int, staged: np.ndarray) -> int:
    place = as_index(0)
    stage_in(tree, node, rows, row, staged, place)
    key = row_key(tree.panels, first_panel(tree, node), as_index(tree.size[node]), staged)
    return slot_of(tree, node, key, rows, row, staged, place)


@inline
def nearest_leaf(tree: Arrays, rows: np.ndarray, row: int, staged: np.ndarray) -> int:
    node = tree.counts[ROOT]
    while tree.level[node] > 0:
        node = as_index(tree.child[node, nearest_child(tree, node, rows, row, staged)])
    return node


@helper
def _stage_child(tree: Arrays, node: int, slot: int, staged: np.ndarray, place: int) -> None:
    book, points = _children(tree, node)
    child = tree.child[node, slot]
    stage_in(tree, node, points, as_index(child), staged, place)
    if tree.level[node] == 0:
        book[child, LAID] = book[child, WEIGHT]


@helper
def write_slot(tree: Arrays, node: int, slot: int, staged: np.ndarray) -> bool:
    """Write the routing copy of one child, and say whether the node's factors suit it."""
    _stage_child(tree, node, slot, staged, as_index(0))
    width, outside = tree.panels.shape[1], False
    at = (first_panel(tree, node) + slot // LANES) * width * LANES + slot % LANES
    for column in range(width):
        value = simd.get(staged, column)
        simd.put(tree.panels, at + column * LANES, value)
        outside |= abs(value) > _OUT_OF_REACH
    return not outside


@inline
def _write_panel(tree: Arrays, node: int, start: int, staged: np.ndarray) -> None:
    """Write the routing copies of the children from slot `start`, which begins a panel."""
    width, stride = tree.panels.shape[1], staged.shape[1]
    count, at = min(LANES, tree.size[node] - start), (first_panel(tree, node) + start // LANES) * width
    for place in range(count):
        _stage_child(tree, node, start + place, staged, place)
    used = simd.lane_numbers() < count
    for first in range(0, width, LANES):
        simd.transpose(staged, first, stride)
        for column in range(min(LANES, width - first)):
            values = simd.where(used, simd.load(staged, column * stride + first), np.inf)
            simd.store(tree.panels, (at + first + column) * LANES, values)


@inline
def _clear_last_panel(tree: Arrays, node: int) -> None:
    width = tree.panels.shape[1]
    last = (first_panel(tree, node) + (tree.size[node] - 1) // LANES) * width
    for column in range(width):
        simd.store(tree.panels, (last + column) * LANES, simd.splat(np.float32(np.inf)))


@helper
def _average(tree: Arrays, node: int, start: int, stop: int, into: np.ndarray) -> float:
    """Write the weighted mean of some of a node's children to the node's row of `into`, and return their weight."""
    book, points = _children(tree, node)
    stride, weight = points.shape[1], 0.0
    for slot in range(start, stop):
        child = tree.child[node, slot]
        weight += book[child, WEIGHT]
        share = book[child, WEIGHT] / weight if weight > 0 else 1.0
        for column in range(0, stride, WIDE_LANES):
            point = simd.load(points, child * stride + column)
            if slot > start:
                mean = simd.load(into, node * stride + column)
                point = simd.fma(point - mean, share, mean)
            simd.store(into, node * stride + column, point)
    return weight


@inline
def copy_row(into: np.ndarray, to: int, table: np.ndarray, row: int) -> None:
    stride = table.shape[1]
    for column in range(0, stride, WIDE_LANES):
        simd.store(into, to * stride + column, simd.load(table, row * stride + column))


@kernel
def lay_out(tree: Arrays, node: int, recentre: bool, staged: np.ndarray) -> None:
    """Recompute a node's routing copy from its children, and with `recentre` its weight and centre.

    The origin is the child nearest the centre: one wild child drags the centre away from all the others.
    """
    size = as_index(tree.size[node])
    points = _children(tree, node)[1]
    if recentre:
        tree.node_book[node, WEIGHT] = _average(tree, node, size - size, size, tree.center)
    middle, least, most = tree.child[node, 0], np.inf, 0.0
    for slot in range(size):
        distance = _distance(points, as_index(tree.child[node, slot]), tree.center, node, tree.scale)
        most = max(most, distance)
        if distance < least:
            middle, least = tree.child[node, slot], distance
    copy_row(tree.origin, node, points, middle)
    zoom = REACH / max(np.sqrt(most), 1e-170)
    for column in range(len(tree.scale)):
        sign = simd.get(_SIGNS, column % len(_SIGNS)) if _folds(tree) else 1.0
        tree.factor[node, column] = min(tree.scale[column] * zoom, 1e300) * sign
    for start in range(0, size, LANES):
        _write_panel(tree, node, start, staged)


@kernel
def _divide(tree: Arrays, node: int, leaning: np.ndarray) -> int:
    """Order a node's children so that those before the returned slot are one half of a 2-means.

    It starts from BIRCH's far pair of children. The node's centre and origin serve as the two means.
    """
    points, size = _children(tree, node)[1], as_index(tree.size[node])
    copy_row(tree.origin, node, tree.center, node)
    for into, away_from in ((tree.center, tree.origin), (tree.origin, tree.center)):
        farthest, most = tree.child[node, 0], -1.0
        for slot in range(size):
            distance = _distance(points, as_index(tree.child[node, slot]), away_from, node, tree.scale)
            if distance > most:
                farthest, most = tree.child[node, slot], distance
        copy_row(into, node, points, farthest)
    fewest, cut = max(2, size // 8), 0
    for step in range(2):
        if step:
            _average(tree, node, size - size, cut, tree.center)
            _average(tree, node, cut, size, tree.origin)
        cut = 0
        for slot in range(size):
            child = as_index(tree.child[node, slot])
            lean = _distance(points, child, tree.center, node, tree.scale)
            lean -= _distance(points, child, tree.origin, node, tree.scale)
            cut += lean < 0
            while slot > 0 and leaning[slot - 1] > lean:
                leaning[slot], tree.child[node, slot] = leaning[slot - 1], tree.child[node, slot - 1]
                slot -= 1
            leaning[slot], tree.child[node, slot] = lean, child
        cut = min(max(cut, fewest), size - fewest)
    return cut


@helper
def attach(tree: Arrays, leaf: int, entry: int, staged: np.ndarray) -> bool:
    """Give a leaf an entry. Returns False if the leaf needs mending."""
    slot = as_index(tree.size[leaf])
    tree.child[leaf, slot] = entry
    tree.size[leaf] += 1
    if slot == 0 or slot + 1 == tree.child.shape[1]:
        return False
    if slot % LANES == 0:
        _clear_last_panel(tree, leaf)
    return write_slot(tree, leaf, slot, staged)


def mend(tree: Arrays, node: int, scratch: Scratch) -> None:
    """Lay a node out anew, splitting it and its ancestors as they overflow. Needs a spare node for each level."""
    recentre = True
    while tree.size[node] == tree.child.shape[1]:
        recentre = bool(tree.parent[node] < 0)
        for half in _split(tree, node, _divide(tree, node, scratch.numbers)), node:
            lay_out(tree, half, True, scratch.staged)
        node = int(tree.parent[node])
    lay_out(tree, node, recentre, scratch.staged)


def _split(tree: Arrays, node: int, cut: int) -> int:
    """Move the children from slot `cut` on to a new sibling, and return it."""
    level = int(tree.level[node])
    if tree.parent[node] < 0:
        tree.counts[ROOT] = _new_node(tree, level + 1, np.array([node]))
    sibling, parent = _new_node(tree, level, tree.child[node, cut:]), tree.parent[node]
    tree.size[node], tree.parent[sibling], tree.child[parent, tree.size[parent]] = cut, parent, sibling
    tree.size[parent] += 1
    return sibling


def _new_node(tree: Arrays, level: int, children: np.ndarray) -> int:
    node = int(tree.counts[NODES])
    tree.counts[NODES] += 1
    tree.level[node], tree.parent[node], tree.size[node] = level, -1, len(children)
    tree.child[node, : len(children)] = children
    if level:
        tree.parent[children] = node
    return node
