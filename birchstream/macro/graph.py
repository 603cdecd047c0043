"""Communities of the entries' nearest-neighbour graph, and a hierarchy around them.

1. `louvain.py` cuts the graph into pieces that few edges join.
2. In few dimensions even a smooth group is cheap to cut, so pieces with no valley between them are joined again.
   What is left are the communities.

The hierarchy has three tiers, whose heights lie between 0, 1, 2 and 3: Ward's merges inside each piece, the joining of
pieces, and the merges of communities, which are cheap where they are light, near and joined by edges.
"""

import functools

import numpy as np

from birchstream.macro.centers import agglomerate
from birchstream.macro.distances import squared_distances, squared_norms
from birchstream.macro.louvain import Graph, communities, settled
from birchstream.macro.merges import Merges, components
from birchstream.macro.neighbours import neighbours
from birchstream.macro.request import Answer, Request
from birchstream.macro.separation import row_weight
from birchstream.macro.sketch import pool_points
from birchstream.macro.space import Space
from birchstream.macro.strays import adopted
from birchstream.tree.features import Features

_NEIGHBOURS = 12
_MUTUAL = 4.0
"""An edge is this much stronger if each end is among the other's neighbours. That tames the hubs which many
columns bring, so with fewer columns than this the factor is their number."""
_NEAR_ROWS = 12.0
"""An edge's strength falls with the number of rows that are nearer, from about this many on."""
_PRICE = 0.05
"""The share of its edges that a group gives up to be halved."""
_SMOOTH = 0.065
"""Two pieces have no valley between them if their `_contact` is above this."""
_TOUCHING = 2.0
"""The centres of two pieces that overlap are about this many edges apart."""
_LINKED = 100.0
"""The cost of merging two communities is divided by 1 + this * sqrt(the share of their edges that join them)."""
_LEEWAY, _BROAD_LEEWAY = 0.002, 0.01
"""The previous clusters stay until new ones are worth this much more. Broader groups vary more by chance."""


def graph(request: Request) -> Answer:
    return Communities(request, Space.of(request.features, request.sketch)).answer(request.count)


class Communities:
    def __init__(self, request: Request, space: Space) -> None:
        self._request, self._points, self._weight = request, space.placed, request.features.weight
        nearest, distance = neighbours(self._points, min(_NEIGHBOURS, len(self._weight) - 1))
        mutual = distance <= distance[:, -1][nearest]
        bonus = np.where(mutual, min(_MUTUAL, self._points.shape[1]), 1.0)
        self._graph = _neighbour_graph(nearest, bonus, self._weight, row_weight(request.features))
        self._pieces = communities(self._graph, _PRICE)
        self._joins = _joins(self._graph, self._pieces, self._points, distance.mean(axis=1))
        self.labels = components(self._joins.pairs, int(self._pieces.max()) + 1)[self._pieces]
        self.count = int(self.labels.max()) + 1
        self.cut = float(self._graph.pooled(self.labels).strength.sum())
        """The share of the edges' strength that runs between communities."""

    def answer(self, count: int | None) -> Answer:
        request = self._request
        if count is not None:
            labels = self._merges.cut(count)
            kept = self._previous_if_as_good(labels)
            return Answer(kept if kept is not None and kept.max() + 1 == count else labels, self._merges)
        if request.threshold is not None:
            return request.cut(self._merges)
        reason, labels, limit = f"the neighbour graph has {self.count} communities", self.labels, {}
        if request.most is not None and self.count > request.most:
            reason += f", which are given in {request.most} broader groups"
            labels, limit = self._above.cut(request.most)[labels], {"limit": request.most}
        if (kept := self._previous_if_as_good(labels)) is not None:
            reason, labels = reason + "; the previous clusters are nearly as good, and are kept", kept
        evidence = {"method": "graph", "communities": self.count, "cut": self.cut, "reason": reason} | limit
        return Answer(labels, None if request.quick else self._merges, evidence)

    def _previous_if_as_good(self, labels: np.ndarray) -> np.ndarray | None:
        """They must cut the graph about as well, and leave about as little error, which a new far group would raise."""
        previous, most = self._request.previous, self._request.most
        if previous is None or self._weight[previous < 0].sum() > 0.01 * self._weight.sum():
            return None
        start = np.unique(adopted(previous, self._points), return_inverse=True)[1]
        kept = settled(self._graph, start, _PRICE)
        if most is not None and kept.max() >= most:
            return None
        error, fresh = (pool_points(self._points, self._weight, each).error.sum() for each in (kept, labels))
        leeway = _LEEWAY if labels.max() + 1 >= self.count else _BROAD_LEEWAY
        as_good = self._graph.worth(kept, _PRICE) >= self._graph.worth(labels, _PRICE) - leeway
        return kept if as_good and error <= 1.15 * fresh and 2 * kept.max() <= 3 * labels.max() else None

    @functools.cached_property
    def _above(self) -> Merges:
        """The merges of the communities."""
        pools, small = pool_points(self._points, self._weight, self.labels), self._graph.pooled(self.labels)
        links = np.zeros((self.count, self.count))
        links[small.origins, small.ends] = small.strength
        return _merge_linked(pools, small.mass, links)

    @functools.cached_property
    def _merges(self) -> Merges:
        order, sizes = np.argsort(self._pieces, kind="stable"), np.bincount(self._pieces)
        edges = np.append(0, np.cumsum(sizes))
        inside = agglomerate(self._points[order], self._weight[order], ward=True, blocks=edges).ascending()
        made = len(order) - len(sizes)
        tiers = [
            Merges(order[inside.pairs[:made]], np.sqrt(inside.heights[:made])),
            Merges(order[edges[self._joins.pairs]], self._joins.heights),
            Merges(np.unique(self.labels, return_index=True)[1][self._above.pairs], np.sqrt(self._above.heights)),
        ]
        heights = [np.maximum.accumulate(tier.heights) / (tier.heights.max(initial=0) or 1.0) for tier in tiers]
        heights = [number + 0.05 + 0.9 * each for number, each in enumerate(heights)]
        return Merges(np.concatenate([tier.pairs for tier in tiers]), np.concatenate(heights))


