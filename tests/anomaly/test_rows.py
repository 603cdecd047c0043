"""Groups of strange rows, in streams with no event time."""

import numpy as np
import pyarrow as pa
import pytest

from tests.anomaly.streams import as_table, blobs, plant, requests, watch, where

ROWS = 40_000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def with_nulls(random, width):
    rows = blobs(random, ROWS, width)
    rows[:, 1:][random.random((ROWS, width - 1)) < 0.2] = np.nan
    return rows


def with_rare_categories(random, width):
    return as_table(blobs(random, ROWS, width), kind=[f"k{n}" for n in np.minimum(random.zipf(2, ROWS), 60)])


QUIET = {
    "gaussian": lambda random, width: random.standard_normal((ROWS, width)),
    "student": lambda random, width: random.standard_t(3, (ROWS, width)),
    "cauchy": lambda random, width: random.standard_cauchy((ROWS, width)),
    "lognormal": lambda random, width: random.lognormal(0, 2, (ROWS, width)),
    "counts": lambda random, width: random.poisson(np.geomspace(0.002, 5, width), (ROWS, width)),
    "slow drift": lambda random, width: blobs(random, ROWS, width) + np.linspace(0, 6, ROWS)[:, None],
    "nulls": with_nulls,
    "rare group": lambda random, width: blobs(random, ROWS, width) + 60 * (random.random((ROWS, 1)) < 0.001),
    "rare categories": with_rare_categories,
}


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("name", QUIET)
def test_no_group_opens(name, width, random):
    assert watch(QUIET[name](random, width)).groups == []


@pytest.mark.parametrize("width", [1, 3, 16, 100])
@pytest.mark.parametrize(
    ("count", "span", "spread"), [(100, 2000, 1), (300, 2000, 5), (4000, 5000, 1), (60, 10_000, 1)]
)
def test_an_incident_is_one_group(width, count, span, spread, random):
    rows = blobs(random, ROWS, width)
    which = plant(random, rows, 15_000, 15_000 + span, count, 40, spread)
    run = watch(rows)
    assert len(run.groups) == len(run.alerts) == 1
    assert 0.9 * count <= run.counts[0] <= count + 1  # A stray that is flagged alike may come just after.
    assert np.isin(np.flatnonzero(run.group >= 0), which).mean() > 0.97
    assert np.flatnonzero(run.group >= 0)[0] <= which[30]
    assert run.score[which].min() > np.nanquantile(np.delete(run.score, which), 0.999)
    assert (run.groups[0]["state"], run.groups[0]["kind"]) == ("closed", "unusual")
    assert which[0] <= run.groups[0]["first_row"] < run.groups[0]["last_row"] < which[-1] + 500


def test_two_incidents_at_once_are_two_groups(random):
    rows = blobs(random, ROWS, 8)
    first, second = np.arange(20_000, 22_000, 20), np.arange(20_007, 22_000, 20)
    rows[first, 2] += 50
    rows[second, 5] -= 50
    run = watch(rows)
    assert run.counts == [100, 100]
    assert {group["reasons"][0]["column"] for group in run.groups} == {"x2", "x5"}
    assert set(run.group[first]) & set(run.group[second]) == {-1}


@pytest.mark.parametrize("center", [40, 10 * np.eye(16)[0]], ids=["far", "near"])
def test_a_past_incident_does_not_hide_the_next(center, random):
    rows = random.standard_normal((60_000, 16))
    for start in (8000, 25_000, 50_000):
        plant(random, rows, start, start + 4000, 400, center)
    assert watch(rows).counts == pytest.approx([400] * 3, rel=0.1)


def test_usual_values_in_an_unusual_combination(random):
    rows = random.standard_normal((ROWS, 2)) + 12 * random.integers(2, size=(ROWS, 1))
    plant(random, rows, 20_000, 22_000, 150, np.array([0, 12]))
    assert watch(rows).counts == pytest.approx([150], rel=0.1)


