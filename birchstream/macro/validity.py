"""Are these clusters real? Indices from the features alone, and each cluster's stability."""

import numpy as np

from birchstream.macro.distances import dissimilarities, squared_distances, squared_norms
from birchstream.macro.methods import Partition, cluster
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features

_MOST_ENTRIES = 2000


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
    between = clusters.weight @ squared_norms(clusters.mean - clusters.pooled().mean)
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
    """
    count, random = partition.n_clusters, np.random.default_rng(random_state)
    if count == 1:
        return np.ones(1)
    sketch, total = Sketch.of(features), np.zeros(count)
    for _ in range(rounds):
        weight = features.weight * random.exponential(size=len(features))
        drawn = Features.complete(weight, sketch.points, np.zeros(sketch.points.shape))
        again = cluster(drawn, count, method=method, metric=metric, effort="quick").labels
        shared = np.bincount(partition.labels * count + again, features.weight, count * count).reshape(count, count)
        total += (shared / (shared.sum(axis=1)[:, None] + shared.sum(axis=0) - shared)).max(axis=1)
    return total / rounds


def _silhouette(features: Features, labels: np.ndarray, sizes: np.ndarray) -> float:
    order = np.argsort(labels, kind="stable")
    features, labels = features[order], labels[order]
    weight, starts = features.weight, np.flatnonzero(np.diff(labels, prepend=-1))
    total = 0.0
    for first in range(0, len(weight), 256):
        some = slice(first, first + 256)
        distances = dissimilarities(features[some], features)[:, : len(weight)]
        sums = np.add.reduceat(distances * weight, starts, axis=1)
        own = np.arange(len(sums)), labels[some]
        others = sizes[labels[some]] - np.minimum(weight[some], 1.0)
        inside = np.divide(sums[own], others, out=np.zeros(len(sums)), where=others > 0)
        sums[own] = np.inf
        outside = (sums / sizes).min(axis=1)
        larger = np.maximum(inside, outside)
        total += weight[some] @ np.divide(outside - inside, larger, out=np.zeros(len(sums)), where=others * larger > 0)
    return float(total / weight.sum())


def _davies_bouldin(features: Features, labels: np.ndarray, clusters: Features) -> float:
    distances = np.sqrt(squared_norms(features.mean - clusters.mean[labels]) + features.error / features.weight)
    scatter = np.bincount(labels, features.weight * distances) / clusters.weight
    gaps = np.sqrt(squared_distances(clusters.mean, clusters.mean))
    return float(((scatter[:, None] + scatter) / np.where(gaps > 0, gaps, np.inf)).max(axis=1).mean())
