"""The table of methods, and `cluster`, which checks a call, runs a method and numbers its clusters."""

import functools
import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from birchstream._kernels.blas import one_blas_thread
from birchstream.errors import OptionError
from birchstream.macro.auto import auto
from birchstream.macro.bisect import bisect
from birchstream.macro.cells import condense
from birchstream.macro.centroid import centroid
from birchstream.macro.chameleon import chameleon
from birchstream.macro.compact import compact_groups
from birchstream.macro.cure import cure
from birchstream.macro.diana import diana
from birchstream.macro.gmm import gmm
from birchstream.macro.graph import graph
from birchstream.macro.hdbscan import hdbscan
from birchstream.macro.kmeans import kmeans
from birchstream.macro.merges import Merges
from birchstream.macro.mixture import Mixture
from birchstream.macro.pairwise import average, complete, gaac
from birchstream.macro.request import Answer, Request
from birchstream.macro.single import single
from birchstream.macro.sketch import Sketch, check_entries
from birchstream.macro.ward import ward
from birchstream.tree.features import Features


class Method(NamedTuple):
    run: Callable[[Request], Answer]
    most_entries: int | None = None
    """More entries than this are condensed first."""
    by_center: bool = False
    has_heights: bool = True
    counts: bool = False
    """Whether it chooses a number of clusters itself. The others are given the number of compact groups."""


METHODS = {
    "auto": Method(auto, by_center=True, has_heights=False, counts=True),
    "kmeans": Method(kmeans, by_center=True, has_heights=False),
    "graph": Method(graph, 30_000, counts=True),
    "hdbscan": Method(hdbscan, 30_000, counts=True),
    "gmm": Method(gmm, has_heights=False),
    "ward": Method(ward, 50_000),
    "single": Method(single, 50_000),
    "complete": Method(complete, 14_000),
    "average": Method(average, 14_000),
    "centroid": Method(centroid, 50_000),
    "gaac": Method(gaac, 14_000),
    "diana": Method(diana, 10_000),
    "bisect": Method(bisect, by_center=True),
    "cure": Method(cure, 10_000),
    "chameleon": Method(chameleon, 20_000),
}
METRICS = ("euclidean", "cosine", "correlation")


@dataclass(frozen=True)
class Partition:
    """The clusters of some entries."""

    labels: np.ndarray
    """For each entry, a cluster from 0 to `n_clusters - 1`. The heaviest is 0; equal weights go by their centres.
    `hdbscan` gives -1 to noise, and `auto` to far strays."""
    n_clusters: int
    by_center: bool = False
    """Whether a new row takes the cluster of the nearest centre, and not that of the nearest entry."""
    evidence: dict = field(default_factory=dict)
    """Why `n_clusters="auto"` chose this number."""
    hierarchy: Callable[[], np.ndarray] | None = field(default=None, repr=False)
    mixture: Mixture | None = field(default=None, repr=False)
    """Under `gmm`, a component for each cluster."""

    @functools.cached_property
    def linkage(self) -> np.ndarray | None:
        """The hierarchy over the entries in SciPy's format, if the method makes one."""
        return self.hierarchy() if self.hierarchy else None


def cluster(
    features: Features,
    n_clusters: int | str | None,
    *,
    method: str = "kmeans",
    metric: str = "euclidean",
    distance_threshold: float | None = None,
    min_cluster_size: float | None = None,
    random_state: int | None = 0,
    previous_k: int | None = None,
    previous: np.ndarray | None = None,
    previous_evidence: dict | None = None,
    most: int | None = None,
    effort: Literal["full", "quick"] = "full",
    sketch: Sketch | None = None,
) -> Partition:
    """Cluster scaled entries of positive weight into `n_clusters`, or "auto", or with None by `distance_threshold`.

    Under the metrics cosine and correlation, the entries must summarise rows of unit length. "auto" keeps
    `previous_k` unless the evidence is clearly against it, and gives `most` clusters or fewer unless they are compact
    groups of one scale. `previous` is each entry's cluster at the last refresh, or -1; k-means and communities stay
    with those while they are nearly as good. "quick" leaves out the local search of k-means, and lets the
    method auto go by the `previous_evidence` of a stream that has more clusters than `most`.
    """
    check_options(n_clusters, method, metric, distance_threshold, min_cluster_size)
    check_entries(features)
    chosen, evidence = METHODS[method], dict[str, object]()
    angular, quick = metric != "euclidean", effort == "quick"
    if previous_k is None and previous is not None:
        previous_k = len(np.unique(previous[previous >= 0])) or None
    request = Request(features, None, distance_threshold, angular, min_cluster_size or 0.0, random_state, quick)
    request = replace(request, known_sketch=sketch, most=most, previous_count=previous_k, previous=previous)
    request = replace(request, previous_evidence=previous_evidence)
    if isinstance(n_clusters, numbers.Integral):
        request = replace(request, count=min(int(n_clusters), len(features)))
    elif n_clusters is not None and not chosen.counts:
        compact = compact_groups(features, request.sketch, previous_k)
        start, evidence = compact.at_most(most, request.sketch), compact.evidence
        request = replace(request, count=int(start.max()) + 1, start=start, known_sketch=request.sketch)
    with one_blas_thread():
        answer = _run(chosen, request) if chosen.has_heights else chosen.run(request)
    order = _heaviest_first(features, answer.labels)
    renumbered = np.full(answer.labels.max() + 2, -1)
    renumbered[order] = np.arange(len(order))
    if isinstance(n_clusters, numbers.Integral) and len(order) < n_clusters:
        message = f"Found {len(order)} of the {n_clusters} clusters asked for, in {len(features)} leaf entries."
        warnings.warn(message, stacklevel=2)
    unmade = functools.partial(_linkage, chosen, request) if chosen.has_heights else None
    return Partition(
        renumbered[answer.labels],
        len(order),
        chosen.by_center if answer.by_center is None else answer.by_center,
        answer.evidence or evidence,
        answer.merges.linkage if answer.merges else unmade,
        answer.mixture and answer.mixture.reordered(order),
    )


