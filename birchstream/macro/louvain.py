"""Communities of a weighted graph: few edges between them, for what they tell about a node.

The aim is the largest `price * entropy - cut`, where the entropy is that of the communities' masses in bits, and the
cut is the share of the edges' strength that runs between communities. So a group is halved if less than `price` of
its edges cross. Unlike modularity, this asks the same of a small group as of a large one, and it leaves a graph
without communities whole.

The search is Louvain's (Blondel, Guillaume, Lambiotte and Lefebvre, 2008): nodes move to the neighbouring community
that gains most, and the communities become the nodes of a smaller graph. As in Leiden (Traag, Waltman and van Eck,
2019), only the neighbours of a node that moved are visited again.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, kernel

_OPENING_PRICES = (0.3, 0.15, 0.08)
"""The first levels split more readily, so that no community floods its neighbours before they have formed."""


class Graph(NamedTuple):
    """An undirected graph. Node i has the edges `starts[i]:starts[i + 1]`; each is listed from both of its ends."""

    starts: np.ndarray
    ends: np.ndarray
    strength: np.ndarray
    """As shares of the whole graph's."""
    mass: np.ndarray
    """Each node's share of the whole."""

    @classmethod
    def of(cls, nearest: np.ndarray, strength: np.ndarray) -> "Graph":
        """The graph that joins each node to its `nearest`. A node's mass is the strength of its edges."""
        count, few = nearest.shape
        ends, shares = nearest.ravel(), strength / (2 * strength.sum())
        mass = np.bincount(ends, shares.ravel(), count) + shares.sum(axis=1)
        starts = np.append(0, np.cumsum(np.bincount(ends, minlength=count) + few))
        graph = cls(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]), mass)
        _mirror(nearest, shares, graph, starts[:-1].copy())
        return graph

    @property
    def origins(self) -> np.ndarray:
        """The node that each edge starts from."""
        return np.repeat(np.arange(len(self.mass)), np.diff(self.starts))

    def pooled(self, labels: np.ndarray) -> "Graph":
        """The graph with a node for each label, and only the edges between different ones."""
        mass = np.bincount(labels, self.mass)
        small = Graph(np.zeros(len(mass) + 1, np.int64), np.empty_like(self.ends), np.empty_like(self.strength), mass)
        order = np.argsort(labels.astype(np.min_scalar_type(len(mass))), kind="stable")
        _pool(self, labels, order, small, np.full(len(mass), -1))
        return small._replace(ends=small.ends[: small.starts[-1]], strength=small.strength[: small.starts[-1]])

    def worth(self, labels: np.ndarray, price: float) -> float:
        """What `communities` makes as large as it can."""
        small = self.pooled(labels)
        return price * entropy(small.mass) - float(small.strength.sum())


def entropy(weights: np.ndarray) -> float:
    """In bits."""
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log2(shares)).sum())


def modularity(graph: Graph) -> float:
    """The highest modularity that Louvain's search finds (Newman and Girvan, 2004), on a graph made by `Graph.of`."""
    while (labels := settled(graph, np.arange(len(graph.mass)), None)).max() + 1 < len(labels):
        graph = graph.pooled(labels)
    return float(1 - graph.strength.sum() - graph.mass @ graph.mass)


def communities(graph: Graph, price: float, level: int = 0) -> np.ndarray:
    """Each node's community. A higher price gives more and smaller ones."""
    opening = level < len(_OPENING_PRICES)
    labels = settled(graph, np.arange(len(graph.mass)), max(price, _OPENING_PRICES[level]) if opening else price)
    if labels.max() + 1 == len(labels) and not opening:
        return labels
    return settled(graph, communities(graph.pooled(labels), price, level + 1)[labels], price)


def settled(graph: Graph, labels: np.ndarray, price: float | None) -> np.ndarray:
    """The labels, numbered without gaps, once no node gains by a move. Without a price, the gain is in modularity."""
    count, labels = len(labels), labels.copy()
    totals = np.bincount(labels, graph.mass, count)
    scratch = np.arange(count), np.ones(count, np.bool_), np.zeros(count)
    _move(graph, (price or 0.0) / math.log(4), labels, totals, *scratch)
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


@kernel
def _mirror(nearest: np.ndarray, strength: np.ndarray, graph: Graph, free: np.ndarray) -> None:
    for node in range(len(nearest)):
        for rank in range(nearest.shape[1]):
            other = nearest[node, rank]
            graph.ends[free[node]], graph.ends[free[other]] = other, node
            graph.strength[free[node]] = graph.strength[free[other]] = strength[node, rank]
            free[node] += 1
            free[other] += 1


@kernel
def _pool(graph: Graph, labels: np.ndarray, order: np.ndarray, small: Graph, place: np.ndarray) -> None:
    """`order` sorts the nodes by label. `place` is where the last edge to each label was written."""
    used = 0
    for at in range(len(order)):
        node = order[at]
        label = labels[node]
        for edge in range(graph.starts[node], graph.starts[node + 1]):
            other = labels[graph.ends[edge]]
            if other != label:
                if place[other] < small.starts[label]:
                    place[other], small.ends[used], small.strength[used] = used, other, 0.0
                    used += 1
                small.strength[place[other]] += graph.strength[edge]
        small.starts[label + 1] = used


@helper
def _cost(total: float, mass: float, price: float) -> float:
    """Of adding `mass` to a community of `total`, less a term that is the same for every community."""
    if price == 0.0:
        return total * mass
    return price * ((total + mass) * math.log(total + mass) - (total * math.log(total) if total > 0.0 else 0.0))


@kernel
def _move(
    graph: Graph,
    price: float,
    labels: np.ndarray,
    totals: np.ndarray,
    queue: np.ndarray,
    queued: np.ndarray,
    pull: np.ndarray,
) -> None:
    """`totals` is each community's mass, and `pull` the strength of the current node's edges to it."""
    starts, ends, strength, masses = graph
    head, waiting, count = 0, len(queue), len(queue)
    while waiting:
        node = queue[head]
        head, waiting, queued[node] = (head + 1) % count, waiting - 1, False
        own, mass = labels[node], masses[node]
        for edge in range(starts[node], starts[node + 1]):
            pull[labels[ends[edge]]] += strength[edge]
        totals[own] = totals[own] - mass if totals[own] > mass else 0.0
        # The margin keeps rounding from moving a node back and forth for ever.
        best, most = own, pull[own] - _cost(totals[own], mass, price) + 1e-13
        pull[own] = 0.0
        for edge in range(starts[node], starts[node + 1]):
            label = labels[ends[edge]]
            if pull[label] > 0.0:
                gain, pull[label] = pull[label] - _cost(totals[label], mass, price), 0.0
                if gain > most:
                    best, most = label, gain
        labels[node] = best
        totals[best] += mass
        for edge in range(starts[node], starts[node + 1] if best != own else 0):
            other = ends[edge]
            if labels[other] != best and not queued[other]:
                queue[(head + waiting) % count], queued[other] = other, True
                waiting += 1
