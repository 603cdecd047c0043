"""HDBSCAN (Campello, Moulavi and Sander, 2013) on weighted entries: the dense groups that last longest, and noise.

An entry's core distance is the distance that holds `min_cluster_size` of weight, its own included, and at least its
own radius. A merge's height is the mutual reachability distance. With one row an entry this is scikit-learn's
`HDBSCAN`, except that rows with no cluster at all are one cluster, and not all noise.
"""

import numpy as np

from birchstream.macro.distances import from_squared, squared_distances
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request
from birchstream.macro.separation import row_weight
from birchstream.macro.single import spanning_tree
from birchstream.macro.strays import without_strays

_LEAST_ROWS, _LEAST_SHARE = 5.0, 0.005
"""By default a cluster has this many rows, and this share of the weight."""


def hdbscan(request: Request) -> Answer:
    features, weight = request.features, request.features.weight
    least = request.least_weight or max(_LEAST_ROWS * row_weight(features), _LEAST_SHARE * weight.sum())
    least *= 1 - 1e-9  # Sums of weights are rounded.
    cores = np.maximum(_squared_cores(features.mean, weight, least), features.error / weight)
    pairs, squared = spanning_tree(features.mean, cores)
    merges = Merges(pairs, from_squared(squared, request.angular))
    if request.count is not None or request.threshold is not None:
        return request.cut(without_strays(merges, weight, features.mean, request.count))
    labels = _most_stable(merges, weight, least)
    reason = f"the most stable dense groups of at least {least:,.0f} rows"
    return Answer(labels, merges, {"method": "hdbscan", "reason": reason})


def _squared_cores(points: np.ndarray, weight: np.ndarray, least: float) -> np.ndarray:
    cores = np.empty(len(points))
    # No more entries than the lightest ones that weigh enough can be needed.
    few = min(int(np.searchsorted(np.cumsum(np.sort(weight)), least)) + 1, len(points))
    for first in range(0, len(points), 256):
        table = squared_distances(points[first : first + 256], points)
        nearest = np.argpartition(table, few - 1, axis=1)[:, :few]
        squared = np.take_along_axis(table, nearest, axis=1)
        order = np.argsort(squared, axis=1)
        short = (np.cumsum(weight[np.take_along_axis(nearest, order, axis=1)], axis=1) < least).sum(axis=1)
        rows = np.arange(len(table))
        cores[first : first + 256] = squared[rows, order[rows, np.minimum(short, few - 1)]]
    return cores


def _most_stable(merges: Merges, weight: np.ndarray, least: float) -> np.ndarray:
    """The clusters of greatest excess of mass, going down the hierarchy as the density rises. Noise is -1."""
    children, entries = merges.linkage()[:, :2].astype(np.int64).tolist(), len(weight)
    finest = merges.heights[merges.heights > 0].min(initial=np.inf)
    densities = (1 / np.maximum(merges.heights / finest, 0.5)).tolist()
    sizes = weight.tolist()
    for left, right in children:
        sizes.append(sizes[left] + sizes[right])
    home, fallen = [0] * len(sizes), [False] * len(sizes)
    parents, births, stability = [0], [0.0], [0.0]
    for step in reversed(range(entries - 1)):
        own, pair = home[entries + step], children[step]
        splits = not fallen[entries + step] and min(sizes[pair[0]], sizes[pair[1]]) >= least
        for child in pair:
            home[child], fallen[child] = own, fallen[entries + step] or sizes[child] < least
            if not fallen[entries + step] and (splits or fallen[child] or child < entries):
                stability[own] += sizes[child] * (densities[step] - births[own])
            if splits:
                home[child] = len(parents)
                parents.append(own)
                births.append(densities[step])
                stability.append(0.0)
    below = [0.0] * len(parents)
    for cluster in range(len(parents) - 1, 0, -1):
        below[parents[cluster]] += max(stability[cluster], below[cluster])
    chosen = [-1 if len(parents) > 1 else 0]
    for cluster in range(1, len(parents)):
        above = chosen[parents[cluster]]
        chosen.append(cluster if above < 0 and stability[cluster] >= below[cluster] else above)
    return np.array(chosen)[home[:entries]]
