import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from distributed import Client

import birchstream
from birchstream import BirchstreamError, DataError, Engine, OptionError, StoreError, merge_stores
from birchstream.distributed.cluster import local_cluster
from birchstream.distributed.driver import run_on_dask
from birchstream_connectors import SourceError, SourceOptions, split_source
from tests.connectors.kafka.helpers import produce
from tests.shards import centers, cost, dealt, events, ids_by_blob, total, with_incident
from tests.store.released import requests

OFTEN = {"checkpoint_every": "100ms"}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)
    return cluster


def files(folder, tables, first=0, shards=2):
    """File number n starts in shard n, in turn. Files are dealt out by content, so each is written until it does."""
    folder.mkdir(exist_ok=True)
    for number, table in enumerate(tables, first):
        draft = folder.with_name("draft.parquet")
        for attempt in range(100):
            pq.write_table(table.replace_schema_metadata({"attempt": str(attempt)}), draft)
            with closing(split_source(draft, SourceOptions(), shards)[number % shards]()) as share:
                if not len(table) or any(len(chunk.table) for chunk in share.read({})):
                    break
        draft.rename(folder / f"part-{number}.parquet")
    return folder


def status(store):
    with suppress(StoreError):
        return birchstream.open(store).status()
    return {"rows_read": 0}


def until(condition, run=None):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline and not (run and run.done()), run and run.result(0)
        time.sleep(0.02)


@contextmanager
def running(*arguments, **options):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_on_dask, *arguments, stop=stop, **options)
        try:
            yield run
        finally:
            stop.set()
        run.result()


def kill_a_worker(client):
    """One of this module's own, that runs a shard."""
    busy = next(worker for worker, tasks in client.processing().items() if tasks)
    os.kill(client.run(os.getpid, workers=[busy])[busy], signal.SIGKILL)


def messages(table):
    return [json.dumps(row, default=str).encode() for row in table.to_pylist()]


def assert_like_one_process(store, table):
    clusters = birchstream.open(store).clusters()
    assert total(clusters) == status(store)["rows_accepted"] == len(table)
    assert birchstream.open(store).clusters("2026-03-01", "2026-03-02").rows == len(table)
    np.testing.assert_allclose(clusters.summary.features.whole.mean[0, 0], np.mean(table["x"]), rtol=1e-9)
    with Engine(n_clusters=4) as single:
        single.ingest(table)
    assert cost(table, centers(clusters)) < 1.02 * cost(table, centers(single.clusters()))


def test_files_and_row_groups_are_read_once_and_every_call_reads_the_folder(tmp_path, client):
    table, store, news = events(40_000), tmp_path / "in" / "store", []
    (tmp_path / "in").mkdir()
    pq.write_table(table[:30_000], tmp_path / "in" / "a.parquet", row_group_size=5000)
    pyarrow.csv.write_csv(table[30_000:], tmp_path / "in" / "b.csv")
    result = run_on_dask(tmp_path / "in", store, client, {"n_clusters": 4}, on_progress=news.append)
    assert result == status(store) and result["shards"] == 2
    assert news[-1] == {"rows_read": 40_000, "progress": 1.0, "lag": None}
    assert all(status(store / f"shard-{number}")["rows_read"] >= 15_000 for number in (0, 1))
    assert_like_one_process(store, table)
    folder = birchstream.open(store)
    ids = folder.clusters().table["id"].to_pylist()
    assert sorted(folder.changes()["id"].to_pylist()) == sorted(ids)
    last = folder.snapshots().to_pylist()[-1]
    assert folder.clusters(snapshot=last["snapshot"]).rows == last["rows"]
    assert set(folder.labeller()(table[:500])["cluster"].to_pylist()) == set(ids)
    assert folder.newest().facts["writer"]["state"] == "closed"
    assert merge_stores([store], tmp_path / "out")["rows_read"] == 40_000
    assert ids_by_blob(birchstream.open(tmp_path / "out").clusters()) == ids_by_blob(folder.clusters())
    with pytest.raises(StoreError, match="same records"):
        birchstream.open(store, store / "shard-1")
    assert run_on_dask(tmp_path / "in", store, client.scheduler.address)["rows_read"] == 40_000


def test_a_worker_killed_while_reading_files_loses_and_repeats_nothing(tmp_path, client):
    tables, store = dealt(events(120_000), 12), tmp_path / "store"
    source = files(tmp_path / "in", tables[:4])
    with running(source, store, client, OFTEN | {"n_clusters": 4}, {"follow": True}) as run:
        until(lambda: status(store)["rows_read"] == 40_000, run)
        files(source, tables[4:8], 4)
        until(lambda: status(store)["rows_read"] > 40_000, run)
        kill_a_worker(client)
        files(source, tables[8:], 8)
        until(lambda: status(store)["rows_read"] >= 120_000, run)
    assert_like_one_process(store, pa.concat_tables(tables))