def test_a_very_rare_kind_of_row_opens_a_group_only_when_it_surges(random):
    rows = blobs(random, 150_000, 3)
    plant(random, rows, 0, 150_000, 30, 40)
    plant(random, rows, 140_000, 141_000, 100, 40)
    assert watch(rows).counts == pytest.approx([100], rel=0.05)


def test_an_incident_that_worsens_stays_one_group(random):
    rows = blobs(random, ROWS, 4)
    rows[20_000:24_000:10, 0] += np.linspace(25, 200, 400)
    assert watch(rows).counts == pytest.approx([400], rel=0.1)


def test_rows_far_apart_in_a_long_tail_all_count(random):
    latency = 119 * random.lognormal(0, 0.3, ROWS)
    latency[20_000:21_000:10] = np.geomspace(1000, 30_000, 100)[random.permutation(100)]
    assert watch({"latency_ms": latency, "size": random.normal(5, 1, ROWS)}).counts in ([100], [101])


@pytest.mark.parametrize(("column", "value"), [("status", "teapot"), ("cached", False), ("retries", 1.0)])
def test_a_constant_that_moves_is_one_group_across_clusters_and_is_caught_again(column, value, random):
    data = requests(random, 60_000)
    data[column][9000:15_000:12] = data[column][45_000:46_000:10] = value
    run = watch(data)
    assert run.counts == pytest.approx([100, 500], rel=0.05)
    assert [group["reasons"][0]["column"] for group in run.groups] == [column] * 2


@pytest.mark.parametrize("half_life", [None, 5000])
def test_a_change_that_persists_becomes_normal(half_life, random):
    rows = blobs(random, 60_000, 3)
    rows[15_000:] += 40
    run = watch(rows, half_life=half_life)
    assert [group["state"] for group in run.groups] == ["normal"]
    assert run.groups[0]["message"].endswith("now taken as normal")
    assert (run.group[40_000:] < 0).all()
    assert np.median(run.score[50_000:]) == pytest.approx(np.median(run.score[5000:15_000]), rel=0.5)


def test_a_burst_that_keeps_coming_back_stops_raising_alerts(random):
    rows = blobs(random, 120_000, 2)
    rows[np.arange(120_000) % 10_000 >= 9960] = random.normal(40, 1, (480, 2))
    assert 1 <= len(watch(rows).alerts) <= 7


def test_a_count_is_the_weight_of_the_rows(random):
    rows = blobs(random, 20_000, 2)
    plant(random, rows, 12_000, 13_000, 50, 40)
    assert watch(as_table(rows, w=np.full(len(rows), 2.5)), weight="w").counts == [125]


def test_sensitivity_moves_the_line_but_not_the_scores(random):
    rows = random.standard_normal((12_000, 6))
    plant(random, rows, 10_500, 11_500, 100, 12 * np.eye(6)[0], 0.3)
    dull, usual = watch(rows, sensitivity=0.1), watch(rows)
    assert (dull.counts, usual.counts) == ([], [100])
    assert np.corrcoef(dull.score[1000:], usual.score[1000:])[0, 1] > 0.99


def test_new_topics_among_embeddings_are_one_alert_with_their_texts(random):
    topics = random.standard_normal((33, 96))
    topic = random.integers(30, size=12_000)
    topic[9000:10_500:10] = random.integers(30, 33, 150)
    vectors = topics[topic] + random.normal(0, 0.7, (12_000, 96))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    texts = [f"topic {each}, number {row}" for row, each in enumerate(topic)]
    data = {"embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 96), "text": texts}
    (group,) = watch(data, roles={"text": "context"}).groups
    assert [(reason["column"], reason["of"]) for reason in group["reasons"]] == [("embedding", "distance")]
    assert group["count"] == pytest.approx(150, rel=0.1)
    assert all(example["row"]["text"][:8] in ("topic 30", "topic 31", "topic 32") for example in group["examples"])
    assert where(group) == {}
