"""`Birch`: the tree and the macro-clustering as a scikit-learn estimator."""

import operator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, clone
from sklearn.metrics import euclidean_distances
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, check_random_state, has_fit_parameter, validate_data

from birchstream import macro
from birchstream._kernels.threads import thread_count
from birchstream.errors import DataError, OptionError
from birchstream.estimator import dask_arrays
from birchstream.estimator.buffer import Buffer
from birchstream.estimator.labels import renumbered
from birchstream.estimator.matrices import checked_matrix, checked_weights, pieces
from birchstream.estimator.refine import refined_centers, refined_leaves
from birchstream.tree.assignments import Assignments
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest
from birchstream.tree.rows import normalised
from birchstream.tree.tree import DEFAULT_LEAVES, Tree

_tree_parameters = operator.attrgetter("metric", "threshold", "threshold_on", "max_leaves", "branching_factor")
_MACRO = ("n_clusters", "method", "distance_threshold", "min_cluster_size", "random_state")


@dataclass
class _Reading:
    """What has been computed since the last rows arrived."""

    leaves: Features | None = None
    threshold: float | None = None
    entries: np.ndarray | None = None
    """The leaf entry of each row of the last batch."""
    parameters: tuple | None = None
    """The macro-clustering parameters that the fields below are for."""
    partition: Any = None
    centers: Any = None
    search: Any = None
    labels: np.ndarray | None = None

    def label(self, rows: np.ndarray, threads: int) -> np.ndarray:
        if self.partition.mixture:
            return self.partition.mixture.probabilities(rows).argmax(axis=1)
        found = self.search.find(rows, threads=threads)[0]
        return found if self.partition.by_center else self.partition.labels[found]


