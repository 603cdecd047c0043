"""Which streams open groups, and which must not."""

import numpy as np
import pytest

from birchstream.anomaly.groups import MOST_OPEN
from tests.anomaly.streams import START, as_table, blobs, plant, requests, watch

ROWS = 40_000


@pytest.fixture
def random():
    return np.random.default_rng(0)


def with_nulls(random, width):
    rows = blobs(random, ROWS, width)
    rows[:, 1:][random.random((ROWS, width - 1)) < np.where(np.arange(ROWS) < ROWS // 2, 0.05, 0.6)[:, None]] = np.nan
    return rows


def with_rare_group(random, width):
    return blobs(random, ROWS, width) + 60 * (random.random((ROWS, 1)) < 0.001)


def with_scatter(random, width):
    rows = blobs(random, ROWS, width)
    rows[20_000:26_000:30] = random.uniform(-100, 100, (200, width))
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
    "rare group": with_rare_group,
    "scatter": with_scatter,
    "rare categories": with_rare_categories,
}


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("name", QUIET)
def test_no_group_opens(name, width, random):
    assert watch(QUIET[name](random, width)).groups == []


@pytest.mark.parametrize("width", [1, 3, 16, 100])
@pytest.mark.parametrize(
    ("count", "span", "spread"), [(100, 2000, 1), (300, 2000, 5), (4000, 5000, 1), (60, 15_000, 1)]
)
def test_an_incident_is_one_group(width, count, span, spread, random):
    rows = blobs(random, ROWS, width)
    which = plant(random, rows, 15_000, 15_000 + span, count, 40, spread)
    run = watch(rows)
    assert len(run.groups) == len(run.alerts) == 1
    assert 0.9 * count <= run.counts[0] <= count
    assert set(np.flatnonzero(run.group >= 0)) <= set(which)
    assert np.flatnonzero(run.group >= 0)[0] <= which[30]
    assert run.score[which].min() > np.nanquantile(np.delete(run.score, which), 0.999)
    assert run.groups[0]["state"] == "closed"


@pytest.mark.parametrize("width", [2, 8])
def test_two_incidents_at_once_are_two_groups(width, random):
    rows = blobs(random, ROWS, width)
    near, far = np.arange(20_000, 22_000, 20), np.arange(20_007, 22_000, 20)
    rows[near], rows[far] = random.normal(40, 1, (100, width)), random.normal(75, 1, (100, width))
    run = watch(rows)
    assert run.counts == [100, 100]
    assert set(run.group[near]) & set(run.group[far]) == {-1}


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


def test_an_incident_among_steady_noise(random):
    rows = blobs(random, ROWS, 4)
    rows[::100] = random.uniform(-100, 100, (ROWS // 100, 4))
    plant(random, rows, 30_000, 32_000, 100, 40)
    assert watch(rows).counts == pytest.approx([100], rel=0.1)


def test_a_very_rare_kind_of_row_opens_a_group_only_when_it_surges(random):
    rows = blobs(random, 150_000, 3)
    plant(random, rows, 0, 150_000, 30, 40)
    plant(random, rows, 140_000, 141_000, 100, 40)
    assert watch(rows).counts == pytest.approx([100], rel=0.05)


def test_an_incident_that_worsens_stays_one_group(random):
    rows = blobs(random, ROWS, 4)
    rows[20_000:24_000:10, 0] += np.linspace(25, 200, 400)
    assert watch(rows).counts == pytest.approx([400], rel=0.1)


@pytest.mark.parametrize(("column", "value"), [("status", "teapot"), ("cached", False), ("retries", 1.0)])
def test_a_constant_that_moves_is_one_group_across_clusters_and_is_caught_again(column, value, random):
    data = requests(random, 60_000)
    data[column][9000:15_000:12] = data[column][45_000:46_000:10] = value
    run = watch(data)
    assert run.counts == pytest.approx([100, 500], rel=0.05)
    assert [(r["column"], r["value"]) for group in run.groups for r in group["reasons"]] == [(column, value)] * 2


@pytest.mark.parametrize("half_life", [None, 5000])
def test_a_change_that_persists_becomes_normal(half_life, random):
    rows = blobs(random, 60_000, 3)
    rows[15_000:] += 40
    run = watch(rows, half_life=half_life)
    assert [group["state"] for group in run.groups] == ["normal"]
    assert run.counts[0] >= 5000
    assert (run.group[30_000:] < 0).all()
    assert np.median(run.score[50_000:]) == pytest.approx(np.median(run.score[5000:15_000]), rel=0.5)


def test_a_small_change_becomes_normal_after_twelve_hours(random):
    data = requests(random, 80_000)
    data["status"][10_000::50] = "moved"
    run = watch(data)
    assert [group["state"] for group in run.groups] == ["normal"]
    assert 12 <= (np.flatnonzero(run.group >= 0)[-1] - 10_000) / 3600 < 14


def test_a_burst_that_keeps_coming_back_becomes_normal(random):
    rows = blobs(random, 60_000, 2)
    rows[np.arange(60_000) % 3000 >= 2960] = random.normal(40, 1, (800, 2))
    states = [group["state"] for group in watch(rows).groups]
    assert states[:8] == ["closed"] * 7 + ["normal"]
    assert len(states) <= 9


def test_a_category_out_of_place_is_blamed_rather_than_the_numbers(random):
    data = requests(random, 12_000)
    data["endpoint"][np.flatnonzero(data["endpoint"] == "/home")[6000:6600:10]] = "/report"
    (group,) = watch(data).groups
    assert [(r["column"], r["value"], r["usual"]) for r in group["reasons"]] == [("endpoint", "/report", "/home")]


def test_late_rows_and_a_stray_time_keep_one_group_with_true_times(random):
    data = requests(random, ROWS)
    data["ts"][1::2] -= np.timedelta64(3, "h")
    data["status"][20_001:24_000:20] = "down"
    data["ts"][22_001] = np.datetime64("2999-01-01")
    (group,) = watch(data, time="ts").groups
    assert group["count"] == 200
    assert np.datetime64(group["first_seen"][:-1]) == START + np.timedelta64(20_001 - 3 * 3600, "s")
    assert group["last_seen"] < "2026-03-02"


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


def test_a_flood_of_incidents_keeps_few_open_and_loses_none(random):
    rows = blobs(random, 30_000, 12)
    rows[28_000:] = np.repeat(random.choice([-300, 300], (100, 12)), 20, axis=0) + random.standard_normal((2000, 12))
    run = watch(rows)
    assert sum(group["state"] == "open" for group in run.groups) == MOST_OPEN
    assert [group["id"] for group in run.groups] == [alert["id"] for alert in run.alerts]
    assert sum(run.counts) == 2000
