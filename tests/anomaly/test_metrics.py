"""Incidents in metrics, which come as one row a step from each host."""

import numpy as np
import pytest

from birchstream import Engine
from tests.anomaly.streams import during, hour_of, hours, metrics, rows_of, watch, where
from tests.streams import table


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize(("days", "hosts"), [(30, 1), (5, 40)])
def test_a_daily_cycle_with_noise_raises_nothing(days, hosts, random):
    assert watch(metrics(random, days, hosts)).groups == []


def idle_fleet(random):
    data = metrics(random, 3, 100)
    idle = data["host"] == "h042"
    data["cpu"] = np.where(
        idle, random.normal(1, 0.1, len(idle)), random.uniform(5, 99, 100)[np.arange(len(idle)) % 100]
    )
    data["cpu"][~idle] += random.normal(0, 2, (~idle).sum())
    return data, idle


def test_an_idle_host_that_is_pegged_is_named(random):
    data, idle = idle_fleet(random)
    pegged = idle & during(data, 50, 62)
    data["cpu"][pegged] = 99
    run = watch(data)
    (alert,), (group,) = run.alerts, run.groups
    assert (where(alert), alert["kind"], hour_of(alert["opened_at"])) == ({"host": "h042"}, "shift", 50)
    assert alert["message"].startswith("Shift in host=h042: cpu 99 (usually ")
    assert alert["reasons"][0]["usual"] == pytest.approx(1, rel=0.1)
    assert (group["state"], group["count"]) == ("closed", pytest.approx(144, rel=0.2))
    assert run.score[pegged].min() > np.quantile(run.score[10_000:][~idle[10_000:]], 0.999)


def test_the_further_a_row_is_from_its_hosts_own_past_the_higher_it_scores(random):
    data, idle = idle_fleet(random)
    row, scores = np.flatnonzero(idle)[600], []
    for cpu in (1.5, 20, 99):
        data["cpu"][row] = cpu
        scores.append(watch(rows_of(data, slice(row + 1))).score[row])
    assert scores[0] < scores[1] < scores[2]


def test_a_usual_value_at_the_wrong_hour(random):
    data = metrics(random, 12)
    night = during(data, 10 * 24 + 17, 10 * 24 + 19)
    data["cpu"][night] += 40
    data["memory"][night] += 120
    (group,) = watch(data).groups
    assert {reason["column"] for reason in group["reasons"]} == {"cpu", "memory"}
    assert hour_of(group["opened_at"]) == 10 * 24 + 17


def test_measures_that_stop_moving_together(random):
    data = metrics(random, 12)
    data["memory"][during(data, 10 * 24 + 5, 10 * 24 + 7)] -= 120
    assert [group["reasons"][0]["column"] for group in watch(data).groups] == ["memory"]


def test_what_many_hosts_see_at_once_is_one_alert(random):
    data = metrics(random, 4, 20)
    data["disk"][during(data, 80, 82) & (data["host"] < "h012")] += 30
    (group,) = watch(data).groups
    assert len(group["where"]) == 5
    assert all(item["value"] < "h012" for item in group["where"])


def test_a_host_that_stops_reporting(random):
    data = metrics(random, 4, 20)
    (group,) = watch(rows_of(data, ~during(data, 80, 83) | (data["host"] != "h007"))).groups
    assert (group["kind"], where(group), group["count"]) == ("silence", {"host": "h007"}, 0)
    assert hour_of(group["opened_at"]) < 80.5


def test_a_spike_that_returns_at_odd_hours_is_caught_each_time(random):
    data = metrics(random, 18)
    starts = 24 * np.arange(4, 18) + (3 + 7 * np.arange(14)) % 19
    data["disk"][np.any([during(data, start, start + 0.5) for start in starts], axis=0)] += 30
    assert [hour_of(alert["opened_at"]) for alert in watch(data).alerts] == pytest.approx(starts, abs=0.2)


def test_a_nightly_job_is_learned(random):
    data = metrics(random, 14)
    data["disk"][(hours(data) % 24 // 1 == 2) & (hours(data) > 96)] += 30
    assert 1 <= len(watch(data).alerts) <= 2


def test_a_new_level_becomes_normal(random):
    data = metrics(random, 14)
    data["disk"][hours(data) >= 6 * 24] += 30
    run = watch(data)
    assert len(run.alerts) == 1
    assert np.median(run.score[-500:]) == pytest.approx(np.median(run.score[1200:1700]), rel=0.5)


def test_a_short_stream_need_not_wait_for_a_thousand_rows(random):
    data = metrics(random, 2)
    data["disk"][400:410] += 30
    assert [alert["first_row"] for alert in watch(data, batch=50).alerts] == [400]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("width", [1, 2])
def test_a_metric_that_is_only_noise_raises_nothing(seed, width):
    engine = Engine(n_clusters=1, max_leaves=200)
    engine.ingest(table(np.random.default_rng(seed).normal(size=(15_000, width)), np.arange(15_000) * 60))
    assert len(engine.anomalies()) == 0