def test_more_shards_than_workers_keep_their_ids_and_history_across_runs(tmp_path, client):
    store = tmp_path / "store"
    source = files(tmp_path / "in", dealt(events(9000, blobs=(0, 1), kind=["a", "b"] * 4500), 3), shards=3)
    run_on_dask(source, store, client, {"ignore": ["z"], "roles": {"kind": "category"}, "scale": "none"}, shards=3)
    before = birchstream.open(store).clusters()
    snapshots = birchstream.open(store).snapshots().to_pylist()
    for shard in range(3):
        kinds = ["a", "b"] * 4996 + [f"late-{shard}-{number}" for number in range(8)]
        files(source, [events(10_000, shard, after=6 * 3600, blobs=(3,), kind=kinds)], 3 + shard, shards=3)
    assert run_on_dask(source, store, client)["shards"] == 3
    folder = birchstream.open(store)
    after = folder.clusters()
    assert after.rows == 39_000
    places = [{row["id"]: round(row["center"]["x"]) for row in one.table.to_pylist()} for one in (before, after)]
    assert places[0].items() < places[1].items()
    (newcomer,) = places[1].keys() - places[0].keys()
    assert [(row["kind"], row["id"]) for row in folder.changes(start="2026-03-01T07:00").to_pylist()] == [
        ("born", newcomer)
    ]
    assert folder.snapshots().to_pylist()[:-1] == snapshots
    old = folder.clusters(snapshot=snapshots[-1]["snapshot"]).table["center"].to_pylist()
    assert {share["value"] for center in old for share in center["kind"]} == {"a", "b"}
    with pytest.raises(OptionError, match="shards: the folder was made with 3"):
        run_on_dask(source, store, client, shards=2)
    with pytest.raises(OptionError, match="frame: the store was made with"):
        run_on_dask(source, store, client, {"frame": "1m"})
    run_on_dask(source, store, client, {"n_clusters": 2})
    assert len(folder.clusters()) == 2


def test_an_incident_is_announced_once_under_one_key_though_a_shard_reports_it_late(tmp_path, client):
    first, late = (with_incident(events(15_000, seed, after=-10 * seed), 10_000, 150) for seed in (0, 1))
    first = first.append_column("trace_id", pa.array([f"private-{number:08x}" for number in range(15_000)]))
    store, alerts = tmp_path / "store", []

    def crash(alert):
        alerts.append(alert)
        raise ConnectionError

    source = files(tmp_path / "in", [first])
    run_on_dask(source, store, client, on_alert=crash)
    del alerts[1:]
    files(source, [late], 1)
    for _ in range(2):
        run_on_dask(source, store, client, on_alert=alerts.append)
    assert len(alerts) == 2 and alerts[0] == alerts[1]
    (group,) = birchstream.open(store).anomalies().to_pylist()
    assert alerts[0]["examples"] and "private" not in str(alerts)
    assert "private" in str(birchstream.open(store).anomaly_rows(group["id"]))
    assert group["id"] == alerts[0]["id"] and 280 < group["count"] <= 300
    assert group["first_seen"] < datetime.fromisoformat(alerts[0]["first_seen"])


def test_tiny_empty_and_wholly_bad_shares_are_counted(tmp_path, client):
    source = files(tmp_path / "in", [events(0, seconds=0)])
    assert run_on_dask(source, tmp_path / "store", client)["rows_read"] == 0
    bad = events(1).set_column(1, "x", pa.array([np.inf]))
    result = run_on_dask(files(source, [events(60), bad], 1), tmp_path / "store", client, shards=4)
    assert (result["rows_accepted"], result["rows_rejected"], result["shards"]) == (60, 1, 4)
    assert total(birchstream.open(tmp_path / "store").clusters()) == 60


def test_a_half_life_in_rows_counts_the_rows_of_all_shards(tmp_path, client):
    run_on_dask(files(tmp_path / "in", dealt(events(20_000), 2)), tmp_path / "store", client, {"half_life": 2000})
    expected = np.exp2(-np.arange(20_000) / 2000).sum()
    assert birchstream.open(tmp_path / "store").clusters().rows == pytest.approx(expected, rel=0.01)


