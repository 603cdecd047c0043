"""HDBSCAN and Gaussian mixtures, against scikit-learn's with one row an entry, and on summaries."""

import numpy as np
import pytest
from sklearn.cluster import HDBSCAN
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from birchstream import Birch
from birchstream.macro import cluster
from birchstream.tree.features import Features
from tests.macro.shapes import SQUARE, around, same, scattered


def noisy(count, seed):
    random = np.random.default_rng(seed)
    rows, truth = make_moons(count, noise=0.06, random_state=seed)
    blob, strays = random.normal([4, 2], 0.4, (count // 3, 2)), random.uniform(-3, 6, (count // 10, 2))
    return np.vstack([rows, blob, strays]), np.r_[truth, np.full(len(blob), 2)]


@pytest.mark.parametrize("size", [None, 15, 40])
@pytest.mark.parametrize("seed", range(3))
def test_hdbscan_agrees_with_scikit_learn(size, seed):
    rows = noisy(600, seed)[0]
    ours = Birch(method="hdbscan", min_cluster_size=size, threshold=0).fit_predict(rows)
    # Mutual reachability has many ties, so scikit-learn's own answer varies with the order of the rows.
    orders = (np.random.default_rng(turn).permutation(len(rows)) for turn in range(5))
    answers = (HDBSCAN(size or 5, copy=True).fit_predict(rows[order])[np.argsort(order)] for order in orders)
    assert any(
        ours.max() == theirs.max()
        and np.mean((ours < 0) == (theirs < 0)) > 0.99
        and adjusted_rand_score(theirs, ours) > 0.98
        for theirs in answers
    )


def test_hdbscan_takes_a_weight_for_so_many_copies():
    rows = noisy(300, 0)[0]
    weight = np.random.default_rng(0).integers(1, 4, len(rows))
    ours = cluster(Features.of_rows(rows, weight), "auto", method="hdbscan", min_cluster_size=30).labels
    assert adjusted_rand_score(HDBSCAN(30, copy=True).fit_predict(rows.repeat(weight, 0)), ours.repeat(weight)) > 0.98


def test_hdbscan_needs_no_setting_on_a_summary():
    rows, truth = noisy(60_000, 0)
    order = np.random.default_rng(0).permutation(len(rows))
    model = Birch(method="hdbscan").fit(rows[order])
    labels = model.predict(rows)
    assert model.n_clusters_ == 3 and adjusted_rand_score(truth, labels[: len(truth)]) > 0.97
    assert np.mean(labels[len(truth) :] < 0) > 0.5


def slanted(count):
    rows, truth = around([[0, 0, 0], [0, 4, 0], [3, 0, 4]], count, 1.0, [0.5, 0.3, 0.2])
    return rows @ np.array([[4, 3, 0], [0, 1, 0], [1, 0, 1]]), truth


def fitted_from(model, rows, **options):
    means = model.cluster_centers_
    return GaussianMixture(len(means), means_init=means, tol=1e-6, random_state=0, **options).fit(rows)


@pytest.mark.parametrize(("count", "error"), [(1500, 0.005), (40_000, 0.02)])
def test_gmm_agrees_with_scikit_learn(count, error):
    rows, truth = slanted(count)
    model = Birch(3, method="gmm").fit(rows)
    probabilities, peer = model.predict_proba(rows), fitted_from(model, rows)
    assert np.abs(probabilities - peer.predict_proba(rows)).mean() < error
    assert np.array_equal(probabilities.argmax(axis=1), model.labels_)
    assert adjusted_rand_score(truth, model.labels_) > 0.85


def test_gmm_has_diagonal_covariances_in_many_columns():
    rows = scattered(3, 80, 900)[0] / 30 + np.random.default_rng(5).normal(size=(900, 80)) / 2
    model = Birch(3, method="gmm").fit(rows)
    peer = fitted_from(model, rows, covariance_type="diag")
    assert np.abs(model.predict_proba(rows) - peer.predict_proba(rows)).mean() < 0.005


def test_gmm_takes_constant_columns_copies_and_far_rows():
    rows, truth = around(SQUARE, 400, [0, 0.5, 0.5, 0.5])
    model = Birch(method="gmm").fit(np.c_[rows, np.ones(400)])
    assert same(model.labels_, truth)
    np.testing.assert_allclose(model.predict_proba([[1e90, 0, 7]]).sum(), 1)
    assert not hasattr(Birch(), "predict_proba")