def dendrogram(features: Features, method: str = "ward", metric: str = "euclidean") -> np.ndarray:
    """A method's hierarchy over the entries in SciPy's format, or Ward's for a method that has none."""
    check_options(1, method, metric)
    check_entries(features)
    chosen = METHODS[method if METHODS[method].has_heights else "ward"]
    return _linkage(chosen, Request(features, None, 0.0, metric != "euclidean"))


def check_options(
    n_clusters: int | str | None,
    method: str = "kmeans",
    metric: str = "euclidean",
    distance_threshold: float | None = None,
    min_cluster_size: float | None = None,
) -> None:
    """Raise `OptionError` unless `cluster` accepts these options together."""
    if method not in METHODS:
        raise OptionError(f"method must be one of {', '.join(METHODS)}, not {method!r}.")
    if metric not in METRICS:
        raise OptionError(f"metric must be one of {', '.join(METRICS)}, not {metric!r}.")
    whole = isinstance(n_clusters, numbers.Integral) and not isinstance(n_clusters, bool) and int(n_clusters) > 0
    if not (whole or n_clusters in ("auto", None)):
        raise OptionError(f'n_clusters must be a whole number of at least 1, or "auto", not {n_clusters!r}.')
    if (n_clusters is None) == (distance_threshold is None):
        raise OptionError("Give either n_clusters or distance_threshold, and set the other to None.")
    if distance_threshold is not None and not METHODS[method].has_heights:
        raise OptionError(f"distance_threshold needs a hierarchical method such as ward, not {method}.")
    if min_cluster_size is not None and method not in ("bisect", "hdbscan"):
        raise OptionError(f"min_cluster_size applies to the methods bisect and hdbscan, not {method}.")
    for name, value in ("distance_threshold", distance_threshold), ("min_cluster_size", min_cluster_size):
        if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
            raise OptionError(f"{name} must be a number of at least 0, not {value!r}.")


def _run(method: Method, request: Request) -> Answer:
    """Run a hierarchical method on the entries sorted by their means, so that their given order breaks no tie."""
    features, most = request.features, method.most_entries
    if len(features) == 1:
        return Answer(np.zeros(1, np.int64), Merges.empty(1))
    cells = np.arange(len(features))
    if most is not None and len(features) > most:
        if (request.count or 0) > most:
            raise OptionError(f"This method gives at most {most:,} clusters, not {request.count:,}. Use kmeans.")
        warnings.warn(f"Condensed {len(features):,} leaf entries to the {most:,} that this method takes.", stacklevel=3)
        cells = condense(features, most)
        request = replace(request, features=features.pooled(cells), start=None, previous=None)
    order = _by_mean(request.features)
    cells = np.argsort(order)[cells]
    answer = method.run(replace(request, known_sketch=None).of(order))
    return answer._replace(labels=answer.labels[cells], merges=answer.merges and answer.merges.above(cells))


def _linkage(method: Method, request: Request) -> np.ndarray:
    merges = _run(method, replace(request, whole=True)).merges
    assert merges is not None
    return merges.linkage()


def _by_mean(features: Features) -> np.ndarray:
    order = np.argsort(features.mean[:, 0])
    return order if np.diff(features.mean[order, 0]).all() else np.lexsort((features.weight, *features.mean.T[::-1]))


def _heaviest_first(features: Features, labels: np.ndarray) -> np.ndarray:
    """The labels that are in use, in their final order."""
    weights = np.bincount(labels + 1, features.weight)[1:]
    used = np.flatnonzero(weights)
    # Rounded, so that the order of a sum is no matter.
    weights = np.ldexp(weights[used], -np.frexp(weights.max())[1]).astype(np.float32)
    order = np.argsort(-weights)
    if not np.diff(weights[order]).all():
        order = _by_mean(features.pooled(labels)[used])
        order = order[np.argsort(-weights[order], kind="stable")]
    return used[order]