def test_wrong_calls_are_refused_with_the_reason(tmp_path, client):
    source, store = files(tmp_path / "in", dealt(events(4000), 2)), tmp_path / "store"
    with pytest.raises(SourceError, match="no such file"):
        run_on_dask(tmp_path / "missing.csv", store, client)
    assert not store.exists()
    with pytest.raises(OptionError, match="'tss'"):
        run_on_dask(source, store, client, {"time": "tss"})
    with running(source, store, client, {"time": "ts"} | OFTEN, {"follow": True}) as run:
        until(lambda: status(store)["rows_read"] == 4000, run)
        with pytest.raises(StoreError, match="locked"):
            run_on_dask(source, store, client)
    with pytest.raises(StoreError, match="folder of shards"):
        Engine(store)
    with pytest.raises(StoreError, match="ordinary store"):
        run_on_dask(source, store / "shard-0", client)
    shutil.rmtree(store / "shard-1")
    with pytest.raises(StoreError, match="shard-1 is not a birchstream store"):
        birchstream.open(store)
    assert run_on_dask(source, store, client)["rows_read"] == 4000
    files(source, [events(2000).set_column(1, "x", pa.array(["text"] * 2000))], 2)
    with pytest.raises(DataError, match="were rejected"):
        run_on_dask(source, store, client)
    assert not any(client.processing().values())


def test_locks_that_do_not_reach_the_workers_are_an_error(tmp_path, client, monkeypatch):
    monkeypatch.setattr("birchstream.distributed.driver.filelock", SimpleNamespace(FileLock=nullcontext))
    with pytest.raises(StoreError, match="locks work across machines"):
        run_on_dask(files(tmp_path / "in", [events(2000)]), tmp_path / "store", client, None, {"follow": True})


def test_a_released_folder_resumes(tmp_path, client):
    store = shutil.copytree(Path(__file__).parents[1] / "store" / "format_1" / "sharded", tmp_path / "store")
    ids, alerts = birchstream.open(store).clusters().predict(requests(100)), []
    source = files(tmp_path / "in", [requests(50, 2), requests(50, 3)])
    assert run_on_dask(source, store, client, on_alert=alerts.append)["rows_read"] == 4100
    assert birchstream.open(store).clusters().predict(requests(100)) == ids
    assert not alerts


def test_losing_the_cluster_ends_the_run_with_the_reason(tmp_path, client):
    source, store = files(tmp_path / "in", dealt(events(4000), 2)), tmp_path / "store"
    own = Client(client.scheduler.address, set_as_default=False)
    with pytest.raises(BirchstreamError, match="lost"), running(source, store, own, OFTEN, {"follow": True}) as run:
        until(lambda: status(store)["rows_read"] == 4000, run)
        own.close()
        run.result(60)
    assert run_on_dask(source, store, client)["rows_read"] == 4000


def test_workers_let_go_when_the_driver_is_killed_and_a_local_cluster_resumes(tmp_path, client):
    source, store = files(tmp_path / "in", dealt(events(8000), 2)), tmp_path / "store"
    script = (
        "import sys; from birchstream.distributed.driver import run_on_dask; "
        "run_on_dask(*sys.argv[1:], {'checkpoint_every': '100ms'}, {'follow': True})"
    )
    with subprocess.Popen([sys.executable, "-c", script, source, store, client.scheduler.address]) as driver:
        try:
            until(lambda: status(store)["rows_read"] == 8000)
        finally:
            driver.kill()
    until(lambda: birchstream.open(store).newest().facts["writer"]["state"] == "closed")
    assert run_on_dask(files(source, [events(3000, 1)], 2), store, "local")["rows_read"] == 11_000


def test_a_worker_killed_while_reading_kafka_loses_and_repeats_nothing(tmp_path, client, broker):
    topic, store, tables = broker.create_topic(4), tmp_path / "store", dealt(events(48_000), 12)
    reading = {"registry_username": "reader", "registry_password": "hunter2-hunter2"}
    with running(broker.url(topic), store, client, OFTEN | {"n_clusters": 4}, reading) as run:
        for number, table in enumerate(tables):
            produce(broker, topic, messages(table), number % 4)
            if number == 5:
                until(lambda: status(store)["rows_read"] > 20_000, run)
                kill_a_worker(client)
        until(lambda: status(store)["rows_read"] >= 48_000, run)
    assert_like_one_process(store, pa.concat_tables(tables))
    assert {key: at["offset"] for key, at in status(store)["positions"].items()} == {
        f"{topic}/{p}": 12_000 for p in range(4)
    }
    assert not any(b"hunter2" in path.read_bytes() for path in store.rglob("*") if path.is_file())
    with Engine(tmp_path / "one", schema_from=store) as engine:
        engine.run(broker.url(topic), partitions=[2], stop_at_end=True)
    with pytest.raises(StoreError, match=f"same records of {topic}/2"):
        birchstream.open(store, tmp_path / "one")


def test_a_run_from_the_end_keeps_the_rows_that_decided_the_columns(tmp_path, client, broker):
    topic, store = broker.create_topic(2), tmp_path / "store"
    produce(broker, topic, messages(events(700, 1)))
    with running(broker.url(topic), store, client, OFTEN, {"start_from": "end"}) as run:
        until(lambda: "leaves" in status(store) and birchstream.open(store).newest().facts["starts"], run)
        produce(broker, topic, messages(events(300)))
        until(lambda: status(store)["rows_read"] >= 300, run)
    assert status(store)["rows_read"] == 300
