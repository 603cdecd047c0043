"""The steps of a rebuild: merge the closest entries, close the gaps, and move each entry to the leaf it routes to.

BIRCH raises the threshold and inserts every entry again. Merging the cheapest pairs instead frees a known number of
entries in one pass, and loses the least.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import as_index, inline, kernel
from birchstream._kernels.simd import LANES
from birchstream.tree.absorb import Rule
from birchstream.tree.arrays import DEAD, DEBT, ERROR, NODES, ROOT, WEIGHT, Arrays, Scratch
from birchstream.tree.features import add_feature
from birchstream.tree.nodes import SOUND, attach, first_panel, lay_out, nearest_leaf, stage_in
from birchstream.tree.panels import NO_KEY, SLOTS, TILE, closer, squared_distance, tile_distances

SPOILING = 64
"""A merge that adds so many times an entry's error drags it away from its rows."""


@inline
def _rise(tree: Arrays, one: int, other: int) -> float:
    """The squared error that merging two entries adds: Ward's cost."""
    weight, other_weight = tree.book[one, WEIGHT], tree.book[other, WEIGHT]
    return (
        squared_distance(tree.mean, one, tree.mean, other, tree.scale)
        * weight
        * (other_weight / (weight + other_weight))
    )


@inline
def _cost(tree: Arrays, one: int, other: int, rule: Rule) -> float:
    """Ward's cost, or under a fixed threshold the `error_per_weight` that the merged entry would need."""
    rise = _rise(tree, one, other)
    if not rule.fixed:
        return rise
    error = tree.book[one, ERROR] + tree.book[other, ERROR] + rise
    return error / max(tree.book[one, WEIGHT] + tree.book[other, WEIGHT] - rule.unpaired, 1e-9)


@kernel
def find_partners(tree: Arrays, rule: Rule, scratch: Scratch, partners: np.ndarray, costs: np.ndarray) -> None:
    """For each entry, the one in its leaf that is cheapest to merge with. The only entry of a leaf costs infinity."""
    lanes, stride = scratch.lanes, scratch.lanes.shape[1]
    for node in range(tree.counts[NODES]):
        size = as_index(tree.size[node]) if tree.level[node] == 0 else 0
        heaviest = 0.0
        for slot in range(size):
            heaviest = max(heaviest, tree.book[tree.child[node, slot], WEIGHT])
        for slot in range(size + LANES):
            lanes[TILE, slot] = max(tree.book[tree.child[node, slot], WEIGHT] / heaviest, 1e-20) if slot < size else 1.0
        for start in range(0, size, TILE):
            for slot in range(start, min(start + TILE, size)):
                stage_in(tree, node, tree.mean, as_index(tree.child[node, slot]), scratch.staged, slot - start)
            for at in range(0, size, LANES):
                panel = (first_panel(tree, node) * LANES + at) * tree.panels.shape[1]
                distances = tile_distances(tree.panels, (panel,), scratch.staged, False, None)
                for place in range(TILE):
                    simd.store(lanes, place * stride + at, distances[place])
            for slot in range(start, min(start + TILE, size)):
                keys = simd.splat(np.int32(NO_KEY))
                for at in range(0, size, LANES):
                    slots, weights = simd.lane_numbers() + at, simd.load(lanes, TILE * stride + at)
                    ward = simd.load(lanes, (slot - start) * stride + at) * (weights / (weights + lanes[TILE, slot]))
                    keys = simd.where(slots == slot, keys, closer(keys, ward, slots))
                entry, best = tree.child[node, slot], simd.least(keys) & (SLOTS - 1)
                partners[entry] = tree.child[node, best] if best < size else entry
                costs[entry] = _cost(tree, entry, partners[entry], rule) if best < size else np.inf


