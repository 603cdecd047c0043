"""What every method must do, and then what each is for."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy.cluster import hierarchy
from sklearn.cluster import KMeans
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score

from birchstream.errors import DataError, OptionError
from birchstream.macro import METHODS, cluster, condense, dendrogram
from birchstream.tree.features import Features
from tests.macro import naive
from tests.macro.shapes import SQUARE, around, leaves, same, scattered, squared_error

every_method = pytest.mark.parametrize("method", METHODS)


@every_method
@pytest.mark.parametrize(("offset", "unit", "weight"), [(0, 1, 1), (1.7e9, 1, 1e9), (0, 1e-90, 1), (0, 1e90, 1e-9)])
def test_finds_blobs_at_any_origin_and_in_any_units(method, offset, unit, weight):
    rows, truth = around(SQUARE, 300)
    features = Features.of_rows(rows * unit + offset, np.full(300, weight))
    assert same(cluster(features, 4, method=method).labels, truth)
    assert same(cluster(features, "auto", method=method).labels, truth)


@every_method
def test_finds_blobs_in_many_columns(method):
    rows, truth = scattered(5, 700, 150)
    assert same(cluster(Features.of_rows(rows), 5, method=method).labels, truth)


@every_method
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(12))
def test_gives_the_clusters_asked_for_on_awkward_entries(method, seed):
    random = np.random.default_rng(seed)
    count, width = int(random.choice([1, 2, 3, 5, 17, 60])), int(random.choice([1, 2, 70]))
    rows = random.integers(0, 3, (count, width)) * (seed % 4 > 0)
    weight = random.lognormal(sigma=3 * (seed % 2), size=count)
    features = Features.complete(weight, rows * 1.0, random.random(rows.shape) * weight[:, None] * (seed % 3 == 0))
    for wanted in {1, min(2, count), (count + 1) // 2, count}:
        found = cluster(features, wanted, method=method)
        weights = np.bincount(found.labels, weight)
        assert found.n_clusters == len(weights) == wanted
        assert weights.all() and (np.diff(weights) <= 1e-6 * weights[1:]).all()
    assert 1 <= cluster(features, "auto", method=method).n_clusters <= count
    assert count == 1 or hierarchy.is_valid_linkage(dendrogram(features, method))


@every_method
def test_the_order_of_entries_is_no_matter(method):
    rows = np.random.default_rng(0).integers(0, 9, (60, 2))
    rows = np.unique(rows, axis=0) if METHODS[method].has_heights else around(SQUARE, 60)[0]
    order = np.random.default_rng(1).permutation(len(rows))
    found = [cluster(Features.of_rows(some), 4, method=method).labels for some in (rows, rows[order])]
    assert np.array_equal(found[0][order], found[1])


@every_method
def test_the_linkage_holds_the_clusters_and_survives_pickle(method):
    found = pickle.loads(pickle.dumps(cluster(leaves(scattered(6, 2, 3000)[0], 300), 5, method=method)))
    assert found.by_center == (method in ("auto", "kmeans", "bisect"))
    if method in ("auto", "kmeans", "gmm"):
        assert found.linkage is None
    else:
        groups = [{entry} for entry in range(len(found.labels))] + naive.groups_of(found.linkage)[:-4]
        assert all(set(np.flatnonzero(found.labels == label)) in groups for label in range(5))


@every_method
def test_too_few_entries_give_a_warning_and_fewer_clusters(method):
    with pytest.warns(UserWarning, match="3 of the 5"):
        assert cluster(Features.of_rows(np.eye(3)), 5, method=method).n_clusters == 3


@pytest.mark.parametrize(
    ("n_clusters", "options", "named"),
    [
        *[(wrong, {}, "n_clusters") for wrong in (0, -1, 2.5, "many", True, None)],
        (2, {"method": "dbscan"}, "method"),
        (2, {"metric": "manhattan"}, "metric"),
        (2, {"method": "ward", "distance_threshold": 1.0}, "distance_threshold"),
        (None, {"distance_threshold": 1.0}, "hierarchical"),
        (None, {"method": "ward", "distance_threshold": np.nan}, "distance_threshold"),
        (2, {"min_cluster_size": 5}, "min_cluster_size"),
    ],
)
def test_a_wrong_option_is_named(n_clusters, options, named):
    with pytest.raises(OptionError, match=named):
        cluster(Features.of_rows(np.eye(3)), n_clusters, **options)


def test_no_entries_is_an_error():
    with pytest.raises(DataError, match="no rows"):
        cluster(Features.zeros(0, 2), 1)


@pytest.mark.parametrize(("value", "weight"), [(np.inf, 1.0), (1e200, 1.0), (1.0, 0.0), (1.0, np.nan)])
def test_unusable_entries_are_refused(value, weight):
    features = Features.of_rows(np.array([[0.0], [5.0], [value]]), np.array([1.0, 1.0, weight]))
    for call in cluster, condense:
        with pytest.raises(DataError, match="positive weights"):
            call(features, 2)


def test_a_quadratic_method_condenses_first_or_refuses(monkeypatch):
    monkeypatch.setitem(METHODS, "average", METHODS["average"]._replace(most_entries=50))
    rows, truth = around(SQUARE, 900)
    with pytest.warns(UserWarning, match="Condensed 900"):
        found = cluster(Features.of_rows(rows), 4, method="average")
    assert same(found.labels, truth) and same(hierarchy.fcluster(found.linkage, 4, "maxclust"), truth)
    with pytest.raises(OptionError, match="at most 50"):
        cluster(Features.of_rows(rows), 51, method="average")


def test_importing_loads_no_heavy_library():
    code = "import sys, birchstream.macro; print(*{'scipy.sparse', 'sklearn', 'pymetis'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


@pytest.mark.parametrize(("count", "width"), [(3, 2), (8, 10), (40, 2), (10, 100)])
def test_kmeans_is_as_good_as_ten_restarts(count, width):
    rows = scattered(25, width, 1500)[0] + np.random.default_rng(5).normal(size=(1500, width))
    peer = KMeans(count, n_init=10, random_state=0).fit(rows)
    full, quick = (cluster(Features.of_rows(rows), count, effort=effort).labels for effort in ("full", "quick"))
    assert squared_error(rows, full) <= min(1.01 * peer.inertia_, squared_error(rows, quick))


def test_kmeans_repeats_under_a_seed_and_varies_without():
    features = Features.of_rows(np.random.default_rng(0).random((600, 4)))
    first, again, other = (cluster(features, 20, random_state=seed).labels for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not same(first, other)


def test_bisect_splits_the_cluster_with_the_most_error():
    rows = np.array([[0.0], [1.0], [100.0], [110.0]])
    assert same(cluster(Features.of_rows(rows), 3, method="bisect").labels, [0, 0, 1, 2])
    assert same(cluster(Features.of_rows(rows, np.array([200, 200, 1, 1])), 3, method="bisect").labels, [0, 1, 2, 2])


def test_bisect_keeps_a_minimum_size():
    features = Features.of_rows(np.vstack([around(SQUARE, 200)[0], [[500, 500]]]))
    assert np.bincount(cluster(features, 4, method="bisect").labels).min() == 1
    found = cluster(features, None, method="bisect", distance_threshold=0.0, min_cluster_size=30)
    assert np.bincount(found.labels).min() >= 30 and np.bincount(found.labels).max() < 60
    assert same(found.labels, hierarchy.fcluster(found.linkage, 0, "distance"))
    with pytest.warns(UserWarning, match="1 of the 2"):
        cluster(features, 2, method="bisect", min_cluster_size=150)


@pytest.mark.parametrize("make", [make_moons, lambda *given, **named: make_circles(*given, factor=0.5, **named)])
def test_chameleon_follows_shapes_through_noise(make):
    rows, truth = make(1500, noise=0.05, random_state=0)
    strays = np.random.default_rng(0).uniform(-3, 3, (60, 2))
    found = cluster(Features.of_rows(np.vstack([rows, strays])), 2, method="chameleon")
    assert adjusted_rand_score(truth, found.labels[:1500]) > 0.98


def test_cure_keeps_a_large_cluster_whole_and_ignores_outliers():
    random = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], [1000, 150, 150])
    disc = np.sqrt(random.random(1300)) * np.exp(2j * np.pi * random.random(1300))
    points = np.array([0, 13 + 2j, 13 - 2j])[truth] + disc * np.array([9, 1, 1])[truth]
    features = Features.of_rows(np.vstack([np.column_stack([points.real, points.imag]), [[-30, 0], [0, 30]]]))
    assert same(cluster(features, 3, method="cure").labels[:1300], truth)
    assert adjusted_rand_score(truth, cluster(features, 3).labels[:1300]) < 0.6


@pytest.mark.parametrize(("width", "count"), [(2, 256), (16, 100), (16, 1000), (200, 60)])
def test_condense_is_nearly_as_good_as_ward(width, count):
    rows = scattered(50, width, 2000)[0]
    cells = condense(Features.of_rows(rows), count)
    assert set(cells) == set(range(count))
    exact = hierarchy.fcluster(hierarchy.linkage(rows, "ward"), count, "maxclust")
    assert squared_error(rows, cells) < 1.1 * squared_error(rows, exact)


def test_condense_takes_many_entries_copies_and_extremes():
    rows, truth = around(SQUARE, 100_000)
    assert same(condense(Features.of_rows(rows), 4), truth)
    assert condense(Features.of_rows(np.ones((3000, 2))), 7).max() == 6
    assert condense(Features.of_rows(1.1 ** np.arange(2000.0)[:, None]), 9).max() == 8
    assert condense(Features.of_rows(np.eye(3)), 5).tolist() == [0, 1, 2]


@pytest.mark.parametrize("method", ["auto", "graph", "hdbscan", "gmm"])
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(24))
def test_many_awkward_entries_give_clusters_and_finite_evidence(method, seed):
    random = np.random.default_rng(seed)
    shape = int(random.choice([61, 130, 400])), int(random.choice([1, 2, 9, 70]))
    rows = [
        np.ones(shape),
        random.integers(0, 2, shape) * 1.0,
        random.normal(size=shape) * (random.random(shape) < 0.02),
        np.exp(random.normal(0, 12, shape)),
        random.normal(size=shape) + 1e9 * random.integers(2, size=(shape[0], 1)),
        random.normal(size=(shape[0], 1)) * np.ones(shape) * 1e-80,
    ][seed % 6]
    weight = random.lognormal(sigma=random.choice([0, 8]), size=shape[0]) * random.choice([1e-9, 1, 1e9])
    features = Features.complete(weight, rows, rows.var(axis=0) * weight[:, None] * random.choice([0, 0, 0.01]))
    previous = random.integers(-1, 4, shape[0]) if seed % 2 else None
    for wanted in "auto", 3:
        found = cluster(features, wanted, method=method, previous=previous, most=5)
        assert set(found.labels) - {-1} == set(range(found.n_clusters)) and wanted in ("auto", found.n_clusters)
        json.dumps(found.evidence, allow_nan=False)
