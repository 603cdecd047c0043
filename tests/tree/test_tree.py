import pickle

import numpy as np
import pytest

from birchstream.tree.assignments import Assignments
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.nearest import Nearest
from birchstream.tree.tree import Tree
from tests.tree import naive


def scenario(seed):
    """A tree's settings, and rows of some awkward kind for it."""
    random = np.random.default_rng(seed)
    count, width = int(random.choice([1, 70, 3000, 9000])), int(random.choice([1, 2, 7, 8, 9, 33]))
    rows = random.normal(size=(count, width))
    rows = [
        rows + 10 * random.integers(5, size=(count, 1)),
        np.sort(rows, axis=0),
        np.round(rows),
        random.standard_cauchy(rows.shape),
        rows * 1e-9 + 3,
        rows * 1e40,
    ][seed % 6]
    if nulls := seed % 4 == 3:
        rows[:, 1:][random.random((count, width - 1)) < 0.2] = np.nan
    threshold = None if seed % 5 else float(np.nanstd(rows)) / 4
    settings = {
        "max_leaves": int(random.choice([1, 2, 5, 60, 500])) if threshold is None or seed % 2 else None,
        "threshold": threshold,
        "branching": int(random.choice([2, 3, 4, 16, 17, 64, 300])),
    }
    return rows, random.uniform(0.1, 5, count) if seed % 3 == 0 else np.ones(count), nulls, settings


def grown(rows, weights, nulls, settings, size=10**9, threads=1):
    tree = Tree(rows.shape[1], **settings)
    for start in range(0, len(rows), size):
        piece = rows[start : start + size]
        tree.add(piece, weights[start : start + size], nulls=nulls and np.isnan(piece).any(), threads=threads)
    return tree


def assert_sound(tree):
    """Walk the nodes: balanced, within the fan-out, and holding each entry once."""
    structure = tree.finished().structure
    arrays, found = structure.arrays, []
    pending = [arrays.counts[2]]
    while pending:
        node = pending.pop()
        children = arrays.child[node, : arrays.size[node]]
        assert 1 <= len(children) <= structure.branching
        if arrays.level[node] == 0:
            found += children.tolist()
        else:
            assert (arrays.level[children] == arrays.level[node] - 1).all()
            assert (arrays.parent[children] == node).all()
            pending += children.tolist()
    assert sorted(found) == list(range(len(structure)))
    assert tree.max_leaves is None or len(structure) <= tree.max_leaves


def assert_summarises(features, rows, weights):
    whole, present = features.whole, ~np.isnan(rows) * weights[:, None]
    seen = present.sum(axis=0) > 0
    mean = np.nansum(rows * weights[:, None], axis=0)[seen] / present.sum(axis=0)[seen]
    ssd = np.nansum((rows[:, seen] - mean) ** 2 * weights[:, None], axis=0)
    np.testing.assert_allclose(whole.weight, weights.sum(), rtol=1e-10)
    np.testing.assert_allclose(whole.present[0], present.sum(axis=0), rtol=1e-10)
    np.testing.assert_allclose(whole.mean[0, seen], mean, rtol=1e-9, atol=1e-9 * np.nanstd(rows))
    np.testing.assert_allclose(whole.ssd[0, seen], ssd, rtol=1e-4, atol=1e-24 * np.nanmax(rows**2))


@pytest.mark.parametrize("seed", range(90))
def test_a_tree_is_sound_and_conserves_its_rows(seed):
    rows, weights, nulls, settings = scenario(seed)
    tree = grown(rows, weights, nulls, settings)
    assert_sound(tree)
    assert_summarises(tree.leaves(), rows, weights)
    if settings["threshold"] is not None and not nulls:
        assert tree.leaves().radius.max() <= tree.finished().threshold * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(30))
def test_entries_do_not_depend_on_batches_threads_reads_or_restarts(seed):
    rows, weights, nulls, settings = scenario(seed)
    expected = grown(rows, weights, nulls, settings).leaves()
    interrupted = Tree(rows.shape[1], **settings)
    for start in range(0, len(rows), 777):
        interrupted.add(rows[start : start + 777], weights[start : start + 777], nulls=nulls)
        interrupted.leaves()
        interrupted = pickle.loads(pickle.dumps(interrupted))
    for tree in (interrupted, grown(rows, weights, nulls, settings, size=3)):
        for found, wanted in zip(tree.leaves().arrays, expected.arrays, strict=True):
            np.testing.assert_array_equal(found, wanted)


def test_threads_give_the_same_entries():
    rows = np.random.default_rng(0).normal(size=(150_000, 20))
    one, four = (grown(rows, np.ones(len(rows)), False, {}, threads=threads).leaves() for threads in (1, 4))
    np.testing.assert_array_equal(one.mean, four.mean)
    np.testing.assert_array_equal(one.ssd, four.ssd)


