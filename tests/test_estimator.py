import copy
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy.cluster.hierarchy import is_valid_linkage
from scipy.spatial.distance import cdist
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from birchstream import Birch
from tests.streams import blobs

ROWS, TRUTH = blobs()
ORDER = "The check shuffles the weighted rows, and the columns of transform follow the order in which rows arrived."


@parametrize_with_checks(
    [Birch()],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": ORDER for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "rows",
    [ROWS + 1.7e9, (ROWS + 1e5).astype(np.float32), ROWS * 1e-3, ROWS * 1e3, ROWS * 1e-60, ROWS * 1e60],
)
@pytest.mark.parametrize("max_leaves", [None, 50])
def test_any_origin_and_any_units(rows, max_leaves):
    assert adjusted_rand_score(TRUTH, Birch(max_leaves=max_leaves).fit_predict(rows)) == 1


@pytest.mark.parametrize("threshold", ["auto", 0.5])
def test_copies_make_one_entry(threshold):
    model = Birch(threshold=threshold).fit(np.full((2000, 2), 1234.567, np.float32))
    assert model.subcluster_weights_.tolist() == [2000]


@pytest.mark.parametrize("branching", [2, 64])
def test_a_deep_tree_survives_pickle_and_deepcopy(branching):
    rows = np.arange(10_000.0)[:, None]
    model = Birch(3, threshold=0.1, branching_factor=branching).fit(rows)
    assert len(model.subcluster_centers_) == 10_000
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(twin.subcluster_centers_, model.subcluster_centers_)
        np.testing.assert_array_equal(twin.predict(rows), model.labels_)


