import numpy as np
import pytest
from scipy.spatial.distance import cdist

from birchstream.macro import cluster, find_noise, reach
from birchstream.tree.features import Features
from tests.macro.shapes import SQUARE, around, leaves, same, scattered


def reach_of(features, labels):
    return reach(features, labels, features.pooled(labels), np.ones(features.width))


@pytest.mark.parametrize("rows", [50, 2000])
@pytest.mark.parametrize("unit", [1.0, 1e-6, 1e6])
def test_one_far_row_is_noise(rows, unit):
    blobs, truth = around(SQUARE, rows)
    features = Features.of_rows(np.vstack([blobs, [[1e6, 1e6]]]), np.full(rows + 1, unit))
    noise = find_noise(features, unit)
    assert np.flatnonzero(noise).tolist() == [rows]
    assert same(cluster(features[~noise], 4).labels, truth)


@pytest.mark.parametrize("width", [2, 16, 100])
@pytest.mark.parametrize("strays", [20, 200, 550])
def test_a_far_uniform_background_is_noise(width, strays):
    blobs = scattered(4, width, 2000)[0]
    background = np.random.default_rng(0).uniform(-2000, 2000, (strays, width))
    noise = find_noise(Features.of_rows(np.vstack([blobs, background])))
    assert not noise[:2000].any() and noise[2000:].mean() > 0.98


@pytest.mark.parametrize("width", [1, 2, 16, 100])
@pytest.mark.parametrize("rows", [1, 3, 12, 50, 2000, 50_000])
def test_gaussians_have_no_noise(rows, width):
    for groups in 1, 4:
        assert not find_noise(leaves(scattered(groups, width, rows)[0])).any()


@pytest.mark.parametrize(
    ("bulk", "other"),
    [
        pytest.param(around(SQUARE, 96_000)[0], around([[300, 300]], 74)[0], id="small, dense and far"),
        pytest.param(around(SQUARE, 9000)[0], around([[3000, 0]], 500, 200.0)[0], id="loose and apart"),
        pytest.param(np.zeros((9000, 2)), around([[3, 3]], 1000, 1.0)[0], id="beside copies"),
        pytest.param(around([[0, 0]], 5000, 0.05)[0], around([[0, 0]], 5000, 1.0)[0], id="around a tight core"),
    ],
)
def test_a_real_group_is_not_noise(bulk, other):
    assert not find_noise(leaves(np.vstack([bulk, other]))).any()


@pytest.mark.parametrize("method", ["kmeans", "single"])
def test_reach_holds_new_rows_of_a_cluster_and_no_far_one(method):
    features = leaves(around(SQUARE, 5000)[0], 200)
    found = cluster(features, 4, method=method)
    points, labels = (
        (features.pooled(found.labels).mean, range(4)) if found.by_center else (features.mean, found.labels)
    )
    distances = cdist(np.vstack([around(SQUARE, 5000, seed=1)[0], [[5, 5], [500, 0]]]), points, "sqeuclidean")
    beyond = distances.min(axis=1) > reach_of(features, found.labels)[np.array(labels)[distances.argmin(axis=1)]]
    assert np.flatnonzero(beyond).tolist() == [5000, 5001]


def test_reach_leaves_out_noise_and_gives_copies_some_room():
    features = Features.of_rows(np.array([[0.0], [10.0], [1e6]]), np.array([100, 100, 1]))
    limits = reach_of(features, np.array([0, 1, -1]))
    assert len(limits) == 2 and (limits > 0).all() and (limits < 25).all()
