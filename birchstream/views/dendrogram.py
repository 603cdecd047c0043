"""The top of the hierarchy over an answer's leaf entries."""

from typing import Any

import numpy as np

from birchstream import macro
from birchstream.history.answer import Answer
from birchstream.history.summary import NOISE
from birchstream.tree.features import Features
from birchstream.views import legend

MOST_LEAVES = 1000

_MOST_ENTRIES = 5000
"""More are condensed first, since a hierarchy takes quadratic time."""


def dendrogram(clusters: Answer, leaves: int | None = None) -> dict[str, Any]:
    """The last merges, as `linkage` in SciPy's format, over `leaves` that are numbered from left to right.

    A leaf has its `count` and the cluster that holds most of it. Undoing the last k - 1 merges leaves k clusters, which
    for the answer's own k are the answer's. `exact` says that for any other k they are those of `method`.
    """
    summary = clusters.summary
    method = summary.method if macro.METHODS[summary.method].has_heights else "ward"
    answer = {"method": method, "n_clusters": len(clusters), "exact": True}
    if not len(clusters):
        return answer | {"leaves": [], "linkage": []}
    dense = summary.labels != NOISE
    entries = summary.features[dense].scaled(summary.scale)
    cells = macro.condense(entries, _MOST_ENTRIES) if len(entries) > _MOST_ENTRIES else np.arange(len(entries))
    labels = summary.labels[dense]
    cells = np.unique(cells * len(clusters) + labels, return_inverse=True)[1]
    entries, owner = entries.pooled(cells), np.zeros(cells.max() + 1, np.int64)
    owner[cells] = labels
    linkage = macro.dendrogram(entries, method, summary.metric)
    if not _has_branches(linkage, owner):
        linkage, answer = _nested(entries, owner, summary.metric), answer | {"method": "ward", "exact": False}
    size = len(linkage) + 1
    count = min(leaves or max(32, len(clusters) * 3 // 2), MOST_LEAVES, size)
    hidden, top = linkage[: size - count], linkage[size - count :]

    first = 2 * size - count
    order = _left_to_right(top, first, 2 * size - 2)
    numbers = np.zeros(2 * size - 1, np.int64)
    numbers[order + list(range(first, 2 * size - 1))] = np.arange(2 * count - 1)
    mass = np.zeros((count, len(clusters)))
    np.add.at(mass, (numbers[_roots(hidden, size)], owner), entries.weight)
    merges, under = [], [1] * count
    for (left, right), height in zip(numbers[top[:, :2].astype(np.int64)].tolist(), top[:, 2].tolist(), strict=True):
        under.append(under[left] + under[right])
        merges.append([left, right, height, under[-1]])
    shown = [legend.key(int(summary.ids[row.argmax()])) | {"count": float(row.sum())} for row in mass]
    return answer | {"leaves": shown, "linkage": merges}


def _has_branches(linkage: np.ndarray, labels: np.ndarray) -> bool:
    """Whether a cut of the hierarchy gives these clusters."""
    count = labels.max() + 1
    branches = _roots(linkage[: len(labels) - count], len(labels))
    return len(np.unique(branches * count + labels)) == count


def _nested(entries: Features, labels: np.ndarray, metric: str) -> np.ndarray:
    """Ward's hierarchy within each cluster, and above those his hierarchy of the clusters. It has no sizes."""
    merges, tops, next_node = [np.empty((0, 4))], [], len(entries)
    for cluster in range(labels.max() + 1):
        members = np.flatnonzero(labels == cluster)
        inner = macro.dendrogram(entries[members], "ward", metric)
        nodes = np.append(members, next_node + np.arange(len(inner)))
        merges.append(np.column_stack([nodes[inner[:, :2].astype(np.int64)], inner[:, 2:]]))
        tops.append(nodes[-1])
        next_node += len(inner)
    within, between = np.concatenate(merges), macro.dendrogram(entries.pooled(labels), "ward", metric)
    nodes = np.append(tops, next_node + np.arange(len(between)))
    heights = between[:, 2] + max(0.0, 1.2 * within[:, 2].max(initial=0) - between[:, 2].min(initial=np.inf))
    linkage = np.concatenate(
        [within, np.column_stack([nodes[between[:, :2].astype(np.int64)], heights, between[:, 3]])]
    )
    order = np.argsort(linkage[:, 2], kind="stable")
    renumbered = np.append(np.arange(len(entries)), len(entries) + np.argsort(order))
    linkage[:, :2] = renumbered[linkage[:, :2].astype(np.int64)]
    return linkage[order]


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