@pytest.mark.parametrize(("value", "word"), [(1e307, "1e\\+307"), (np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named_and_changes_nothing(value, word):
    model, bad = Birch().fit(ROWS), ROWS.copy()
    before, bad[1500, 1] = pickle.dumps(model), value
    for call in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=f"{word} at row 1500, column 1"):
            call(bad)
    assert pickle.dumps(model) == before


def test_takes_the_usual_kinds_of_matrix():
    whole = np.round(ROWS * 100).astype(int)
    expected = Birch(4).fit(whole.astype(float))
    for rows in (whole, whole.tolist(), pd.DataFrame(whole), np.asfortranarray(whole), scipy.sparse.csr_array(whole)):
        np.testing.assert_array_equal(Birch(4).fit(rows).subcluster_centers_, expected.subcluster_centers_)
    assert expected.partial_fit(np.empty((0, 2))).subcluster_weights_.sum() == 2000
    assert expected.labels_.shape == (0,)


def test_partial_fit_labels_the_last_batch_and_keeps_no_reference():
    model = Birch(4, max_leaves=100).partial_fit(ROWS[:700])
    batch = ROWS[700:].copy()
    reference = weakref.ref(batch)
    model.partial_fit(batch)
    del batch
    assert reference() is None
    assert adjusted_rand_score(TRUTH[700:], model.labels_) == 1
    np.testing.assert_array_equal(model.subcluster_centers_, Birch(max_leaves=100).fit(ROWS).subcluster_centers_)


def test_small_batches_give_the_same_model_and_a_bad_one_changes_nothing():
    rows, truth = blobs(20_000)
    model = Birch(4, max_leaves=100)
    for piece in np.array_split(rows, 300):
        model.partial_fit(piece)
        with pytest.raises(ValueError, match="NaN"):
            model.partial_fit(np.full((2, 2), np.nan))
    model = pickle.loads(pickle.dumps(model))
    assert adjusted_rand_score(truth[-len(piece) :], model.labels_) == 1
    np.testing.assert_array_equal(model.subcluster_centers_, Birch(max_leaves=100).fit(rows).subcluster_centers_)


def test_a_weight_is_so_many_copies():
    weights = np.arange(200) % 4
    weighted, repeated = Birch(4).fit(ROWS[:200], sample_weight=weights), Birch(4).fit(ROWS[:200].repeat(weights, 0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert len(weighted.labels_) == 200


def test_set_params_keeps_the_tree():
    model = Birch(4).fit(ROWS)
    entries = model.subcluster_centers_
    model.set_params(n_clusters=2, method="ward")
    assert model.n_clusters_ == len(set(model.labels_)) == 2
    assert model.subcluster_centers_ is entries
    assert is_valid_linkage(model.linkage_)
    assert len(model.set_params(max_leaves=40).partial_fit(ROWS).subcluster_centers_) <= 40
    assert model.subcluster_weights_.sum() == 4000
    with pytest.raises(ValueError, match="metric"):
        model.set_params(metric="cosine").partial_fit(ROWS)


def test_other_ways_to_give_the_clusters():
    assert Birch(None, threshold=0.5).fit(ROWS).n_clusters_ > 4
    assert adjusted_rand_score(TRUTH, Birch(AgglomerativeClustering(4), threshold=0.5).fit_predict(ROWS)) == 1
    assert Birch(method="single", distance_threshold=3).fit(ROWS).n_clusters_ == 4
    assert not hasattr(Birch(compute_labels=False).fit(ROWS), "labels_")


def test_a_threshold_bounds_the_radius_or_the_diameter():
    by_radius, by_diameter = (Birch(threshold=0.3, threshold_on=on).fit(ROWS) for on in ("radius", "diameter"))
    assert by_radius.subcluster_radii_.max() <= 0.3 < by_radius.subcluster_features_.diameter.max()
    assert by_diameter.subcluster_features_.diameter.max() <= by_diameter.threshold_ == 0.3


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics_agree_with_scipy(metric):
    rows, truth = blobs(centers=np.eye(5)[:3] * 10, spread=1)
    rows *= np.random.default_rng(0).uniform(0.1, 100, (len(rows), 1))
    model = Birch(3, metric=metric, max_leaves=100).fit(rows)
    assert adjusted_rand_score(truth, model.labels_) == 1
    np.testing.assert_allclose(model.transform(rows), cdist(rows, model.subcluster_centers_, metric), atol=1e-9)


def test_merge_equals_seeing_both_parts():
    model = Birch(4).partial_fit(ROWS[TRUTH < 2]).merge(Birch().partial_fit(ROWS[TRUTH >= 2]))
    assert adjusted_rand_score(TRUTH, model.predict(ROWS)) == 1
    with pytest.raises(ValueError, match="2 and 1 features"):
        model.merge(Birch().fit(ROWS[:, :1]))


def test_refine_reaches_the_cost_of_k_means_on_the_rows():
    rows = np.sort(np.random.default_rng(0).normal(size=(5000, 2)), axis=0) + blobs(5000)[0] / 3
    model = Birch(8, max_leaves=20).fit(rows)
    rough = cdist(rows, model.cluster_centers_, "sqeuclidean").min(axis=1).sum()
    best = KMeans(8, init=model.cluster_centers_, n_init=1).fit(rows).inertia_
    refined = cdist(rows, model.refine(rows).cluster_centers_, "sqeuclidean").min(axis=1).sum()
    assert refined < min(rough, best * 1.01)
    assert Birch(8, method="ward", max_leaves=20).fit(rows).refine(rows).subcluster_weights_.sum() == 5000


def test_in_a_pipeline():
    assert adjusted_rand_score(TRUTH, make_pipeline(StandardScaler(), Birch()).fit_predict(ROWS * [1, 1000])) == 1


def test_strange_rows_score_lower():
    usual, strange = Birch().fit(ROWS).score_samples([[0, 0], [5, 30]])
    assert strange < usual


@pytest.mark.parametrize("wrong", [{"n_clusters": 0}, {"method": "best"}, {"threshold": -1}, {"n_jobs": 0}])
def test_a_bad_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        Birch(**wrong).fit(ROWS)


@pytest.mark.parametrize("options", [{"n_clusters": 8}, {}, {"n_clusters": 8, "method": "gmm"}, {"method": "graph"}])
def test_labels_hold_between_batches(options):
    rows, truth = blobs(16_000, centers=np.eye(8) * 12, spread=1)
    model = Birch(**options)
    labels = np.concatenate([model.partial_fit(batch).labels_ for batch in np.split(rows, 16)])
    assert adjusted_rand_score(truth, labels) == 1
    np.testing.assert_array_equal(model.predict(rows), labels)


def test_labels_hold_where_many_answers_are_as_good():
    rows, model = np.random.default_rng(0).normal(size=(40_000, 5)), Birch(10)
    labels = np.concatenate([model.partial_fit(batch).labels_ for batch in np.split(rows, 20)])
    assert np.mean(labels == model.predict(rows)) > 0.7


def test_a_new_group_takes_the_next_label_and_fit_starts_afresh():
    model = Birch().partial_fit(ROWS)
    before, far = model.predict(ROWS), np.random.default_rng(0).normal(size=(5000, 2)) / 2 + 40
    assert set(model.partial_fit(far).labels_) == {4}
    np.testing.assert_array_equal(model.predict(ROWS), before)
    assert model.fit(np.vstack([ROWS, far])).labels_[-1] == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_have_the_precision_of_the_rows(dtype):
    rows = ROWS.astype(dtype)
    model = Birch(4, method="gmm").partial_fit(rows).partial_fit(rows)
    results = model.cluster_centers_, model.subcluster_centers_, model.transform(rows), model.predict_proba(rows)
    assert {result.dtype for result in results} == {np.dtype(dtype)}
