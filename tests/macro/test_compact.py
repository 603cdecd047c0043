import json

import numpy as np
import pytest

from birchstream.macro import cluster
from birchstream.tree.features import Features
from birchstream.tree.tree import Tree
from tests.macro.shapes import SQUARE, around, leaves, scattered


def count(rows, previous=None):
    return cluster(leaves(rows), "auto", previous_k=previous, effort="quick").n_clusters


@pytest.mark.parametrize("width", [1, 2, 16, 200])
@pytest.mark.parametrize("rows", [1, 2, 3, 50, 10_000])
def test_one_gaussian_is_one_cluster(rows, width):
    random = np.random.default_rng(0)
    assert count(random.normal(size=(rows, width)) @ random.normal(size=(width, width))) == 1


@pytest.mark.parametrize("width", [1, 2, 6])
@pytest.mark.parametrize("draw", ["lognormal", "exponential", "poisson", "uniform"])
def test_one_skewed_flat_or_discrete_group_is_not_shattered(draw, width):
    assert count(getattr(np.random.default_rng(0), draw)(size=(20_000, width)) * 1.0) <= 2


def test_whole_numbers_are_not_each_a_cluster():
    assert count(np.random.default_rng(0).integers(0, 90, (20_000, 1)) * 1.0) == 1


GRID = 5.0 * np.indices((11, 11)).reshape(2, -1).T
ZIPF = np.arange(1, 21) ** -1.5 / (np.arange(1, 21) ** -1.5).sum()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(around([0, 8, 20], 3000, 1.0)[0], 3, id="one column"),
        pytest.param(around([[0, 0], [4, 0]], 5000, 1.0)[0], 2, id="touching"),
        pytest.param(around(SQUARE, 20)[0], 4, id="twenty rows"),
        pytest.param(around(SQUARE, sd=0.0)[0], 4, id="copies of four rows"),
        pytest.param(around(GRID, 40_000, 1.0)[0], 121, id="an overlapping grid"),
        pytest.param(scattered(150, 16, 20_000)[0], 150, id="many"),
        pytest.param(scattered(20, 384, 3000)[0], 20, id="wide"),
        pytest.param(scattered(100, 384, 5000)[0], 100, id="wide and many"),
        pytest.param(around(np.eye(20) * 20, 30_000, 1.0, ZIPF)[0], 20, id="unequal weights"),
        pytest.param(around([[0, 0], [30, 0], [30, 6]], 9000, [4, 0.5, 0.5])[0], 3, id="unequal spreads"),
        pytest.param(around(np.vstack([SQUARE, SQUARE + 1e5]), 4000)[0], 8, id="nested"),
    ],
)
def test_finds_the_number_of_groups(rows, expected):
    assert count(rows) == expected


@pytest.mark.parametrize("sd", [0.03, 0.15])
def test_unrelated_columns_shatter_nothing(sd):
    random, rows = np.random.default_rng(0), around(SQUARE / 5, 20_000, sd)[0]
    categories = [0.25 * np.eye(size)[random.integers(size, size=len(rows))] for size in (3, 8)]
    flag, counts = random.random(len(rows)) < 0.01, np.arcsinh(random.poisson(0.5, len(rows))) / 2
    for more in [categories[0]], [*categories, flag, np.ones(len(rows))], [counts], [random.normal(0, 0.6, len(rows))]:
        assert count(np.column_stack([rows, *more])) == 4


@pytest.mark.parametrize("entries", [50, 200])
@pytest.mark.parametrize("groups", [1, 4])
def test_a_coarse_summary_of_correlated_columns_is_not_shattered(groups, entries):
    rows = around(SQUARE[:groups], 20_000, 1.0)[0] @ np.random.default_rng(1).normal(size=(2, 30))
    assert cluster(leaves(rows, entries), "auto").n_clusters == groups


def test_categories_alone_are_the_clusters():
    assert count(0.25 * np.eye(3)[np.arange(900) % 3]) == 3


def test_the_evidence_is_plain_and_shows_the_choice():
    evidence = json.loads(json.dumps(cluster(Features.of_rows(around(SQUARE)[0]), "auto").evidence, allow_nan=False))
    assert evidence["k"][np.argmax(evidence["score"])] == evidence["peaks"][0] == 4
    assert evidence["separation"][0] == pytest.approx(10 / 0.5, rel=0.15)
    assert "4" in evidence["reason"]


@pytest.mark.parametrize("gap", [2.5, 3.0, 3.3, 3.6, 4.0])
def test_does_not_flap_on_a_steady_stream(gap):
    rows = around(np.vstack([SQUARE * 3, [[gap, 0], [30, 30 + gap]]]), 120_000, 1.0, np.full(6, 1 / 6))[0]
    tree, counts = Tree(2), [None]
    for batch in np.split(rows, 40):
        tree.add(batch)
        counts.append(cluster(tree.leaves(), "auto", previous_k=counts[-1], effort="quick").n_clusters)
    assert np.count_nonzero(np.diff(counts[1:])) <= 2 and 4 <= counts[-1] <= 6


@pytest.mark.parametrize("previous", [1, 3, 5, 40, 5000])
def test_follows_clear_births_and_ends(previous):
    assert count(around(SQUARE)[0], previous) == 4