@inline
def _merge(tree: Arrays, into: int, entry: int, nulls: bool) -> None:
    book = tree.book
    book[into, ERROR] += book[entry, ERROR] + _rise(tree, into, entry)
    book[into, DEBT] = max(book[into, DEBT], book[entry, DEBT])
    features = (book[:, WEIGHT], tree.mean, tree.ssd, tree.present)
    add_feature(features, into, features, entry, nulls)


@inline
def _survivor(fates: np.ndarray, entry: int) -> int:
    while fates[entry] != entry:
        entry = fates[entry]
    return entry


@kernel
def merge_partners(
    tree: Arrays,
    order: np.ndarray,
    partners: np.ndarray,
    rule: Rule,
    nulls: bool,
    dearest: float,
    most: int,
    heavy: float,
    fates: np.ndarray,
) -> int:
    """Merge the entries in `order` with their partners, `most` times or fewer, where it still costs at most `dearest`.

    `fates` starts as the identity and ends as the entry that each is now part of. Returns the number of merges.
    A partner may have become part of an entry that weighs more than `heavy`, and such a one is not spoiled.
    """
    merges = 0
    for entry in order:
        one, other = _survivor(fates, as_index(entry)), _survivor(fates, as_index(partners[entry]))
        if merges == most or one == other:
            continue
        if tree.book[one, WEIGHT] < tree.book[other, WEIGHT]:
            one, other = other, one
        cost = _cost(tree, one, other, rule)
        if cost <= dearest and not (
            merges and tree.book[one, WEIGHT] > heavy and cost > SPOILING * tree.book[one, ERROR]
        ):
            _merge(tree, one, other, nulls)
            fates[other] = one
            merges += 1
    for entry in range(len(fates)):
        fates[entry] = _survivor(fates, entry)
    return merges


def move_entries(tree: Arrays, sources: np.ndarray, targets: np.ndarray, nulls: bool) -> None:
    for table in (tree.book, tree.mean, tree.ssd, tree.present)[: 3 + nulls]:
        table[targets] = table[sources]


def regroup(tree: Arrays, homes: np.ndarray, scratch: Scratch) -> np.ndarray:
    """Fill the leaves anew from each entry's home, drop empty nodes, and lay out the rest from the bottom up.

    Returns the entries whose leaf is full.
    """
    count, room = int(tree.counts[NODES]), tree.child.shape[1] - 1
    levels, order = tree.level[:count], np.argsort(homes.astype(np.min_scalar_type(count)), kind="stable")
    sizes = np.bincount(homes, minlength=count)
    slots = np.arange(len(homes)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    fits = slots < room
    tree.child[homes[order[fits]], slots[fits]] = order[fits]
    tree.size[:count][levels == 0] = np.minimum(sizes, room)[levels == 0]
    for level in range(tree.level[tree.counts[ROOT]] + 1):
        for node in np.flatnonzero(levels == level).tolist():
            if tree.size[node]:
                lay_out(tree, node, True, scratch.staged)
            else:
                _drop(tree, node)
    root = tree.counts[ROOT]
    while tree.level[root] > 0 and tree.size[root] == 1:
        tree.level[root] = DEAD
        tree.counts[ROOT] = root = tree.child[root, 0]
        tree.parent[root] = -1
    return np.sort(order[~fits]).astype(np.int32)


def _drop(tree: Arrays, node: int) -> None:
    parent = tree.parent[node]
    tree.size[parent] -= 1
    siblings = tree.child[parent]
    siblings[np.argmax(siblings == node)], tree.level[node] = siblings[tree.size[parent]], DEAD


@kernel
def attach_entries(tree: Arrays, entries: np.ndarray, means: np.ndarray, staged: np.ndarray) -> tuple[int, int]:
    """Put entries that are in no leaf into their nearest, until a node needs mending. Returns as `insert` does."""
    for done in range(len(entries)):
        entry = as_index(entries[done])
        leaf = nearest_leaf(tree, means, entry, staged)
        if not attach(tree, leaf, entry, staged):
            return done + 1, leaf
    return len(entries), SOUND
