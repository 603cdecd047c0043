"""The default method: what it takes for one cluster, for compact groups and for communities, and how steady it is."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from birchstream import Birch
from birchstream.macro import cluster
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest
from birchstream.tree.tree import Tree
from tests.macro.shapes import SQUARE, around, curves, leaves, scattered

DRAWS = {
    "gaussian": lambda random, shape: random.normal(size=shape) @ random.normal(size=(shape[1], shape[1])),
    "uniform": lambda random, shape: random.random(shape),
    "lognormal": lambda random, shape: random.lognormal(size=shape),
    "exponential": lambda random, shape: random.exponential(size=shape),
    "related and skewed": lambda random, shape: np.exp(
        (random.normal(size=shape) + random.normal(size=(shape[0], 1))) / 2
    ),
    "counts": lambda random, shape: random.poisson(2, shape) * 1.0,
}


@pytest.mark.parametrize("draw", DRAWS)
@pytest.mark.parametrize("width", [1, 2, 5, 12, 30, 100])
@pytest.mark.parametrize("rows", [500, 15_000])
def test_one_group_of_any_shape_is_one_cluster(draw, width, rows):
    assert Birch().partial_fit(DRAWS[draw](np.random.default_rng(width), (rows, width))).n_clusters_ == 1


@pytest.mark.parametrize("values", [2, 4, 8])
@pytest.mark.parametrize(("groups", "width"), [(1, 1), (1, 4), (4, 2)])
def test_an_unrelated_category_makes_no_clusters(values, groups, width):
    random, rows = np.random.default_rng(values), around(np.resize(SQUARE, (groups, width)), 20_000, 1.0)[0]
    assert (
        Birch().partial_fit(np.c_[rows, np.eye(values)[random.integers(values, size=len(rows))]]).n_clusters_ == groups
    )


@pytest.mark.parametrize(("count", "width"), [(3, 1), (15, 2), (50, 16), (30, 200)])
def test_compact_groups_go_to_kmeans_whatever_the_limit(count, width):
    centers = 12.0 * np.arange(count) if width == 1 else np.random.default_rng(2).uniform(-60, 60, (count, width))
    found = cluster(leaves(around(centers, 10_000, 1.0)[0]), "auto", method="auto", most=10)
    assert (found.n_clusters, found.by_center, found.evidence["method"]) == (count, True, "kmeans")


@pytest.mark.parametrize("make", [make_moons, lambda *given, **named: make_circles(*given, factor=0.5, **named)])
def test_other_shapes_go_to_the_graph(make):
    rows, truth = make(20_000, noise=0.05, random_state=0)
    model = Birch().fit(rows)
    assert model.evidence_["method"] == "graph" and adjusted_rand_score(truth, model.labels_) > 0.99


def test_handwriting_gives_its_digits_and_plain_evidence():
    rows, truth = load_digits(return_X_y=True)
    model = Birch().fit(rows)
    evidence = json.loads(json.dumps(model.evidence_, allow_nan=False))
    assert adjusted_mutual_info_score(truth, model.labels_) > 0.85
    assert evidence["likeness"] < evidence["structure_under"] and str(model.n_clusters_) in evidence["reason"]


def test_a_given_count_takes_the_kind_that_the_rows_call_for():
    rows, truth = make_moons(1500, noise=0.05, random_state=0)
    entries = leaves(rows)
    found = cluster(entries, 2, method="auto").labels[Nearest(entries.mean).find(rows)[0]]
    assert adjusted_rand_score(truth, found) == 1
    assert np.array_equal(Birch(2).fit_predict(rows), Birch(2, method="kmeans").fit_predict(rows))


@pytest.mark.parametrize(("bursts", "size"), [(5, 61), (25, 61), (2000, 1), (1, 2000)])
@pytest.mark.parametrize("distance", [30, 1000])
@pytest.mark.parametrize("wanted", ["auto", 3])
def test_a_percent_of_far_rows_leaves_three_groups_as_they_are(bursts, size, distance, wanted):
    random, (rows, truth) = np.random.default_rng(0), around(np.eye(4)[:3] * 8, 200_000, 1.0)
    places = random.normal(size=(bursts, 4))
    places *= distance * random.uniform(1, 3, (bursts, 1)) / np.linalg.norm(places, axis=1, keepdims=True)
    entries = leaves(random.permutation(np.vstack([rows, around(places, bursts * size, 1.0)[0]])))
    found = cluster(entries, wanted, method="auto")
    assert found.n_clusters == 3 + (wanted == "auto" and bursts == 1)
    assert adjusted_rand_score(truth[:5000], found.labels[Nearest(entries.mean).find(rows[:5000])[0]]) > 0.999


def test_a_far_group_gets_a_cluster_that_the_bulk_can_spare():
    entries = leaves(around([[0, 0], [9, 0], [300, 300]], 20_000, 1.0, [0.495, 0.495, 0.01])[0])
    assert np.bincount(cluster(entries, 3, method="auto").labels, entries.weight).min() == pytest.approx(200, abs=50)


def test_birch_gives_far_rows_a_cluster_too():
    model = Birch().fit(np.vstack([around(SQUARE, 4000)[0], [[900, 900]]]))
    assert model.n_clusters_ == 4 and model.labels_.min() == model.subcluster_labels_.min() == 0
    assert np.abs(model.cluster_centers_).max() < 10.1


def test_a_limit_gives_broader_groups_of_the_same_communities():
    entries = leaves(curves(40, 30_000)[0])
    fine, broad = (cluster(entries, "auto", method="auto", most=most) for most in (None, 12))
    assert fine.n_clusters > 30 and broad.n_clusters == 12
    assert len(set(zip(fine.labels, broad.labels, strict=True))) == fine.n_clusters + (fine.labels < 0).any()


@pytest.mark.parametrize("most", [None, 12])
def test_communities_hold_while_the_stream_stays_the_same(most):
    rows, tree, earlier, agreements = curves(30, 120_000)[0], Tree(6), None, []
    for batch in np.split(rows, 8):
        tree.add(batch)
        entries = tree.leaves()
        previous = earlier and earlier[1][earlier[0].find(entries.mean)[0]]
        found = cluster(entries, "auto", method="auto", previous=previous, most=most, effort="quick")
        if earlier:
            agreements.append(adjusted_rand_score(previous, found.labels))
        earlier = Nearest(entries.mean), found.labels
    assert np.mean(agreements) > 0.95


def test_a_new_group_is_noticed_despite_the_previous_clusters():
    rows = curves(12, 20_000)[0]
    before = leaves(rows)
    after = leaves(np.vstack([rows, around([np.full(6, 5.0)], 1000, 0.1)[0]]))
    previous = cluster(before, "auto", method="auto").labels[Nearest(before.mean).find(after.mean)[0]]
    labels, new = cluster(after, "auto", method="auto", previous=previous).labels, after.mean.min(axis=1) > 4
    assert labels[new].min() >= 0 and not set(labels[new]) & set(labels[~new])


def test_very_many_entries_are_condensed_for_the_graph():
    rows, truth = make_moons(12_000, noise=0.05, random_state=0)
    assert adjusted_rand_score(truth, Birch(threshold=0).fit_predict(rows)) > 0.99
    assert Birch(threshold=0).fit(scattered(5, 3, 12_000)[0]).n_clusters_ == 5


def test_a_flag_that_tells_which_fields_a_row_has_makes_clusters():
    random = np.random.default_rng(0)
    rows, kind = random.normal(size=(1500, 3)), random.integers(2, size=1500)
    rows[np.arange(1500), kind], rows[:, 2] = np.nan, 6 * kind
    assert adjusted_rand_score(kind, cluster(Features.of_rows(rows), "auto", method="auto").labels) == 1


def test_quick_refreshes_carry_broader_groups_on_for_a_while_if_they_fit():
    entries, options = leaves(curves(40, 30_000)[0]), {"method": "auto", "most": 12, "effort": "quick"}
    found, carried = cluster(entries, "auto", **options), []
    for _ in range(5):
        before, found = (
            found,
            cluster(entries, "auto", previous=found.labels, previous_evidence=found.evidence, **options),
        )
        carried.append(found.evidence.get("carried", 0))
        assert adjusted_rand_score(before.labels, found.labels) > 0.95
    assert carried == [1, 2, 3, 0, 1]
    other = leaves(np.random.default_rng(0).normal(size=(20_000, 6)))
    previous = found.labels[Nearest(entries.mean).find(other.mean)[0]]
    assert cluster(other, "auto", previous=previous, previous_evidence=found.evidence, **options).n_clusters == 1