class Birch(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, BaseEstimator):
    """BIRCH clustering (Zhang, Ramakrishnan and Livny, 1996) in fixed memory. It neither scales nor accepts NaN.

    Parameters
    ----------
    n_clusters : int, "auto", None or a clusterer
        None leaves each leaf entry a cluster, unless `distance_threshold` is set.
    method : str
        auto, kmeans, graph, hdbscan, gmm, ward, single, complete, average, centroid, gaac, diana, bisect, cure or
        chameleon. auto takes k-means or graph as the rows call for, and k-means if `n_clusters` is a number.
    metric : str
        euclidean, cosine or correlation. Under the last two, centres are means of rows of unit length.
    threshold : "auto" or float
        The largest radius, or diameter, of a leaf entry. It is raised if `max_leaves` is reached.
    threshold_on : "radius" or "diameter"
    max_leaves : int or None
        None means 2,000 under an automatic threshold, and no limit under a number.
    branching_factor : int or None
        The most children of a node: by default 96, or 64 for wide rows. Values are held to 3 to 256.
    distance_threshold : float or None
        Cut a hierarchical method at this height instead of at a number of clusters.
    min_cluster_size : float or None
        The least weight of a cluster, for `bisect` and `hdbscan`.
    compute_labels : bool
        Whether to provide `labels_`.
    n_jobs : int or None
        Threads: None is one and -1 all cores. Results do not depend on it.
    random_state : int, RandomState or None

    Examples
    --------
    >>> Birch(n_clusters=2).fit_predict([[0.0], [0.1], [0.2], [9.0], [9.1]]).tolist()
    [0, 0, 0, 1, 1]
    """

    _weighty: np.ndarray | None
    """Which rows of the last batch had any weight, unless all did."""
    _dtype: np.dtype = np.dtype(np.float64)
    _earlier: _Reading | None = None
    """The clusters as they were last read. The next ones keep their labels."""

    _parameter_constraints: ClassVar[dict] = {
        "n_clusters": [
            None,
            StrOptions({"auto"}),
            Interval(Integral, 1, None, closed="left"),
            HasMethods("fit_predict"),
        ],
        "method": [StrOptions(set(macro.METHODS))],
        "metric": [StrOptions(set(macro.METRICS))],
        "threshold": [StrOptions({"auto"}), Interval(Real, 0, 1e150, closed="left")],
        "threshold_on": [StrOptions({"radius", "diameter"})],
        "max_leaves": [None, Interval(Integral, 1, 2**30, closed="left")],
        "branching_factor": [None, Interval(Integral, 2, None, closed="left")],
        "distance_threshold": [None, Interval(Real, 0, None, closed="left")],
        "min_cluster_size": [None, Interval(Real, 0, None, closed="left")],
        "compute_labels": ["boolean"],
        "n_jobs": [None, Interval(Integral, 1, None, closed="left"), Interval(Integral, None, -1, closed="right")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        n_clusters: Any = "auto",
        *,
        method: str = "auto",
        metric: str = "euclidean",
        threshold: float | str = "auto",
        threshold_on: str = "radius",
        max_leaves: int | None = None,
        branching_factor: int | None = None,
        distance_threshold: float | None = None,
        min_cluster_size: float | None = None,
        compute_labels: bool = True,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.method = method
        self.metric = metric
        self.threshold = threshold
        self.threshold_on = threshold_on
        self.max_leaves = max_leaves
        self.branching_factor = branching_factor
        self.distance_threshold = distance_threshold
        self.min_cluster_size = min_cluster_size
        self.compute_labels = compute_labels
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Summarise `X` in a new tree, cluster it, and set `labels_` as `predict` would."""
        if dask_arrays.is_lazy(X):
            reading = self._absorb_blocks(X, sample_weight, first=True)._clustered()
            reading.labels = self.predict(X) if self.compute_labels else None
            return self
        rows = self._absorb(X, sample_weight, first=True)
        reading = self._clustered()
        if self.compute_labels:
            reading.labels = self._predict(rows)
        return self

    def partial_fit(self, X: Any = None, y: Any = None, sample_weight: Any = None) -> Self:
        """Absorb a batch. The clusters are computed when next read, or now if `X` is None."""
        if X is None:
            self._clustered()
        elif sample_weight is None and self._is_plain() and self._buffer.takes(X, self.compute_labels, self._threads):
            self._reading, self._weighty = _Reading(), None
        elif dask_arrays.is_lazy(X):
            self._absorb_blocks(X, sample_weight, first=not self.__sklearn_is_fitted__())
        else:
            self._absorb(X, sample_weight, first=not self.__sklearn_is_fitted__())
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def predict(self, X: Any) -> np.ndarray:
        """The cluster of the nearest centre under k-means and bisect, the likeliest under gmm, and otherwise that
        of the nearest leaf entry."""
        if dask_arrays.is_lazy(X):
            self._clustered()
            return dask_arrays.labels(self, X)
        return self._predict(self._checked(X))

    @available_if(lambda self: self.method == "gmm")
    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each cluster, under `method="gmm"`."""
        rows, mixture = self._checked(X), self._clustered().partition.mixture
        if mixture is None:
            raise OptionError('predict_proba needs n_clusters to be a number or "auto".')
        found = [mixture.probabilities(piece) for _, piece in pieces(rows, self._metric)]
        return np.concatenate([np.empty((0, len(mixture.shares))), *found], dtype=rows.dtype)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance to each leaf entry's centroid."""
        rows, centers = self._checked(X), self._directions(self.subcluster_features_.mean)
        origin = np.median(centers, axis=0)
        found = [euclidean_distances(piece - origin, centers - origin) for _, piece in pieces(rows, self._metric)]
        distances = np.concatenate([np.empty((0, len(centers))), *found])
        return (distances if self._metric == "euclidean" else distances**2 / 2).astype(rows.dtype, copy=False)

    def score_samples(self, X: Any) -> np.ndarray:
        """How usual each row is: the lower, the stranger."""
        from birchstream.anomaly import Baseline

        rows, baseline = self._checked(X), Baseline.of(self.subcluster_features_)
        return -np.concatenate([np.empty(0), *(baseline.score(piece) for _, piece in pieces(rows, self._metric))])

    def merge(self, other: "Birch") -> Self:
        """Add the rows that another model has seen. That model is left as it is."""
        if not isinstance(other, Birch):
            raise TypeError(f"Only another birchstream.Birch can be merged, not {type(other).__name__}.")
        check_is_fitted(other)
        fitted = self.__sklearn_is_fitted__()
        names = [getattr(model, "feature_names_in_", None) for model in (self, other)]
        if self.metric != other._metric:
            raise OptionError(f"metric differs between the models: {self.metric} and {other._metric}.")
        if fitted and self.n_features_in_ != other.n_features_in_:
            raise DataError(f"The models have {self.n_features_in_} and {other.n_features_in_} features.")
        if names[0] is not None and names[1] is not None and list(names[0]) != list(names[1]):
            raise DataError("The models' features have different names, or are in a different order.")
        self._prepare_tree(other.n_features_in_, first=not fitted)
        self.n_features_in_: int = other.n_features_in_
        self._dtype = self._dtype if fitted else other._dtype
        if not fitted and names[1] is not None:
            self.feature_names_in_ = names[1]
        self._tree.merge(other._tree)
        self._forget(None)
        return self

    def refine(self, X: Any, sample_weight: Any = None, *, passes: int = 20) -> Self:
        """Go over the rows that were fitted again, a piece at a time, to undo the effects of their order.

        Under kmeans and bisect the cluster centres move; otherwise the leaf entries do, and are clustered anew.
        """
        rows, reading = self._checked(X, least=1), self._clustered()
        weights, threads = checked_weights(sample_weight, rows), self._threads
        if reading.partition.by_center:
            reading.centers = refined_centers(reading.centers, rows, weights, self._metric, passes, threads)
            reading.search = Nearest(self._directions(reading.centers))
        else:
            leaves = refined_leaves(
                self.subcluster_features_.mean, rows, weights, self._metric, min(passes, 2), threads
            )
            self._tree.load(leaves, np.ones(leaves.width))
            self._forget(None)
        if self.compute_labels:
            self._clustered().labels = self._predict(rows)
        return self

    @property
    def subcluster_features_(self) -> Features:
        """The leaf entries: weight, mean, radius, diameter, and BIRCH's (N, LS, SS) from `classic()`."""
        check_is_fitted(self)
        reading = self._reading
        if reading.leaves is None:
            tree, assignments = self._tree, self._buffer.assignments and self._buffer.assignments.fork()
            tree = tree.finished(assignments)
            reading.leaves, reading.threshold = tree.structure.features(copy=tree is self._tree), tree.threshold
            reading.entries = assignments.entries() if assignments else None
        return reading.leaves

    @property
    def subcluster_centers_(self) -> np.ndarray:
        """In float32 if the first rows were, like `cluster_centers_`. The model itself keeps float64."""
        return self.subcluster_features_.mean.astype(self._dtype, copy=False)

    @property
    def subcluster_weights_(self) -> np.ndarray:
        return self.subcluster_features_.weight

    @property
    def subcluster_radii_(self) -> np.ndarray:
        return self.subcluster_features_.radius

    @property
    def subcluster_labels_(self) -> np.ndarray:
        return self._clustered().partition.labels

    @property
    def cluster_centers_(self) -> np.ndarray:
        return self._clustered().centers.astype(self._dtype, copy=False)

    @property
    def n_clusters_(self) -> int:
        return len(self._clustered().centers)

    @property
    def evidence_(self) -> dict:
        """Why `n_clusters="auto"` chose as it did."""
        return self._clustered().partition.evidence

    @property
    def threshold_(self) -> float:
        """The threshold in force; under "auto", the largest radius or diameter that an entry has."""
        leaves = self.subcluster_features_
        if self._reading.threshold is not None:
            return self._reading.threshold
        return float((leaves.diameter if self._tree.on_diameter else leaves.radius).max())

    @property
    def linkage_(self) -> np.ndarray:
        """The hierarchy over the leaf entries, in SciPy's format. For a method without one, it is Ward's."""
        linkage = self._clustered().partition.linkage
        return macro.dendrogram(self.subcluster_features_, self.method, self._metric) if linkage is None else linkage

    @property
    def labels_(self) -> np.ndarray:
        """The clusters of the last batch's rows; -1 for a row of weight zero in `partial_fit`."""
        reading = self._clustered()
        if reading.labels is None:
            if reading.entries is None:
                raise AttributeError("labels_ needs compute_labels=True, and a batch since any merge or refine.")
            reading.labels = reading.partition.labels[reading.entries]
            if self._weighty is not None:
                reading.labels, found = np.full(len(self._weighty), -1), reading.labels
                reading.labels[self._weighty] = found
        return reading.labels

    @property
    def _n_features_out(self) -> int:
        return len(self.subcluster_features_)

    @property
    def _tree(self) -> Tree:
        return self._buffer.emptied()

    @property
    def _threads(self) -> int:
        return thread_count(self.n_jobs)

    @property
    def _metric(self) -> str:
        return self._tree_parameters[0]

    def __sklearn_is_fitted__(self) -> bool:
        return "_buffer" in self.__dict__

    def _is_plain(self) -> bool:
        """Whether an array's rows can go to the tree as they are."""
        if "_buffer" not in self.__dict__ or "feature_names_in_" in self.__dict__:
            return False
        return self.metric == "euclidean" and _tree_parameters(self) == self._tree_parameters

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _checked(self, X: Any, least: int = 0) -> Any:
        check_is_fitted(self)
        return checked_matrix(self, X, least, self._threads)

    def _absorb(self, X: Any, sample_weight: Any, *, first: bool) -> Any:
        if first:
            self._check_parameters()
        threads = self._threads
        rows = checked_matrix(None if first else self, X, int(first), threads)
        weights = checked_weights(sample_weight, rows)
        if first and weights is not None and not weights.any():
            raise DataError("sample_weight is zero for every row; at least one weight must be positive.")
        if first:
            validate_data(self, X, skip_check_array=True)
            self.n_features_in_, self._dtype, self._earlier = rows.shape[1], rows.dtype, None
        self._prepare_tree(rows.shape[1], first=first)
        self._forget(Assignments() if self.compute_labels else None)
        self._weighty = None if weights is None or weights.all() else weights > 0
        for span, piece in pieces(rows, self._metric):
            some = None if weights is None else weights[span]
            if some is not None and self._weighty is not None:
                piece, some = piece[some > 0], some[some > 0]
            self._tree.add(piece, some, threads=threads, assignments=self._buffer.assignments)
        return rows

    def _absorb_blocks(self, X: Any, sample_weight: Any, *, first: bool) -> Self:
        self._check_parameters()
        whole = dask_arrays.summary(clone(self).set_params(compute_labels=False), X, sample_weight)
        for name in ("_buffer", "feature_names_in_", "_earlier") if first else ():
            self.__dict__.pop(name, None)
        return self.merge(whole)

    def _prepare_tree(self, width: int, *, first: bool) -> None:
        """Start a tree, or move the entries to a new one if its parameters have been changed."""
        parameters = _tree_parameters(self)
        if not first and parameters == self._tree_parameters:
            return
        self._check_parameters()
        if not first and self.metric != self._metric:
            raise OptionError(f"The tree was built under the {self._metric} metric. Call fit to change the metric.")
        threshold = None if isinstance(self.threshold, str) else float(self.threshold)
        tree = Tree(
            width,
            max_leaves=int(self.max_leaves) if self.max_leaves else DEFAULT_LEAVES if threshold is None else None,
            threshold=threshold,
            on_diameter=self.threshold_on == "diameter",
            branching=self.branching_factor and int(self.branching_factor),
        )
        if not first:
            tree.merge(self._tree)
        self._buffer: Buffer = Buffer(tree)
        self._tree_parameters: tuple = parameters

    def _forget(self, assignments: Assignments | None) -> None:
        self._buffer.emptied()
        self._buffer.assignments, self._reading = assignments, _Reading()

    def _check_parameters(self) -> None:
        self._validate_params()
        if self.distance_threshold is not None or isinstance(self.n_clusters, str | Integral):
            macro.check_options(self._count(), self.method, self.metric, self.distance_threshold, self.min_cluster_size)

    def _count(self) -> Any:
        return None if self.distance_threshold is not None and self.n_clusters == "auto" else self.n_clusters

    def _clustered(self) -> _Reading:
        leaves, reading = self.subcluster_features_, self._reading
        # A clusterer is compared by its description, which a pickle keeps and a nested set_params changes.
        parameters = tuple(
            repr(value) if hasattr(value, "get_params") else value for value in (getattr(self, name) for name in _MACRO)
        )
        if self.metric != self._metric:
            raise OptionError(f"The tree was built under the {self._metric} metric. Call fit to change the metric.")
        if parameters != reading.parameters:
            self._check_parameters()
            earlier = self._earlier if self._earlier and self._earlier.parameters == parameters else None
            partition = self._partition(leaves, earlier)
            reading.centers = leaves.pooled(partition.labels).mean
            if self.method != "hdbscan" and not hasattr(self.n_clusters, "fit_predict"):
                partition = replace(partition, labels=macro.adopted(partition.labels, leaves.mean))
            reading.search = Nearest(self._directions(reading.centers if partition.by_center else leaves.mean))
            reading.partition, reading.labels, reading.parameters = partition, None, parameters
            self._earlier = replace(reading, entries=None, partition=replace(partition, hierarchy=None))
        return reading

    def _partition(self, leaves: Features, earlier: _Reading | None) -> macro.Partition:
        if self.n_clusters is None and self.distance_threshold is None:
            return macro.Partition(np.arange(len(leaves)), len(leaves))
        if hasattr(self.n_clusters, "fit_predict"):
            clusterer = clone(self.n_clusters, safe=False)
            weighted = {"sample_weight": leaves.weight} if has_fit_parameter(clusterer, "sample_weight") else {}
            labels = np.asarray(clusterer.fit_predict(leaves.mean, **weighted), np.int64)
            return macro.Partition(labels, int(labels.max()) + 1)
        seed = self.random_state
        previous = earlier.label(self._directions(leaves.mean), self._threads) if earlier else None
        partition = macro.cluster(
            leaves,
            self._count(),
            method="kmeans" if self.method == "auto" and isinstance(self.n_clusters, Integral) else self.method,
            previous=previous,
            metric=self.metric,
            distance_threshold=self.distance_threshold,
            min_cluster_size=self.min_cluster_size,
            random_state=int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)),
        )
        if earlier is None or earlier.leaves is None:
            return partition
        heirs = Nearest(leaves.mean).find(earlier.leaves.mean, threads=self._threads)[0]
        return renumbered(partition, earlier.partition.labels, partition.labels[heirs], earlier.leaves.weight)

    def _directions(self, centers: np.ndarray) -> np.ndarray:
        return normalised(centers, self._metric)

    def _predict(self, rows: Any) -> np.ndarray:
        reading, labels = self._clustered(), np.empty(rows.shape[0], np.int64)
        for span, piece in pieces(rows, self._metric):
            labels[span] = reading.label(piece, self._threads)
        return labels