def _neighbour_graph(nearest: np.ndarray, bonus: np.ndarray, weight: np.ndarray, unit: float) -> Graph:
    """Heavy entries have somewhat stronger edges, and a very heavy one has the mass to be a community by itself."""
    share, rows = weight / weight.sum(), max(weight.mean() / unit, 1.0)
    root = np.sqrt(np.sqrt(np.maximum(share, 1e-12)))
    falling = 1 / (max(1.0, _NEAR_ROWS / rows) + np.arange(nearest.shape[1]))
    graph = Graph.of(nearest, root[:, None] * root[nearest] * falling * bonus)
    mass = np.maximum(graph.mass, share / 4)
    return graph._replace(mass=mass / mass.sum())


def _joins(graph: Graph, pieces: np.ndarray, points: np.ndarray, lengths: np.ndarray) -> Merges:
    """The merges of pieces that have no valley between them, smoothest first."""
    small = graph.pooled(pieces)
    pairs = np.column_stack([small.origins, small.ends])
    contact = _contact(small, pool_points(np.column_stack([points, lengths]), graph.mass, pieces).mean)
    order = np.argsort(-contact, kind="stable")[: np.count_nonzero(contact > _SMOOTH)]
    group, needed = np.arange(len(small.mass)), []
    for edge in order:
        left, right = group[pairs[edge]]
        if left != right:
            group[group == right] = left
            needed.append(edge)
    return Merges(pairs[needed], 1 / contact[needed])


def _contact(pieces: Graph, means: np.ndarray) -> np.ndarray:
    """For each edge, the share of the lighter piece's edges that cross, times the gap between the centres in edges.

    Of a smooth group that is n edges long, about one edge in n crosses a cut. So there the product is about the same
    whatever n is, and a valley lowers it. The last column of `means` is the length of an edge.
    """
    origins, ends = pieces.origins, pieces.ends
    lighter = np.where(pieces.mass[origins] < pieces.mass[ends], origins, ends)
    gap = np.sqrt(squared_norms(means[origins, :-1] - means[ends, :-1])) / np.maximum(means[lighter, -1], 1e-300)
    contact: np.ndarray = pieces.strength / pieces.mass[lighter] * (np.minimum(gap, 1e6) - _TOUCHING)
    return contact


def _merge_linked(pools: Features, mass: np.ndarray, links: np.ndarray) -> Merges:
    """Merges by Ward's cost, with the mean squared distance in place of that of the centres, and less for links.

    The centres of a ring and of the disc inside it coincide, but their rows do not.
    """
    merges, mass, spread = Merges.empty(len(mass)), mass.copy(), pools.error / pools.weight
    squared = squared_distances(pools.mean, pools.mean) + spread[:, None] + spread
    np.fill_diagonal(squared, np.inf)

    def costs_of(rows: int | slice) -> np.ndarray:
        own = mass[rows, None]
        discount = 1 + _LINKED * np.sqrt(links[rows] / np.minimum(own, mass))
        costs: np.ndarray = squared[rows] / ((1 / own + 1 / mass) * discount)
        return costs

    costs = costs_of(slice(None))
    for step in range(len(mass) - 1):
        left, right = divmod(int(costs.argmin()), len(mass))
        merges.pairs[step], merges.heights[step] = (left, right), costs[left, right]
        joint = mass[left] + mass[right]
        squared[left] = squared[:, left] = (mass[left] * squared[left] + mass[right] * squared[right]) / joint
        links[left] = links[:, left] = links[left] + links[right]
        mass[left] = joint
        costs[left] = costs[:, left] = costs_of(left)
        squared[right] = squared[:, right] = costs[right] = costs[:, right] = np.inf
    return merges
