"""Are these clusters real? Indices from the features alone, and each cluster's stability."""

import numpy as np

from birchstream.macro.distances import dissimilarities, squared_distances, squared_norms
from birchstream.macro.methods import Partition, cluster
from birchstream.macro.sketch import Sketch, evenly
from birchstream.tree.features import Features

_SILHOUETTE_WORK = 2**28
"""Past this many pairs of entries times columns, the silhouette is the mean over a sample."""
_MOST_DRAWN = 1000


def validity(features: Features, labels: np.ndarray) -> dict[str, float | None]:
    """The silhouette, Calinski-Harabasz and Davies-Bouldin indices, each None where it is undefined.

    With one row an entry they are exact. On a summary Calinski-Harabasz still is; the others take the root mean square
    distance between two entries' rows for the mean distance. Negative labels are left out.
    """
    features, labels = features[labels >= 0], np.unique(labels[labels >= 0], return_inverse=True)[1]
    clusters = features.pooled(labels)
    count, rows = len(clusters), max(features.weight.sum(), len(features))
    if not 1 < count < rows:
        return dict.fromkeys(("silhouette", "calinski_harabasz", "davies_bouldin"))
    within = clusters.error.sum()
    between = clusters.weight @ squared_norms(clusters.mean - clusters.whole.mean)
    return {
        "silhouette": _silhouette(features, labels, clusters.weight),
        "calinski_harabasz": float(between / (count - 1) / within * (rows - count)) if within > 0 else None,
        "davies_bouldin": _davies_bouldin(features, labels, clusters),
    }


def stability(
    features: Features,
    partition: Partition,
    *,
    method: str = "kmeans",
    metric: str = "euclidean",
    rounds: int = 8,
    random_state: int | None = 0,
) -> np.ndarray:
    """For each cluster, how well it comes back when the entries are resampled and clustered anew, from 0 to 1.

    This is the mean Jaccard index with its best match (Hennig, Cluster-wise assessment of cluster stability, 2007).
    A round draws two entries in three, and varies their weights.
    """
    count, labels, random = partition.n_clusters, partition.labels, np.random.default_rng(random_state)
    if count == 1:
        return np.ones(1)
    sketch, total = Sketch.of(features), np.zeros(count)
    ssd = np.broadcast_to(sketch.error[:, None] / sketch.points.shape[1], sketch.points.shape)
    for _ in range(rounds):
        order = random.permutation(len(labels))
        one_of_each = order[np.unique(labels[order], return_index=True)[1]]
        drawn = np.union1d(order[: min(2 * len(labels) // 3, max(_MOST_DRAWN, 8 * count))], one_of_each)
        weight, factor = sketch.weight[drawn], random.uniform(0.5, 1.5, len(drawn))
        sample = Features.complete(weight * factor, sketch.points[drawn], ssd[drawn] * factor[:, None])
        again = cluster(sample, count, method=method, metric=metric, effort="quick").labels + 1
        total += _best_jaccard(labels[drawn], again, weight)
    return total / rounds


def _best_jaccard(labels: np.ndarray, others: np.ndarray, weight: np.ndarray) -> np.ndarray:
    base = others.max() + 1
    keys, pair = np.unique(labels * base + others, return_inverse=True)
    (own, other), shared, best = np.divmod(keys, base), np.bincount(pair, weight), np.zeros(labels.max() + 1)
    np.maximum.at(best, own, shared / (np.bincount(labels, weight)[own] + np.bincount(others, weight)[other] - shared))
    return np.minimum(best, 1.0)


def _silhouette(features: Features, labels: np.ndarray, sizes: np.ndarray) -> float:
    order = np.argsort(labels, kind="stable")
    features, labels = features[order], labels[order]
    weight, starts = features.weight, np.flatnonzero(np.diff(labels, prepend=-1))
    most = max(256, _SILHOUETTE_WORK // features.mean.size)
    asked = np.arange(len(weight)) if len(weight) <= most else evenly(weight, most)
    scores = []
    for some in np.array_split(asked, len(asked) // 256 + 1):
        distances = dissimilarities(features[some], features)[:, : len(weight)]
        sums = np.add.reduceat(distances * weight, starts, axis=1)
        own = np.arange(len(sums)), labels[some]
        others = sizes[labels[some]] - np.minimum(weight[some], 1.0)
        inside = np.divide(sums[own], others, out=np.zeros(len(sums)), where=others > 0)
        sums[own] = np.inf
        outside = (sums / sizes).min(axis=1)
        larger = np.maximum(inside, outside)
        scores.append(np.divide(outside - inside, larger, out=np.zeros(len(sums)), where=others * larger > 0))
    return float(np.average(np.concatenate(scores), weights=weight if len(weight) <= most else None))


def _davies_bouldin(features: Features, labels: np.ndarray, clusters: Features) -> float:
    distances = np.sqrt(squared_norms(features.mean - clusters.mean[labels]) + features.error / features.weight)
    scatter = np.bincount(labels, features.weight * distances) / clusters.weight
    gaps = np.sqrt(squared_distances(clusters.mean, clusters.mean))
    return float(((scatter[:, None] + scatter) / np.where(gaps > 0, gaps, np.inf)).max(axis=1).mean())
