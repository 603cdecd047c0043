import numpy as np
import pytest
from sklearn import metrics

from birchstream.macro import METHODS, cluster, condense, stability, validity
from birchstream.tree.features import Features
from tests.macro.shapes import SQUARE, around, scattered


def by_scikit_learn(rows, labels):
    names = "silhouette", "calinski_harabasz", "davies_bouldin"
    return {name: getattr(metrics, f"{name}_score")(rows, labels) for name in names}


def test_equals_scikit_learn_on_rows_and_on_copies():
    rows, labels = scattered(5, 3, 600)
    labels[0], weight = 5, np.arange(600) % 3 + 1
    assert validity(Features.of_rows(rows), labels) == pytest.approx(by_scikit_learn(rows, labels))
    expected = by_scikit_learn(rows.repeat(weight, axis=0), labels.repeat(weight))
    assert validity(Features.of_rows(rows, weight), labels) == pytest.approx(expected)


@pytest.mark.parametrize("width", [2, 16])
def test_is_close_on_a_summary(width):
    rows, labels = scattered(5, width, 3000)
    cells = condense(Features.of_rows(rows), 400)
    summary = Features.of_rows(rows).pooled(cells)
    labels = cluster(summary, 5).labels
    found, expected = validity(summary, labels), by_scikit_learn(rows, labels[cells])
    assert found == pytest.approx(expected, rel=0.03)
    assert found["calinski_harabasz"] == pytest.approx(expected["calinski_harabasz"])


def test_many_entries_are_sampled_for_the_silhouette():
    rows, labels = around(SQUARE, 60_000, 2.0)
    expected = metrics.silhouette_score(rows[:4000], labels[:4000])
    assert validity(Features.of_rows(rows), labels)["silhouette"] == pytest.approx(expected, abs=0.02)


def test_is_undefined_for_one_cluster_and_leaves_out_noise():
    rows, labels = around(SQUARE, 100)
    assert set(validity(Features.of_rows(rows), labels * 0).values()) == {None}
    assert set(validity(Features.of_rows(rows), labels * 0 - 1).values()) == {None}
    found = validity(Features.of_rows(rows), labels - 1)
    assert found == pytest.approx(by_scikit_learn(rows[labels > 0], labels[labels > 0]))


@pytest.mark.parametrize("method", METHODS)
def test_real_clusters_are_stable_and_arbitrary_ones_are_not(method):
    blobs = Features.of_rows(around(SQUARE, 300)[0])
    assert stability(blobs, cluster(blobs, 4, method=method), method=method) == pytest.approx(np.ones(4), abs=0.01)
    cloud = Features.of_rows(np.random.default_rng(0).normal(size=(300, 3)))
    if method != "single":  # It finds the outermost rows, and finds them every time.
        assert stability(cloud, cluster(cloud, 6, method=method), method=method).mean() < 0.8
