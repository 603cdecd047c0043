"""Incidents in streams of events: ordinary rows from the wrong place, at the wrong hour or in the wrong number."""

import numpy as np
import pytest

from tests.anomaly.streams import START, during, events, hour_of, hours, mixed, requests, rows_of, watch, where


@pytest.fixture
def random():
    return np.random.default_rng(0)


def steady(hour):
    return 2000


def daily(hour):
    return 300 * (1.1 + np.sin(2 * np.pi * hour / 24))


def office(hour):
    return np.where((hour % 24 >= 8) & (hour % 24 < 17.5) & (hour // 24 % 7 < 5), 400, 0)


@pytest.mark.parametrize(("days", "rate"), [(1, steady), (10, daily)])
def test_a_quiet_stream_raises_nothing(days, rate, random):
    assert watch(events(random, days, rate)).groups == []


def test_a_measure_with_a_daily_cycle_is_no_shift(random):
    data = events(random, 2, steady)
    data["cpu"] = 40 + 25 * np.sin(2 * np.pi * hours(data) / 24) + random.normal(0, 2, len(data["ts"]))
    data["cpu"][during(data, 40, 40.2)] += 30
    assert [round(hour_of(alert["opened_at"]), 1) for alert in watch(data).alerts] == [40]


def test_nights_and_weekends_are_learned(random):
    alerts = watch(events(random, 29, office)).alerts
    assert [alert["message"] for alert in alerts if hour_of(alert["opened_at"]) > 9 * 24] == []


def test_a_shift_names_whose_rows_they_are(random):
    data = events(random, 1, steady)
    slow = during(data, 12, 13) & (data["service"] == "s1")
    data["latency_ms"][slow] *= 3  # As slow as s4 always is.
    run = watch(data)
    (group,) = run.groups
    assert (group["kind"], where(group), group["state"]) == ("shift", {"service": "s1"}, "closed")
    assert (group["reasons"][0]["value"], group["reasons"][0]["usual"]) == pytest.approx((45, 15), rel=0.1)
    assert group["count"] == pytest.approx(slow.sum(), rel=0.05)
    assert all(example["row"]["latency_ms"] > 30 for example in group["examples"])
    assert 12 < hour_of(group["opened_at"]) < 12.15
    assert np.median(run.score[slow]) > np.median(run.score[1000:][data["service"][1000:] == "s1"]) + 0.2


def test_unrelated_incidents_at_one_time_stay_apart(random):
    data = events(random, 1, steady)
    data["latency_ms"][during(data, 12, 13) & (data["service"] == "s1")] *= 3
    data["status"][during(data, 12, 13) & (data["service"] == "s6")] = "503"
    groups = watch(rows_of(data, ~during(data, 12, 13) | (data["service"] != "s3"))).groups
    assert sorted((group["kind"], where(group)["service"]) for group in groups) == [
        ("shift", "s1"),
        ("silence", "s3"),
        ("unusual", "s6"),
    ]


def test_a_surge_of_one_value(random):
    data, more = events(random, 1, steady), events(random, 1, lambda hour: 10_000 * (hour // 0.5 == 24))
    (group,) = watch(mixed(data, rows_of(more, more["service"] == "s2"))).groups
    assert (group["kind"], where(group)) == ("surge", {"service": "s2"})
    assert (group["reasons"][0]["value"], group["reasons"][0]["usual"]) == pytest.approx((0.417, 0.07), rel=0.15)


def test_values_that_go_missing(random):
    data = events(random, 1, steady)
    data["latency_ms"][during(data, 12, 13) & (data["service"] == "s5")] = np.nan
    (group,) = watch(data).groups
    assert (where(group), group["reasons"][0]["of"]) == ({"service": "s5"}, "nulls")
    assert "latency_ms missing in " in group["message"]


def test_a_scan_from_a_new_address_is_one_alert_that_names_it(random):
    data = events(random, 1, steady)
    count = len(data["ts"])
    data["address"] = np.array([f"198.18.{n // 250}.{n % 250}" for n in random.zipf(1.2, count) % 5000], object)
    data["path"] = random.choice(["/", "/cart", "/search", "/login"], count).astype(object)
    scan = rows_of(data, np.arange(500))
    scan["ts"] = START + np.timedelta64(15, "h") + np.arange(500) * np.timedelta64(2, "ms")
    scan["address"][:], scan["status"][:] = "198.19.7.7", "404"
    scan["path"][:] = [f"/admin/{number}.php" for number in range(500)]
    run = watch(mixed(data, scan))
    (alert,) = run.alerts
    assert "198.19.7.7" in alert["message"]
    assert hour_of(alert["opened_at"]) < 15 + 1 / 3600
    assert run.counts == pytest.approx([500], rel=0.02)


@pytest.mark.parametrize("blank", [None, ""])
def test_an_empty_column_that_fills(blank, random):
    data = events(random, 0.5, steady)
    data["error"] = np.full(len(data["ts"]), blank, object)
    data["error"][15_000:17_000:10] = "connection_refused"
    run = watch(data)
    assert [where(alert) for alert in run.alerts] == [{"error": "connection_refused"}]
    assert run.counts == pytest.approx([200], abs=32)


def test_rare_values_that_come_and_go_do_not_hide_a_burst(random):
    data = events(random, 1, steady)
    for number in range(14):
        data["status"][2000 + 2500 * number : 2900 + 2500 * number : 300] = f"rare {number}"
    data["status"][42_000:42_610:10] = "db_down"
    run = watch(data)
    assert ([where(group) for group in run.groups], run.counts) == ([{"status": "db_down"}], [61])
    assert run.score[42_000] > 3 * np.median(run.score[40_000:42_000])


def test_an_outage_that_returns_at_odd_hours_never_becomes_normal(random):
    data = events(random, 16, lambda hour: 600)
    starts = 24 * np.arange(2, 16) + (3 + 7 * np.arange(14)) % 19
    run = watch(rows_of(data, ~np.any([during(data, start, start + 0.5) for start in starts], axis=0)))
    assert [alert["kind"] for alert in run.alerts] == ["silence"] * 14
    assert [hour_of(alert["first_seen"]) for alert in run.alerts] == pytest.approx(starts, abs=0.1)


def test_errors_that_return_at_odd_hours_never_become_normal(random):
    data = events(random, 16, lambda hour: 600)
    for start in 24 * np.arange(2, 16) + (3 + 7 * np.arange(14)) % 19:
        hit = during(data, start, start + 0.5) & (random.random(len(data["ts"])) < 0.3)
        data["status"][hit], data["latency_ms"][hit] = "503", 5000
    assert [where(alert) for alert in watch(data).alerts] == [{"status": "503"}] * 14


def test_a_nightly_job_is_learned(random):
    data = events(random, 12, lambda hour: 600)
    data["latency_ms"][(hours(data) % 24 // 1 == 2) & (hours(data) > 48) & (data["service"] == "s1")] *= 4
    run = watch(data)
    assert len(run.alerts) <= 2
    assert all(group["state"] == "normal" for group in run.groups[2:])


def test_deploys_are_changes_after_the_first_and_hide_no_incident(random):
    data = events(random, 14, lambda hour: 400)
    data["version"] = np.array([f"v{number}" for number in range(7)], object)[(hours(data) // 53).astype(int)]
    data["latency_ms"][during(data, 290, 292) & (data["service"] == "s1")] *= 4
    run = watch(data)
    assert [where(alert) for alert in run.alerts] == [{"version": "v1"}, {"service": "s1"}]
    changes = [where(group)["version"] for group in run.groups if group["state"] == "normal"]
    assert changes == [f"v{number}" for number in range(1, 7)]


def test_a_small_change_becomes_normal_after_six_hours(random):
    data = requests(random, 60_000)
    data["status"][30_000::50] = "moved"
    run = watch(data)
    assert [group["state"] for group in run.groups] == ["normal"]
    assert 6 <= hour_of(run.groups[0]["closed_at"]) - 30_000 / 3600 < 6.2


def test_late_rows_and_a_stray_time_keep_one_group_with_true_times(random):
    data = requests(random, 40_000)
    data["ts"][1::4] -= np.timedelta64(3, "h")
    data["status"][20_001:24_000:20] = "down"
    data["ts"][22_001] = np.datetime64("2999-01-01")
    (group,) = watch(data, time="ts").groups
    assert group["count"] == 200
    assert np.datetime64(group["first_seen"][:-1]) == START + np.timedelta64(20_001 - 3 * 3600, "s")
    assert group["last_seen"] < "2026-03-02"


@pytest.mark.parametrize("days", [-3, 365], ids=["a backfill", "a wrong clock"])
def test_a_run_of_rows_from_another_time_is_no_incident(days, random):
    data, other = events(random, 1, steady), events(random, 0.05, steady)
    other["ts"] = other["ts"] + np.timedelta64(days, "D")
    data = rows_of(data, ~during(data, 20, 20.5))
    run = watch({name: np.insert(column, 20_000, other[name]) for name, column in data.items()}, time="ts")
    assert [(alert["kind"], round(hour_of(alert["first_seen"]))) for alert in run.alerts] == [("silence", 20)]


def test_the_tick_follows_a_stream_that_has_become_far_busier(random):
    data = events(random, 3.3, lambda hour: np.where(hour < 48, 25, 4000))
    run = watch(rows_of(data, ~during(data, 78, 78.1)))
    assert run.alerts[-1]["kind"] == "silence"
    assert hour_of(run.alerts[-1]["opened_at"]) == pytest.approx(78.1, abs=0.01)
