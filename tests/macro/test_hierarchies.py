"""Each hierarchy against an independent one."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import pdist

from birchstream.macro import cluster, dendrogram
from birchstream.tree.features import Features
from tests.macro import naive
from tests.macro.shapes import same, scattered

DATA = Path(__file__).parents[3] / "shared" / "data"
IN_SCIPY = ["single", "complete", "average", "centroid", "ward"]


def gaussian(count, width=3, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width))


def assert_hierarchy(linkage, expected):
    assert linkage[:, 2] == pytest.approx([height for height, _ in expected], rel=1e-12)
    assert sorted(map(sorted, naive.groups_of(linkage))) == sorted(sorted(group) for _, group in expected)


@pytest.mark.parametrize("method", IN_SCIPY)
@pytest.mark.parametrize(
    ("count", "width"), [(2, 1), (3, 2), (16, 5), (17, 1), (33, 9), (700, 2), (500, 16), (90, 300)]
)
def test_equals_scipy(method, count, width):
    rows = gaussian(count, width)
    found = dendrogram(Features.of_rows(rows), method)
    np.testing.assert_allclose(found, hierarchy.linkage(rows, method), rtol=1e-11)


@pytest.mark.parametrize("method", ["single", "complete", "average"])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_heights_equal_scipy(method, metric):
    rows = gaussian(80, 7) + 1
    unit = rows - rows.mean(axis=1, keepdims=True) * (metric == "correlation")
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    found = dendrogram(Features.of_rows(unit), method, metric)
    np.testing.assert_allclose(found, hierarchy.linkage(rows, method, metric), rtol=1e-9)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", ["gaac", "diana"])
def test_equals_the_plain_version(method, seed):
    rows = gaussian(35, seed=seed)
    assert_hierarchy(dendrogram(Features.of_rows(rows), method), getattr(naive, method)(rows))


def test_cure_equals_the_plain_version(monkeypatch):
    monkeypatch.setattr("birchstream.macro.cure._REPRESENTATIVES", 4)
    rows = gaussian(26)
    assert_hierarchy(dendrogram(Features.of_rows(rows), "cure"), naive.cure(rows, 4, 0.25))


@pytest.mark.skipif(not DATA.is_dir(), reason="needs R's results in ../shared/data")
def test_equals_r():
    compared = 0
    for case in json.loads((DATA / "rcluster_reference.json").read_text()):
        if case["call"] in ("diana(euclidean)", "agnes(average, euclidean)"):
            table = pq.read_table(DATA / f"{case['dataset']}.parquet").drop_columns("label")
            rows = np.column_stack(table.columns).astype(float)
            found = dendrogram(Features.of_rows(rows), "diana" if "diana" in case["call"] else "average")
            assert found[:, 2] == pytest.approx(sorted(case["height"]), rel=1e-5)
            merges = np.array(case["merge"])
            theirs = naive.groups_of(np.where(merges < 0, -merges - 1, merges + len(rows) - 1))
            assert naive.groups_of(found)[-10:] == theirs[-10:]
            compared += 1
    assert compared == 4


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("method", [*IN_SCIPY, "gaac", "diana", "bisect", "kmeans"])
def test_a_weight_equals_copies(method, seed):
    rows, weight = gaussian(30, seed=seed), np.random.default_rng(seed).integers(1, 6, 30)
    weighted = cluster(Features.of_rows(rows, weight), 4, method=method)
    copied = cluster(Features.of_rows(rows.repeat(weight, axis=0)), 4, method=method)
    assert np.array_equal(weighted.labels.repeat(weight), copied.labels)
    if method not in ("kmeans", "bisect"):
        assert weighted.linkage[:, 2] == pytest.approx(copied.linkage[-29:, 2])


def test_ward_is_exact_on_a_summary():
    rows = gaussian(200)
    whole = hierarchy.linkage(rows, "ward")
    summary = Features.of_rows(rows).pooled(hierarchy.fcluster(whole, 20, "maxclust") - 1)
    assert dendrogram(summary, "ward")[:, 2] == pytest.approx(whole[-19:, 2])


def test_the_spread_of_entries_counts():
    rows = gaussian(40, 5)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    halves = Features.of_rows(rows).pooled(np.arange(40) // 20)
    between = 1 - (rows[:20] @ rows[20:].T).mean()
    assert dendrogram(halves, "average", "cosine")[0, 2] == pytest.approx(between)
    assert dendrogram(halves, "gaac", "cosine")[0, 2] == pytest.approx(pdist(rows, "cosine").mean())


def test_ward_weighs_its_entries():
    features = Features.of_rows(np.array([[0.0], [4.0], [10.0]]), np.array([1000, 1000, 1]))
    assert cluster(features, 2, method="ward").labels.tolist() == [1, 0, 0]


def test_an_inversion_does_not_lose_a_cluster():
    features = Features.of_rows(np.array([[0, 4], [3, 3], [1, 0], [5, 4]]))
    found = cluster(features, 2, method="centroid")
    low, middle, last = found.linkage[:, 2]
    assert (found.n_clusters, last < middle) == (2, True)
    cuts = [cluster(features, None, method="centroid", distance_threshold=at).n_clusters for at in (low, last, middle)]
    assert cuts == [3, 3, 1]


def test_ties_go_to_the_groups_that_sort_first():
    rows = np.random.default_rng(0).integers(0, 5, (30, 2)).astype(float)
    rows = rows[np.lexsort(rows.T[::-1])]
    found = dendrogram(Features.of_rows(rows), "complete")
    assert naive.groups_of(found) == [group for _, group in naive.complete(rows)]


@pytest.mark.parametrize("method", ["single", "complete", "average", "ward", "gaac", "diana", "bisect", "chameleon"])
def test_a_cut_by_height_equals_scipys(method):
    features = Features.of_rows(scattered(6, 3, 200)[0])
    linkage = dendrogram(features, method)
    for height in linkage[-9:-7, 2].mean(), linkage[-3, 2], np.inf:
        found = cluster(features, None, method=method, distance_threshold=height)
        assert same(found.labels, hierarchy.fcluster(linkage, height, "distance"))
