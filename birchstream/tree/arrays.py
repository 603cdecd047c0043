"""The tree's memory: flat arrays that kernels change in place.

Entries and nodes are rows of tables. Rows of coordinates are padded with zeros to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.simd import LANES
from birchstream.tree.panels import TILE, aligned, padded, staging_area

# Columns of `book` and `node_book`. An entry's numbers fill one cache line, so threads never share one.
WEIGHT = 0
ERROR = 1
"""The squared error in scaled units."""
DEBT = 2
"""How near the entry is to opening a neighbour, from 0 to 1."""
LAID = 3
"""The weight at which the routing copy was last written."""
GAP = 4
"""The squared distance from the nearest entry when this one was opened."""

# Items of `counts`.
ENTRIES, NODES, ROOT = 0, 1, 2

DEAD = -1
"""The level of a node that has left the tree. Leaves are at level 0."""

FOLDED = 512


class Arrays(NamedTuple):
    counts: np.ndarray
    scale: np.ndarray
    # A row for each entry.
    book: np.ndarray
    mean: np.ndarray
    ssd: np.ndarray
    present: np.ndarray
    """Empty until a null has been seen."""
    # A row for each node.
    level: np.ndarray
    parent: np.ndarray
    size: np.ndarray
    child: np.ndarray
    """Entries in a leaf, nodes elsewhere, with room for the one too many that causes a split."""
    node_book: np.ndarray
    center: np.ndarray
    origin: np.ndarray
    factor: np.ndarray
    panels: np.ndarray
    """The routing copy of each node's children, in consecutive panels."""


ENTRY_TABLES = ("book", "mean", "ssd", "present")
NODE_TABLES = ("level", "parent", "size", "child", "node_book", "center", "origin", "factor", "panels")


class Scratch(NamedTuple):
    """Working memory for one thread."""

    staged: np.ndarray
    order: np.ndarray
    ends: np.ndarray
    numbers: np.ndarray
    lanes: np.ndarray


def routed_width(width: int) -> int:
    """The columns of the routing copy. Rows of twice `FOLDED` or more are folded into so many: a count sketch."""
    return FOLDED if width >= 2 * FOLDED else width


def panels_in_node(branching: int) -> int:
    return -(-branching // LANES)


def allocate(width: int, branching: int, entries: int, nodes: int, nulls: bool) -> Arrays:
    """An empty tree with room for so many entries and nodes."""
    stride = padded(width)
    arrays = Arrays(
        counts=np.array([0, 1, 0]),
        scale=aligned((stride,), np.float64),
        book=aligned((entries, 8), np.float64),
        mean=aligned((entries, stride), np.float64),
        ssd=aligned((entries, stride), np.float64),
        present=aligned((entries * nulls, stride), np.float64),
        level=np.zeros(nodes, np.int32),
        parent=np.full(nodes, -1, np.int32),
        size=np.zeros(nodes, np.int32),
        child=np.zeros((nodes, branching + 1), np.int32),
        node_book=np.zeros((nodes, 1)),
        center=aligned((nodes, stride), np.float64),
        origin=aligned((nodes, stride), np.float64),
        factor=aligned((nodes, stride), np.float64),
        panels=aligned((nodes * panels_in_node(branching), routed_width(width), LANES), np.float32),
    )
    arrays.scale[:width] = 1
    return arrays


def in_use(arrays: Arrays, nulls: bool) -> dict[str, np.ndarray]:
    """Views of the rows that hold something."""
    entries, nodes, _ = arrays.counts
    used = {"counts": arrays.counts, "scale": arrays.scale}
    used |= {name: getattr(arrays, name)[:entries] for name in ENTRY_TABLES if nulls or name != "present"}
    used |= {name: getattr(arrays, name)[:nodes] for name in NODE_TABLES}
    used["panels"] = arrays.panels[: nodes * panels_in_node(arrays.child.shape[1] - 1)]
    return used


def refill(used: dict[str, np.ndarray], width: int, entries: int, nodes: int) -> Arrays:
    """The tree that `in_use` described, with room for so many entries and nodes."""
    arrays = allocate(width, used["child"].shape[1] - 1, entries, nodes, "present" in used)
    for name, rows in used.items():
        getattr(arrays, name)[: len(rows)] = rows
    return arrays


def scratch(arrays: Arrays, rows: int) -> Scratch:
    """Enough working memory to route so many rows at once."""
    slots = arrays.child.shape[1] + LANES
    return Scratch(
        staged=staging_area(arrays.panels.shape[1]),
        order=np.zeros(max(rows, TILE), np.int32),
        ends=np.empty(len(arrays.level), np.int32),
        numbers=np.empty(slots),
        lanes=np.zeros((9, slots), np.float32),
    )
