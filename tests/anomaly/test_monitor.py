"""What an alert holds, silence on a live source, and the promise that batches, threads and restarts change nothing."""

import json

import numpy as np
import pytest

from birchstream.anomaly import Monitor
from birchstream.anomaly.groups import MOST_ROWS
from birchstream.anomaly.ledger import MOST_OPEN
from birchstream.encoding import ColumnOptions, Encoder
from birchstream.encoding.batch import Batch
from birchstream.store.packing import pack, unpack
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from tests.anomaly.streams import as_table, blobs, during, events, metrics, plant, requests, rows_of, watch, where

MINUTE = 60_000_000


@pytest.fixture(scope="module")
def outage():
    random = np.random.default_rng(1)
    data = requests(random, 24_000)
    which = 15_000 + np.flatnonzero(data["endpoint"][15_000:] == "/home")[:1480:20]
    data["latency_ms"][which], data["status"][which] = 3000 * random.lognormal(0, 0.1, 74), "unavailable"
    data["latency_ms"][random.random(24_000) < 0.02] = np.nan
    strays = np.setdiff1d(np.arange(500, 24_000, 300), which)
    data["cpu"][strays] = random.uniform(5, 500, len(strays))
    data["user"] = np.full(24_000, "secret", object)
    data["trace"] = np.array([f"trace-{row:08x}" for row in range(24_000)], object)
    return data, which


def test_an_alert_explains_itself_in_the_users_units(outage):
    data, which = outage
    run = watch(data, ignore=["user"], roles={"trace": "context"})
    (alert,), (group,) = run.alerts, run.groups
    assert json.loads(json.dumps(alert, allow_nan=False)) == alert
    assert (alert["event"], alert["id"], group["count"]) == ("opened", group["id"], 74)
    assert alert["count"] <= 20
    assert np.datetime64(alert["opened_at"][:-1]) <= data["ts"][np.argmax(run.group >= 0)] <= data["ts"][which[20]]
    assert np.datetime64(group["last_seen"][:-1]) == data["ts"][which[-1]]
    assert where(group) == {"status": "unavailable", "endpoint": "/home"}
    status, latency = group["reasons"]
    assert status.items() >= {"column": "status", "value": "unavailable", "usual": "ok", "never_seen": True}.items()
    assert (latency["value"], latency["usual"]) == pytest.approx((3000, 20), rel=0.15)
    assert group["message"].startswith("Unusual rows in status=unavailable (never seen), endpoint=/home: latency_ms ")
    assert group["message"].endswith("; 74 rows since 04:10 UTC")
    assert "secret" not in json.dumps([alert, group])
    assert "trace" not in json.dumps(alert)
    assert [example["row"]["trace"] for example in group["examples"]] == data["trace"][which[:5]].tolist()
    rows = run.engine.anomaly_rows(group["id"])
    assert [row["trace"] for row in rows] == data["trace"][which].tolist()


def restless(random):
    data = events(random, 0.6, lambda hour: 2000)
    data["address"] = np.array([f"a{n}" for n in random.zipf(1.2, len(data["ts"])) % 3000], object)
    data["w"] = random.uniform(0.5, 2, len(data["ts"]))
    data["latency_ms"][during(data, 4, 5) & (data["service"] == "s1")] *= 300
    data["address"][during(data, 6, 6.1)] = "new"
    data["status"][during(data, 7, 15) & (data["service"] == "s2")] = "503"
    return rows_of(data, ~during(data, 5.5, 5.7)), {"weight": "w", "half_life": "2h"}


def fleet(random):
    data = metrics(random, 6, 10)
    data["disk"][during(data, 80, 82) & (data["host"] < "h003")] += 30
    data["cpu"][during(data, 100, 140) & (data["host"] == "h005")] += 90
    return rows_of(data, ~during(data, 90, 93) | (data["host"] != "h007")), {}


@pytest.mark.parametrize("stream", [restless, fleet])
@pytest.mark.parametrize(("batch", "n_jobs", "restart"), [(97, 1, False), (50_000, 2, False), (2311, 1, True)])
def test_batches_threads_and_restarts_change_nothing(stream, batch, n_jobs, restart, tmp_path):
    data, options = stream(np.random.default_rng(0))
    usual = watch(data, **options)
    other = watch(data, batch=batch, n_jobs=n_jobs, store=tmp_path if restart else None, **options)
    assert len(usual.alerts) >= 3
    np.testing.assert_array_equal(other.score, usual.score)
    np.testing.assert_array_equal(other.group, usual.group)
    assert (other.alerts, other.groups) == (usual.alerts, usual.groups)
    assert other.engine.series().equals(usual.engine.series())
    for group in usual.groups:
        assert other.engine.anomaly_rows(group["id"]) == usual.engine.anomaly_rows(group["id"])
    assert max(len(usual.engine.anomaly_rows(group["id"])) for group in usual.groups) == MOST_ROWS


@pytest.mark.parametrize(("factor", "offset"), [(1e-30, 0), (1e40, 0), (1, 1e12)])
def test_units_and_origin_do_not_matter(factor, offset):
    random = np.random.default_rng(2)
    rows, data = blobs(random, 15_000, 3), metrics(random, 8)
    plant(random, rows, 9000, 10_000, 60, 40)
    usual, other = watch(rows), watch(rows * factor + offset)
    assert other.counts == usual.counts == [60]
    assert np.median(np.abs(other.score / usual.score - 1)[1000:]) < 0.1
    data["disk"][2000:2010] += 30
    moved = data | {name: data[name] * factor + offset for name in ("cpu", "memory", "disk")}
    assert [group["first_row"] for group in watch(moved).groups] == [2000]


