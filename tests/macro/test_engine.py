"""The methods through the Engine, which also scales the columns and sets noise aside."""

from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from birchstream import Engine
from tests.macro.shapes import around, curves

DAY = 86_400_000_000


def table_of(rows, days=None, **more):
    columns = {f"x{number}": column for number, column in enumerate(rows.T)} | more
    if days:
        times = 20_000 * DAY + np.arange(len(rows)) * (days * DAY // len(rows))
        columns["ts"] = pa.array(times, pa.timestamp("us", "UTC"))
    return pa.table(columns)


def engine_of(table, **options):
    engine = Engine(**options)
    engine.ingest(table)
    return engine


@pytest.mark.parametrize("method", ["auto", "graph", "hdbscan", "gmm"])
def test_each_new_method_finds_groups_live_and_in_a_query(method):
    rows, truth = around(np.eye(3) * 12, 12_000, 1.0)
    table = table_of(rows)
    for clusters in engine_of(table, method=method).clusters(), engine_of(table).clusters(method=method):
        assert len(clusters) == 3 and adjusted_rand_score(truth, clusters.predict(table).to_numpy()) > 0.99
        assert sum(clusters.table["count"].to_pylist()) + clusters.noise == pytest.approx(12_000)


@pytest.mark.parametrize(("bursts", "n_clusters"), [(25, "auto"), (5, 3)])
def test_bursts_of_far_rows_leave_three_groups(bursts, n_clusters):
    random, rows = np.random.default_rng(0), around([[0, 0], [8, 0], [0, 8]], 200_000, 1.0)[0]
    for start in random.choice(199_000, bursts):
        rows[start : start + 61] = random.normal(0, 200, 2) + random.normal(size=(61, 2))
    counts = engine_of(table_of(rows), n_clusters=n_clusters).clusters().table["count"].to_numpy()
    np.testing.assert_allclose(counts, np.full(3, 66_400), rtol=0.02)


def test_the_same_hosts_give_about_the_same_clusters_day_after_day():
    rows, host = curves(10, 48_000)
    engine = engine_of(table_of(rows, 6, host=np.char.add("host-", host.astype(str))))
    start = engine.clusters().start
    days = [engine.clusters(start + timedelta(day), start + timedelta(day + 1)) for day in range(6)]
    assert 10 <= min(map(len, days)) <= max(map(len, days)) <= min(map(len, days)) + 2
    assert len(set.intersection(*(set(day.table["id"].to_pylist()) for day in days))) >= 10


def test_a_log_of_many_kinds_of_request_gets_an_answer_that_can_be_read():
    random = np.random.default_rng(0)
    page = random.zipf(1.3, 10_000) % 200
    size = random.lognormal(8, 2, 200)[page] * random.lognormal(0, 0.02, len(page))
    status = np.where(random.random(len(page)) < (page % 3) / 8, "missing", "fine")
    clusters = engine_of(
        table_of(size[:, None], 3, page=np.char.add("page-", page.astype(str)), status=status)
    ).clusters()
    assert 5 <= len(clusters) <= 25 and max(clusters.table["count"].to_pylist()) < 5000
