"""CHAMELEON (Karypis, Han and Kumar, 1999), with the merge score of Chameleon 2 (Barton, Bruna and Kordík, 2019).

The graph of mutual nearest neighbours is cut into small connected parts by METIS. Parts merge while the edges between
them are many and strong beside the edges within them. A merge's height is `1 / (1 + score)`, made never to fall.
Parts that no edge joins come last, the nearest first, at one plus their distance.
"""

from typing import TYPE_CHECKING

import numpy as np

from birchstream.errors import needs
from birchstream.macro.distances import from_squared, squared_distances
from birchstream.macro.merges import Merges, components
from birchstream.macro.request import Answer, Request
from birchstream.macro.single import spanning_tree
from birchstream.macro.sketch import Sketch
from birchstream.macro.strays import without_strays

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEIGHBOURS = 10
_PARTS = 120
_PARTS_A_CLUSTER = 3
_IMBALANCE = 200
"""METIS's `ufactor`: a side may be this many thousandths over a half."""


def chameleon(request: Request) -> Answer:
    sketch = request.sketch
    graph = _neighbour_graph(sketch)
    parts = _partition(graph, len(sketch.weight) / max(_PARTS, _PARTS_A_CLUSTER * (request.count or 0)), request.seed)
    merges = _join_islands(_merge_parts(graph, parts), parts, sketch.points, request.angular).above(parts)
    return request.cut(without_strays(merges, sketch.weight, sketch.points, request.count))


def _neighbour_graph(sketch: Sketch) -> "csr_array":
    from scipy.sparse import csr_array

    count, weight, spread = len(sketch.weight), sketch.weight / sketch.weight.mean(), sketch.error / sketch.weight
    few = min(_NEIGHBOURS, count - 1)
    nearest, squared = np.empty((count, few), np.int64), np.empty((count, few))
    for first in range(0, count, 256):
        table = squared_distances(sketch.points[first : first + 256], sketch.points)
        np.fill_diagonal(table[:, first:], np.inf)
        nearest[first : first + 256] = found = np.argpartition(table, few - 1, axis=1)[:, :few]
        squared[first : first + 256] = np.take_along_axis(table, found, axis=1)
    lengths = np.sqrt(squared + (spread[:, None] + spread[nearest]))
    lengths = np.maximum(lengths / (lengths.mean() or 1.0), 1e-3)
    strength = weight[:, None] * weight[nearest] / lengths
    graph = csr_array((strength.ravel(), nearest.ravel(), few * np.arange(count + 1)), (count, count))
    return graph.minimum(graph.T)


def _partition(graph: "csr_array", largest: float, seed: int | None) -> np.ndarray:
    """Halve the graph until its parts are small, taking connected components apart at each step."""
    with needs("chameleon"):
        import pymetis

    options = pymetis.Options(ufactor=_IMBALANCE, seed=(seed or 0) % 2**31)
    edges = graph.tocoo()
    pairs, strength, count = np.column_stack(edges.coords), edges.data, graph.shape[0]
    while True:
        parts = components(pairs, count)
        large = np.flatnonzero(np.bincount(parts) > max(largest, 1))
        if not len(large):
            return parts
        side = np.zeros(count, np.int64)
        for part in large:
            members, own = np.flatnonzero(parts == part), parts[pairs[:, 0]] == part
            tails, heads = np.searchsorted(members, pairs[own]).T
            adjacency = pymetis.CSRAdjacency(np.searchsorted(tails, np.arange(len(members) + 1)), heads.copy())
            whole = np.ceil(strength[own] / strength[own].max() * 10_000).astype(np.int64)
            halves = np.array(pymetis.part_graph(2, adjacency, eweights=whole, options=options)[1])
            side[members] = halves if 0 < halves.sum() < len(members) else np.arange(len(members)) < len(members) // 2
        uncut = side[pairs[:, 0]] == side[pairs[:, 1]]
        pairs, strength = pairs[uncut], strength[uncut]


def _merge_parts(graph: "csr_array", parts: np.ndarray) -> Merges:
    """The merges of the parts that edges join, best first."""
    edges = graph.tocoo()
    ends, strength, links = parts[np.array(edges.coords)], edges.data, np.ones(edges.nnz)
    count = int(parts.max()) + 1
    inner_strength, inner_links = np.zeros((2, count))
    pairs: list[tuple[int, int]] = []
    scores: list[float] = []
    while True:
        inside = ends[0] == ends[1]
        inner_strength += np.bincount(ends[0, inside], strength[inside], count)
        inner_links += np.bincount(ends[0, inside], links[inside], count)
        keys, same = np.unique(np.sort(ends[:, ~inside], axis=0).T @ (count, 1), return_inverse=True)
        if not len(keys):
            return Merges(np.array(pairs, np.int64).reshape(-1, 2), np.maximum.accumulate(1 / (1 + np.array(scores))))
        strength, links = np.bincount(same, strength[~inside]), np.bincount(same, links[~inside])
        ends = np.array(np.divmod(keys, count))
        score = _score(strength, links, inner_strength[ends], inner_links[ends])
        left, right = ends[:, np.argmax(score)]
        pairs.append((left, right))
        scores.append(score.max())
        inner_strength[left] += inner_strength[right]
        inner_links[left] += inner_links[right]
        ends[ends == right] = left


def _score(strength: np.ndarray, links: np.ndarray, inner_strength: np.ndarray, inner_links: np.ndarray) -> np.ndarray:
    """Relative closeness squared, times relative interconnectivity. A part with no edge of its own merges first.

    The penalty for unequal densities is softened by a root, which serves Gaussian clusters better.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        closeness = (strength / links) / (inner_strength.sum(axis=0) / inner_links.sum(axis=0))
        usual = inner_strength / inner_links
        interconnectivity = links / inner_links.min(axis=0) * np.sqrt(usual.min(axis=0) / usual.max(axis=0))
    return np.where(inner_links.all(axis=0), closeness**2 * interconnectivity, 1e6 * (1 + strength / links))


def _join_islands(merges: Merges, parts: np.ndarray, points: np.ndarray, angular: bool) -> Merges:
    island = components(merges.pairs, int(parts.max()) + 1)[parts]
    pairs, heights = [merges.pairs], [merges.heights]
    if island.any():
        tree = spanning_tree(points)
        for step in np.flatnonzero(np.diff(island[tree.pairs])):
            left, right = island[tree.pairs[step]]
            if left != right:
                island[island == right] = left
                pairs.append(parts[tree.pairs[step : step + 1]])
                heights.append(1 + from_squared(tree.heights[step : step + 1], angular))
    return Merges(np.concatenate(pairs), np.concatenate(heights))
