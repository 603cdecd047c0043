import numpy as np
import pytest
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_circles
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score

from birchstream import Birch
from birchstream.macro import cluster, prototypes
from birchstream.macro.louvain import Graph, communities, modularity
from birchstream.macro.neighbours import neighbours
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest
from tests.macro.shapes import around, curves, leaves, same


@pytest.mark.parametrize(("count", "width"), [(2, 1), (11, 3), (17, 70), (1000, 2), (3000, 20)])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 1), (0, 1e-90)])
def test_neighbours_are_nearly_those_of_a_full_search(count, width, offset, unit):
    points, few = np.random.default_rng(0).normal(size=(count, width)), min(10, count - 1)
    table = cdist(points, points) + np.diag(np.full(count, np.inf))
    nearest, distance = neighbours(points * unit + offset, few)
    np.testing.assert_allclose(distance / unit, np.take_along_axis(table, nearest, axis=1), rtol=2e-3)
    assert np.mean(distance / unit <= 1.001 * np.sort(table, axis=1)[:, few - 1 : few]) > 0.99
    assert np.array_equal(neighbours(points * unit + offset, few, 7)[0], nearest[::7])


def cliques(count, size):
    """A ring of cliques, in each of which one node has given up an edge to link to the next."""
    nodes = np.arange(count * size)
    nearest = nodes[:, None] // size * size + (nodes[:, None] + np.arange(1, size)) % size
    nearest[::size, 0] = (nodes[::size] + size) % len(nodes)
    return Graph.of(nearest, np.ones(nearest.shape)), nodes // size


@pytest.mark.parametrize("count", [3, 300])
def test_small_communities_are_found_in_a_graph_of_any_size(count):
    graph, truth = cliques(count, 8)
    assert same(communities(graph, 0.05), truth)


def test_modularity_and_worth_are_as_defined():
    graph, truth = cliques(6, 8)
    assert modularity(graph) == pytest.approx(1 - 1 / 56 - 1 / 6)
    assert graph.worth(truth, 0.05) == pytest.approx(0.05 * np.log2(6) - 1 / 56)


def test_no_single_move_improves_the_communities():
    nearest = neighbours(np.random.default_rng(0).random((150, 2)), 5)[0]
    graph = Graph.of(nearest, np.random.default_rng(1).random(nearest.shape))
    labels = communities(graph, 0.05)
    moves = {(node, label) for node, label in zip(graph.origins, labels[graph.ends], strict=True)}
    best = max(graph.worth(np.where(np.arange(150) == node, label, labels), 0.05) for node, label in moves)
    assert labels.max() > 2 and best <= graph.worth(labels, 0.05) + 1e-4


def test_a_given_count_follows_shapes_and_handwriting():
    rows, truth = make_circles(1500, noise=0.05, factor=0.5, random_state=0)
    assert adjusted_rand_score(truth, Birch(2, method="graph").fit_predict(rows)) > 0.99
    rows, truth = load_digits(return_X_y=True)
    assert adjusted_mutual_info_score(truth, Birch(10, method="graph").fit_predict(rows)) > 0.85


def test_bent_groups_among_each_other_are_told_apart():
    rows, truth = curves(20, 30_000)
    graph, kmeans = (Birch(20, method=method).fit_predict(rows) for method in ("graph", "kmeans"))
    assert adjusted_rand_score(truth, graph) > 0.85 > 0.6 > adjusted_rand_score(truth, kmeans)


def test_broader_and_finer_answers_nest_in_one_hierarchy():
    entries = leaves(curves(20, 10_000)[0])
    chosen = cluster(entries, "auto", method="graph")
    assert same(hierarchy.fcluster(chosen.linkage, 2, "distance"), chosen.labels)
    assert same(cluster(entries, None, method="graph", distance_threshold=2).labels, chosen.labels)
    coarser = np.zeros(len(entries))
    for count in 3, chosen.n_clusters, 200:
        finer = cluster(entries, count, method="graph").labels
        assert len(set(zip(coarser, finer, strict=True))) == count
        coarser = finer


def test_a_row_that_is_repeated_very_often_is_a_community():
    rows = np.vstack([around([np.zeros(8)], 1000, 1.0)[0], np.full((1, 8), 4.0)])
    labels = cluster(Features.of_rows(rows, np.append(np.ones(1000), 500)), "auto", method="graph").labels
    assert np.count_nonzero(labels == labels[-1]) < 20


def test_prototypes_are_few_and_label_rows_as_all_the_entries_do():
    rows = curves(20, 30_000)[0]
    entries = leaves(rows)
    labels = cluster(entries, 20, method="graph").labels
    labels[::50] = -1
    few, every = prototypes(entries, labels, np.ones(6)), np.flatnonzero(labels >= 0)
    found = [labels[some][Nearest(entries.mean[some]).find(rows)[0]] for some in (few, every)]
    assert len(few) < len(every) / 3 and set(found[0]) == set(range(20)) and np.mean(found[0] == found[1]) > 0.96