@pytest.mark.parametrize("on_diameter", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_agrees_with_a_plain_birch(seed, on_diameter):
    random = np.random.default_rng(seed)
    rows, weights = random.normal(size=(250, 3)), random.integers(1, 4, 250).astype(float)
    entries = naive.birch(rows.tolist(), weights, 0.5, naive.diameter if on_diameter else naive.radius)
    settings = {"threshold": 0.5, "on_diameter": on_diameter, "max_leaves": None, "branching": 256}
    found = grown(rows, weights, False, settings).leaves()
    np.testing.assert_allclose(found.mean, [naive.centroid(entry) for entry in entries], atol=1e-12)
    np.testing.assert_allclose(found.radius, [naive.radius(entry) for entry in entries], atol=1e-9)
    np.testing.assert_allclose(found.diameter, [naive.diameter(entry) for entry in entries], atol=1e-9)
    count, linear, squares = found.classic()
    np.testing.assert_allclose(count, [sum(weight for weight, _ in entry) for entry in entries])
    np.testing.assert_allclose(linear, [sum(weight * np.array(row) for weight, row in entry) for entry in entries])
    np.testing.assert_allclose(squares, [sum(weight * np.dot(row, row) for weight, row in entry) for entry in entries])


@pytest.mark.parametrize("seed", range(24))
def test_merging_adds_two_trees(seed):
    rows, weights, nulls, settings = scenario(seed)
    rows, weights = np.concatenate([rows, rows[::-1] * 2]), np.tile(weights, 2)
    half = len(rows) // 2
    tree = grown(rows[:half], weights[:half], nulls, settings)
    tree.merge(grown(rows[half:], weights[half:], nulls, settings))
    assert_sound(tree)
    assert_summarises(tree.leaves(), rows, weights)


def test_a_trail_finds_each_row_in_its_entry_after_rebuilds():
    rows = np.cumsum(np.random.default_rng(0).normal(size=(20_000, 3)), axis=0)
    tree, assignments = Tree(3, max_leaves=100), Assignments()
    for piece in np.array_split(rows, 7):
        tree.add(piece, assignments=assignments)
    found = tree.finished(assignments).structure.features()
    expected = Features.of_rows(rows).pooled(assignments.entries())
    assert tree.rebuilds > 5
    np.testing.assert_array_equal(found.weight, expected.weight)
    np.testing.assert_allclose(found.mean, expected.mean)


@pytest.mark.parametrize("seed", range(4))
def test_far_noise_does_not_collapse_dense_groups(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(scale=0.5, size=(60_000, 2)) + 10 * random.integers(2, size=(60_000, 2))
    rows[::5] = random.uniform(-1e6, 1e6, (12_000, 2))
    leaves = grown(rows, np.ones(len(rows)), False, {}).leaves()
    assert leaves.weight[leaves.radius < 2].sum() > 0.99 * 48_000


def test_tight_groups_far_apart_keep_their_detail():
    random = np.random.default_rng(0)
    rows, shift = random.normal(size=(40_000, 2)), random.integers(2, size=(40_000, 1))
    near, far = (grown(rows + gap * shift, np.ones(len(rows)), False, {}).leaves().error.sum() for gap in (100, 1e11))
    assert far < 1.3 * near


@pytest.mark.parametrize("gap", [0, 1e10])
def test_nearest_agrees_with_brute_force(gap):
    random = np.random.default_rng(0)
    points, rows = (random.normal(size=(n, 5)) + gap * random.integers(2, size=(n, 1)) for n in (700, 300))
    rows[::7, 2], scale = np.nan, random.uniform(0.5, 2, 5)
    distances = np.nansum(((rows[:, None] - points) * scale) ** 2, axis=2)
    index, distance = Nearest(points, scale).find(rows, nulls=True)
    np.testing.assert_allclose(distance, distances.min(axis=1), rtol=1e-4)
    np.testing.assert_allclose(distance, distances[np.arange(300), index])


def test_a_gap_is_filled_from_the_nearest_feature_and_has_no_weight():
    features = fill_gaps(Features.of_rows(np.array([[0, 5.0], [100, 7], [1, np.nan], [99, np.nan]])), np.ones(2))
    assert features.mean[:, 1].tolist() == [5, 7, 5, 7]
    assert features[np.array([0, 3])].whole.mean[0, 1] == 5


def wide_groups(width, count=1500):
    """Rows in 30 groups that lie in the first 20 columns, with faint noise in every column."""
    random = np.random.default_rng(width)
    groups, rows = random.integers(30, size=count), random.normal(scale=0.01, size=(count, width))
    rows[:, :20] += random.normal(scale=5, size=(30, 20))[groups]
    return rows, groups


@pytest.mark.parametrize("missing", ["nothing", "a column", "the last columns"])
@pytest.mark.parametrize("width", [1023, 1024, 1301])
def test_wide_rows_find_their_groups_whatever_the_batches(width, missing):
    rows, groups = wide_groups(width)
    if missing != "nothing":
        rows[600::3, np.s_[100:101] if missing == "a column" else np.s_[20:]] = np.nan
    settings, weights = {"threshold": 1.0, "branching": 40}, np.ones(len(rows))
    tree = grown(rows, weights, True, settings)
    assert_sound(tree)
    assert_summarises(tree.leaves(), rows, weights)
    assert sorted(tree.leaves().weight) == sorted(np.bincount(groups))
    restarted = pickle.loads(pickle.dumps(grown(rows[:1100], weights[:1100], True, settings, size=7)))
    restarted.add(rows[1100:], nulls=missing != "nothing", threads=2)
    np.testing.assert_array_equal(restarted.leaves().mean, tree.leaves().mean)


def test_folding_tells_indicator_columns_apart():
    rows = np.eye(2048)[np.tile(np.arange(0, 2048, 64), 50)]
    assert grown(rows, np.ones(len(rows)), False, {}).leaves().weight.tolist() == [50] * 32


def test_a_random_walk_gives_the_same_entries_whatever_the_batches_and_restarts():
    rows = np.random.default_rng(0).normal(size=(60_000, 4)).cumsum(axis=0)
    rows[30_000:, 0][::50] = np.nan
    weights, settings = np.ones(len(rows)), {"max_leaves": 100}
    whole, interrupted = grown(rows, weights, True, settings), Tree(4, **settings)
    for piece in np.array_split(rows, 77):
        interrupted.add(piece, nulls=bool(np.isnan(piece).any()))
        interrupted = pickle.loads(pickle.dumps(interrupted))
    assert_summarises(whole.leaves(), rows, weights)
    np.testing.assert_array_equal(interrupted.leaves().mean, whole.leaves().mean)