class Driven:
    """A monitor fed as the engine feeds it, though its baseline stays that of the first rows."""

    def __init__(self, data):
        self.encoder = Encoder.infer(as_table(data), ColumnOptions())
        batch = self.batch(data)
        leaves = Features.of_rows(batch.values)
        self.scale = self.encoder.scales(leaves, None)
        self.leaves, self.rows = fill_gaps(leaves, self.scale), len(batch)
        self.monitor = Monitor(self.encoder, timed=True)
        self.monitor.calibrate(self.leaves, self.scale, self.rows)
        self.monitor.learn(batch)

    def batch(self, data):
        encoded = self.encoder.encode(as_table(data))
        return Batch.of(encoded, None, lambda rows: [""] * len(rows))

    def feed(self, data):
        batch, alerts = self.batch(data), []
        while len(batch):
            some = batch.between(0, self.monitor.horizon())
            alerts += self.monitor.judge(some).alerts
            batch, self.rows = batch.between(len(some), len(batch)), self.rows + len(some)
            if not self.monitor.horizon():
                self.monitor.calibrate(self.leaves, self.scale, self.rows)
        return alerts


@pytest.fixture
def live():
    data = events(np.random.default_rng(3), 0.5, lambda hour: 2000)
    driven = Driven(rows_of(data, slice(1000)))
    assert driven.feed(rows_of(data, ~during(data, 6, 12) & (np.arange(len(data["ts"])) >= 1000))) == []
    return driven, data, int(data["ts"][during(data, 0, 6)][-1].astype(np.int64))


def test_silence_is_noticed_with_no_next_row_and_closes_when_rows_return(live):
    driven, data, last = live
    before = pack(driven.monitor.state())
    assert driven.monitor.idle(last + MINUTE) == []
    assert pack(driven.monitor.state()).schema.metadata == before.schema.metadata
    (opened,) = driven.monitor.idle(last + 5 * MINUTE)
    assert (opened["event"], opened["kind"], opened["where"]) == ("opened", "silence", [])
    assert driven.monitor.idle(last + 60 * MINUTE) == []
    (closed,) = driven.feed(rows_of(data, during(data, 7, 12)))
    assert (closed["event"], closed["id"], closed["state"]) == ("closed", opened["id"], "closed")
    assert closed["key"] != opened["key"]


def test_a_monitor_without_its_cache_closes_the_open_groups_and_learns_again(live):
    driven, data, last = live
    driven.monitor.idle(last + 5 * MINUTE)
    old = Monitor.from_state(driven.encoder, unpack(pack(driven.monitor.state())))
    driven.monitor = Monitor.resumed(driven.encoder, 1.0, True, old.open_groups(), old.next_id)
    driven.monitor.calibrate(driven.leaves, driven.scale, driven.rows)
    alerts = driven.feed(rows_of(data, during(data, 7, 10) | during(data, 10.5, 10.6)))
    assert [(alert["event"], alert["id"]) for alert in alerts] == [("closed", 0), ("opened", 1)]


def test_a_new_field_costs_the_series_nothing_and_keeps_a_group_open():
    data = events(np.random.default_rng(4), 1, lambda hour: 2000)
    data["latency_ms"][during(data, 12, 13) & (data["service"] == "s1")] *= 3
    late = during(data, 12.5, 24)
    data["region"], data["bytes"] = np.where(late, "eu", None), np.where(late, 512.0, np.nan)
    run = watch(rows_of(data, ~during(data, 12.7, 13) | (data["service"] != "s3")))
    assert [(alert["kind"], where(alert)["service"]) for alert in run.alerts if "service" in where(alert)] == [
        ("shift", "s1"),
        ("silence", "s3"),
    ]
    assert len(run.alerts) <= 3


def test_a_flood_of_incidents_keeps_few_open_and_loses_none():
    data = requests(np.random.default_rng(5), 30_000)
    data["status"][21_000::3] = np.repeat([f"code {number}" for number in range(100)], 30)
    data["ts"] = data["ts"][0] + np.arange(30_000) * np.timedelta64(10, "ms")
    run = watch(data)
    assert sum(group["state"] == "open" for group in run.groups) == MOST_OPEN
    assert [group["id"] for group in run.groups] == [alert["id"] for alert in run.alerts]
    assert len(run.groups) > MOST_OPEN + 20


@pytest.mark.parametrize("count", [1, 2, 50])
def test_a_tiny_table_gives_a_baseline(count):
    rows = np.random.default_rng(4).normal(5, 1, (count, 3))
    encoder = Encoder.infer(as_table(rows), ColumnOptions())
    monitor, leaves = Monitor(encoder, timed=False), Features.of_rows(rows)
    monitor.calibrate(leaves, encoder.scales(leaves, None), count)
    scores = monitor.score(np.vstack([rows, [[1e100, 5, np.nan]]]), nulls=True)
    assert np.isfinite(scores).all()
    assert scores[-1] > scores[:-1].max()
    assert monitor.horizon() > 0
    assert len(monitor.open_groups()) == len(monitor.take()) == 0
