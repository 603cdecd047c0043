"""The metric: what counts, what does not, and that the engine clusters well under it."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score

from birchstream import Engine
from birchstream.encoding import ColumnOptions, Encoder
from birchstream.tree.features import Features

ROWS = 6000
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 4, ROWS)
BLOBS = np.array([[0, 0], [0, 10], [10, 0], [10, 10]])[TRUTH] + RANDOM.normal(0, 0.5, (ROWS, 2))
UNRELATED = {
    "normal": RANDOM.normal(0, 1000, ROWS),
    "normal, as wide as the blobs": RANDOM.normal(0, 5, ROWS),
    "uniform": RANDOM.random(ROWS),
    "lognormal": RANDOM.lognormal(0, 2, ROWS),
    "count": RANDOM.poisson(1, ROWS),
    "mostly zero": RANDOM.exponential(50, ROWS) * (RANDOM.random(ROWS) < 0.1),
    "flag": RANDOM.random(ROWS) < 0.5,
    "rare flag": RANDOM.random(ROWS) < 0.02,
    "category": RANDOM.choice(["a", "b", "c"], ROWS),
}


def table_of(matrix, **more):
    return pa.table({f"x{number}": column for number, column in enumerate(matrix.T)} | more)


def scales_of(matrix, previous=None):
    encoder = Encoder.infer(table_of(np.zeros((1, matrix.shape[1]))), ColumnOptions())
    return encoder.scales(Features.of_rows(matrix), previous)


def agreement(table, truth, n_clusters):
    with Engine(n_clusters=n_clusters) as engine:
        engine.ingest(table)
        return adjusted_rand_score(truth, engine.clusters().predict(table))


def test_a_column_s_unit_is_its_spread_within_clusters():
    units = 1 / scales_of(np.column_stack([BLOBS * [1, 30], UNRELATED["normal"]])[:2000])
    assert units == pytest.approx([0.5, 15, 1000], rel=0.1)


def test_units_and_offsets_change_nothing():
    matrix, factors = np.column_stack([BLOBS * [1, 30], UNRELATED["count"]])[:2000], np.array([1e-30, 1e20, -3])
    assert scales_of((matrix + np.array([1e6, -40, 7])) * factors) * abs(factors) == pytest.approx(
        scales_of(matrix), rel=0.02
    )


def test_columns_that_spread_alike_share_a_unit():
    assert np.ptp(scales_of(BLOBS[:2000] * [1, 1.3])) == 0


@pytest.mark.parametrize(("share", "value"), [(0.001, 1e90), (0.05, -9999)])
def test_outliers_and_sentinels_do_not_set_the_unit(share, value):
    matrix = BLOBS[:2000] * [1, 30]
    matrix[: int(2000 * share), 0] = value
    assert 1 / scales_of(matrix) == pytest.approx([0.5, 15], rel=0.15)


def test_scales_stay_until_the_stream_moves():
    first = scales_of(BLOBS[:2000] * [1, 30])
    assert scales_of(BLOBS[2000:4000] * [1, 30], first) is first
    assert scales_of(BLOBS[2000:4000] * [1, 90], first) is not first


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    arrays(
        float,
        st.tuples(st.integers(0, 60), st.integers(1, 3)),
        elements=st.sampled_from([0.0, 1.0, np.nan, 1e100, -1e100, 1e-300]) | st.floats(-1e6, 1e6),
    )
)
@pytest.mark.filterwarnings("error")
def test_any_values_give_positive_finite_scales_and_a_transform_that_fits(matrix):
    scales = scales_of(matrix)
    assert np.all((scales > 0) & np.isfinite(np.square(np.nan_to_num(matrix) * scales).sum(axis=0)))
    table = table_of(matrix, y=np.zeros(len(matrix)))
    assert not np.isinf(Encoder.infer(table, ColumnOptions()).encode(table).rows).any()


@pytest.mark.parametrize("name", UNRELATED)
@pytest.mark.parametrize("n_clusters", [4, "auto"])
def test_an_unrelated_column_does_not_shatter_clusters(name, n_clusters):
    assert agreement(table_of(BLOBS * [1e-3, 1e4], z=UNRELATED[name]), TRUTH, n_clusters) > 0.95


@pytest.mark.parametrize("before", [0.0, None])
@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_a_column_counts_once_it_varies(before, unit):
    high = np.arange(ROWS) % 2
    late = [before] * 1500 + ((40 * high + np.random.default_rng(1).normal(size=ROWS)) * unit)[1500:].tolist()
    table = table_of(BLOBS, z=pa.array(late, pa.float64()))
    with Engine(n_clusters=8) as engine:
        engine.ingest(table)
        found = engine.clusters().predict(table[1500:])
    assert adjusted_rand_score((2 * TRUTH + high)[1500:], found) > 0.95


@pytest.mark.parametrize("width", [2, 16, 384])
def test_plain_blobs(width):
    random = np.random.default_rng(width)
    truth = random.integers(0, 6, 3000)
    assert (
        agreement(table_of(random.uniform(-30, 30, (6, width))[truth] + random.normal(size=(3000, width))), truth, 6)
        > 0.98
    )


def test_categories_that_agree_make_clusters():
    random = np.random.default_rng(2)
    names = np.array(list("abcd"))
    columns = {key: names[np.where(random.random(ROWS) < 0.9, TRUTH, random.integers(0, 4, ROWS))] for key in "pqrst"}
    assert agreement(pa.table(columns | {"noise": UNRELATED["normal"]}), TRUTH, 4) > 0.95


@pytest.mark.parametrize("far", [30, 3000])
def test_a_percent_of_far_rows_in_bursts_leaves_the_units_as_they_are(far):
    matrix = BLOBS[:2000] * [1, 30]
    bursts = np.repeat(np.random.default_rng(0).normal(0, far, (5, 2)), 4, axis=0) * [1, 30]
    assert scales_of(np.vstack([matrix, matrix[:20] + bursts])) == pytest.approx(scales_of(matrix), rel=0.1)


@pytest.mark.filterwarnings("error")
def test_rounding_is_no_spread():
    values = np.where(np.arange(3000) % 100 == 99, 0.1 + 0.2, 0.3)
    assert 1 / scales_of(np.column_stack([values, BLOBS[:3000, 0]]))[0] == pytest.approx(0.03)
    with Engine() as engine:
        assert engine.ingest(table_of(BLOBS[:3000], z=values))["group"].null_count == 3000


@pytest.mark.parametrize("count", [2, 4, 8])
def test_one_gaussian_and_an_unrelated_category_are_one_cluster(count):
    random = np.random.default_rng(count)
    with Engine() as engine:
        engine.ingest(table_of(random.normal(size=(ROWS, 2)), kind=random.choice(list("abcdefgh"[:count]), ROWS)))
        assert len(engine.clusters().table) == 1


@pytest.mark.parametrize("shared", [0, 1, 4])
def test_two_event_types_with_a_field_each_are_two_clusters(shared):
    random = np.random.default_rng(shared)
    paid = random.random(ROWS) < 0.4
    own = {"eur": pa.array(random.normal(50, 9, ROWS), mask=~paid), "ms": pa.array(random.normal(size=ROWS), mask=paid)}
    assert agreement(table_of(random.normal(size=(ROWS, shared)), **own), paid, "auto") == 1


def test_shares_of_one_whole_have_one_unit_and_no_transform():
    shares = np.random.default_rng(0).dirichlet(np.geomspace(0.05, 5, 16), 1000)
    encoder = Encoder.infer(table_of(shares), ColumnOptions())
    np.testing.assert_array_equal(encoder.encode(table_of(shares)).rows, shares)
    assert np.ptp(encoder.scales(Features.of_rows(shares))) == 0


def test_two_columns_of_clusters_count_among_thirty_as_wide_of_noise():
    noise = np.random.default_rng(0).normal(0, 5, (ROWS, 30))
    assert agreement(table_of(np.column_stack([BLOBS, noise])), TRUTH, 4) > 0.95
