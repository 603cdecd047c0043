"""The top of the hierarchy over an answer's leaf entries."""

from typing import Any

import numpy as np

from birchstream import macro
from birchstream.history.answer import Answer
from birchstream.history.summary import NOISE
from birchstream.views import legend

MOST_LEAVES = 1000

_MOST_ENTRIES = 5000
"""More are condensed first, since a hierarchy takes quadratic time."""


def dendrogram(clusters: Answer, leaves: int | None = None) -> dict[str, Any]:
    """The last merges, as `linkage` in SciPy's format, over `leaves` that are numbered from left to right.

    A leaf has its `count` and the cluster that holds most of it. Undoing the last k - 1 merges leaves k clusters.
    """
    summary = clusters.summary
    method = summary.method if macro.METHODS[summary.method].has_heights else "ward"
    answer = {"method": method, "n_clusters": len(clusters)}
    if not len(clusters):
        return answer | {"leaves": [], "linkage": []}
    dense = summary.labels != NOISE
    entries = summary.features[dense].scaled(summary.scale)
    cells = macro.condense(entries, _MOST_ENTRIES) if len(entries) > _MOST_ENTRIES else np.arange(len(entries))
    linkage = macro.dendrogram(entries.pooled(cells), method, summary.metric)
    size = len(linkage) + 1
    count = min(leaves or max(32, len(clusters) * 3 // 2), MOST_LEAVES, size)
    hidden, top = linkage[: size - count], linkage[size - count :]

    first = 2 * size - count
    order = _left_to_right(top, first, 2 * size - 2)
    numbers = np.zeros(2 * size - 1, np.int64)
    numbers[order + list(range(first, 2 * size - 1))] = np.arange(2 * count - 1)
    mass = np.zeros((count, len(clusters)))
    np.add.at(mass, (numbers[_roots(hidden, size)[cells]], summary.labels[dense]), entries.weight)
    merges, under = [], [1] * count
    for (left, right), height in zip(numbers[top[:, :2].astype(np.int64)].tolist(), top[:, 2].tolist(), strict=True):
        under.append(under[left] + under[right])
        merges.append([left, right, height, under[-1]])
    shown = [legend.key(int(summary.ids[row.argmax()])) | {"count": float(row.sum())} for row in mass]
    return answer | {"leaves": shown, "linkage": merges}


def _roots(merges: np.ndarray, size: int) -> np.ndarray:
    """The node that each entry lies under after these merges."""
    parent = np.arange(size + len(merges))
    parent[merges[:, :2].astype(np.int64)] = size + np.arange(len(merges))[:, None]
    while (parent[parent] != parent).any():
        parent = parent[parent]
    return parent[:size]


def _left_to_right(top: np.ndarray, first: int, root: int) -> list[int]:
    """The nodes that hang from the merges `top`, which make the nodes from `first` on."""
    order, pending = [], [root]
    while pending:
        node = pending.pop()
        if node < first:
            order.append(node)
        else:
            pending += [int(top[node - first, 1]), int(top[node - first, 0])]
    return order
