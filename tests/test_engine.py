import json
import os
import signal
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import birchstream
from birchstream import DataError, Engine, OptionError
from tests.streams import at, awkward, blobs, contents, feed, leaves, table

ROWS, TRUTH = blobs()


def outcome(engine, results):
    groups = engine.anomalies().select(["id", "count", "first_seen", "last_seen"]).to_pylist()
    snapshots = [engine.clusters(snapshot=number) for number in engine.snapshots()["snapshot"].to_pylist()]
    clusterings = [(leaves(each), each.table.select(["id", "count"])) for each in (engine.clusters(), *snapshots)]
    return clusterings, results.to_pydict(), groups, engine.rejected(), engine.snapshots(), engine.changes()


@pytest.mark.parametrize("options", [{}, {"half_life": "2h"}, {"half_life": 500, "refresh_every": "30m"}])
def test_results_do_not_depend_on_batches_threads_queries_or_restarts(tmp_path, options):
    events, whole = awkward(), Engine(n_jobs=2, **options)
    expected = outcome(whole, whole.ingest(events))
    small = Engine(n_jobs=1, **options)
    assert outcome(small, feed(small, events, 97)) == expected
    results = []
    for start in range(0, len(events), 700):
        with Engine(tmp_path, **options) as engine:
            results.append(engine.ingest(events.slice(start, 700)))
            engine.clusters()
    assert outcome(birchstream.open(tmp_path), pa.concat_tables(results)) == expected


def test_every_row_is_accounted_for():
    events, engine = awkward(), Engine()
    results, bad = engine.ingest(events), np.isinf(events["x0"].to_numpy())
    status, clusters = engine.status(), engine.clusters()
    assert (status["rows_read"], status["rows_rejected"]) == (len(events), bad.sum())
    assert sum(clusters.table["count"].to_pylist()) + clusters.noise == clusters.rows == status["rows_accepted"]
    assert engine.rejected()["position"].to_pylist() == [f"row:{row}" for row in np.flatnonzero(bad)]
    unjudged = bad | (np.arange(len(events)) < 1000)
    assert results["cluster"].is_null().to_pylist() == results["score"].is_null().to_pylist() == unjudged.tolist()


@pytest.mark.parametrize("count", [0, 1, 3, 50])
def test_a_small_table_gets_an_answer(tmp_path, count):
    with Engine(tmp_path) as engine:
        assert len(engine.ingest(table(ROWS[:count], np.arange(count)))) == count
    for asked in (engine, birchstream.open(tmp_path)):
        assert asked.clusters().rows == asked.clusters(at(0), at(300)).rows == asked.status()["rows_accepted"] == count
    assert count < 50 or len(engine.clusters()) == 4


def test_a_far_row_is_noise_and_takes_no_cluster():
    engine = Engine(n_clusters=4)
    engine.ingest(table(ROWS))
    assert engine.ingest(table([[1e6, 1e6]]))["cluster"].to_pylist() == [-1]
    clusters = engine.clusters()
    assert (len(clusters), clusters.noise) == (4, 1)
    assert adjusted_rand_score(TRUTH, clusters.predict(table(ROWS))) == 1
    assert clusters.predict(table([[500.0, 500.0], [np.inf, 0]])).to_pylist() == [-1, None]


def test_a_missing_field_is_null_once():
    engine = Engine(n_clusters=1)
    for record in ({"a": 1.5, "b": 10.5}, {"a": 2.5}, {"a": 3.5, "b": 20.5}, {"a": float("nan"), "b": 15.5}):
        engine.ingest([record])
    assert engine.clusters().table["center"].to_pylist() == [pytest.approx({"a": 2.5, "b": 15.5})]


def test_a_late_field_is_taken_up_whatever_the_batches_and_earlier_windows_still_answer(tmp_path):
    rows, truth = blobs(6000)
    events = table(rows, np.arange(6000)).append_column("load", pa.array(truth * 10.0 + rows[:, 0] / 100))
    found = []
    for store, size in (("whole", 3000), ("pieces", 170)):
        with Engine(tmp_path / store) as engine:
            engine.ingest(events[:3000].drop_columns("load"))
        with Engine(tmp_path / store) as engine:
            found.append((feed(engine, events[3000:], size), leaves(engine.clusters()), engine.status()["columns"]))
    assert found[0] == found[1]
    store = birchstream.open(tmp_path / "pieces")
    assert sorted(round(center["load"]) for center in store.clusters().table["center"].to_pylist()) == [0, 10, 20, 30]
    early = store.clusters(at(0), at(1800))
    assert (early.rows, [center["load"] for center in early.table["center"].to_pylist()]) == (1800, [None] * 4)


@pytest.mark.parametrize("seed", range(3))
def test_a_file_sorted_by_cluster_comes_out_as_well(seed):
    rows, truth = blobs(40_000, seed, np.random.default_rng(seed).uniform(-30, 30, (8, 5)), 1)
    order, engine = np.argsort(truth, kind="stable"), Engine()
    engine.ingest(table(rows[order]))
    assert adjusted_rand_score(truth, engine.clusters().predict(table(rows))) > 0.99
    assert adjusted_rand_score(truth, engine.clusters("2000-01-01").predict(table(rows))) > 0.99


@pytest.mark.parametrize("before", [300, 5000])
@pytest.mark.parametrize("good", [100, 300_000])
def test_a_refused_batch_leaves_the_model_as_it_was(before, good):
    rows = blobs(before + good + 2000)[0]
    engine, twin = Engine(), Engine()
    for each in (engine, twin):
        each.ingest(table(rows[:before]), position=1)
    bad = rows[before:].copy()
    bad[good:, 0] = np.inf
    with pytest.raises(DataError, match=r"rejected.*x0"):
        engine.ingest(table(bad), position=2)
    assert engine.status() == twin.status()
    assert engine.ingest(table(ROWS))["score"] == twin.ingest(table(ROWS))["score"]
    assert leaves(engine.clusters()) == leaves(twin.clusters())
    assert engine.clusters("2000-01-01").rows == before + 2000


def test_a_run_stops_before_a_stretch_of_bad_rows(tmp_path):
    rows = blobs(9000)[0]
    rows[5000:, 0] = np.inf
    for number, piece in enumerate(np.array_split(rows, 90)):
        pq.write_table(table(piece), tmp_path / f"{number:02}.parquet")
    with Engine(tmp_path / "store") as engine, pytest.raises(DataError, match="max_rejected"):
        engine.run(str(tmp_path / "*.parquet"))
    assert birchstream.open(tmp_path / "store").status()["rows_read"] == 5000
    with Engine(tmp_path / "store", max_rejected=1) as engine:
        assert engine.run(str(tmp_path / "*.parquet"))["rows_rejected"] == 4000


def test_a_chunk_too_wide_to_encode_at_once_is_still_one_step(tmp_path, monkeypatch):
    lines = [f"{x},{y}" if number % 5 else "1,2,3" for number, (x, y) in enumerate(blobs(20_000)[0])]
    (tmp_path / "a.csv").write_text("\n".join(["x,y", *lines, ""]))
    with Engine() as whole:
        whole.run(str(tmp_path / "a.csv"))
    monkeypatch.setattr("birchstream.encoding.encoder._MOST_CELLS", 2048)
    (tmp_path / "b.csv").write_text("\n".join(["x,y", *lines[:3000], *["inf,0"] * 600, ""]))
    with Engine(tmp_path / "store") as engine, pytest.raises(DataError, match="max_rejected"):
        engine.run(str(tmp_path / "*.csv"))
    store = birchstream.open(tmp_path / "store")
    assert (store.status()["rows_read"], store.status()["rows_rejected"]) == (20_000, 4000)
    assert leaves(store.clusters()) == leaves(whole.clusters())
    assert store.clusters().predict(table(ROWS).rename_columns(["x", "y"])).null_count == 0


@pytest.mark.parametrize("position", [7, "page-3", {"a": 1, 0: [2, 3]}])
def test_an_exception_checkpoints_the_batches_so_far_with_their_position(tmp_path, position):
    with pytest.raises(KeyError), Engine(tmp_path) as engine:
        engine.ingest(table(ROWS), position=position)
        raise KeyError
    with Engine(tmp_path) as engine:
        assert (engine.positions, engine.status()["rows_read"]) == (position, 2000)


@pytest.mark.parametrize("size", [5000, 400_000])
def test_ctrl_c_never_leaves_half_a_batch(tmp_path, size, request):
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts without one.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    events = table(blobs(size)[0])
    with pytest.raises(KeyboardInterrupt), Engine(tmp_path) as engine:
        engine.ingest(events, position=1)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        for number in range(2, 10_000):
            engine.ingest(events, position=number)
    store = birchstream.open(tmp_path)
    assert store.clusters().rows == store.status()["rows_read"] == store.status()["positions"] * size


def test_two_threads_may_share_an_engine():
    engine, events = Engine(), table(blobs(30_000)[0])
    threads = [threading.Thread(target=feed, args=(engine, events, 1000)) for _ in range(2)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert engine.clusters().rows % 1000 == 0
    assert engine.clusters().rows == 60_000


def test_ignored_columns_reach_neither_answers_nor_the_store(tmp_path):
    events = awkward().append_column("user", pa.array(["s3cret-name"] * 12_000))
    for piece in (events[:500], events[500:]):
        with Engine(tmp_path, ignore=["user"]) as engine:
            engine.ingest(piece)
        assert b"s3cret" not in contents(tmp_path)
        assert "user" not in str([engine.clusters().as_json(), engine.anomalies(), engine.rejected().to_pylist()])


@pytest.mark.parametrize(("name", "options"), [("user", {"ignore": ["user"]}), ("api_key", {})])
def test_a_line_that_cannot_be_parsed_keeps_no_ignored_value(tmp_path, name, options):
    lines = [json.dumps({"x": x, name: "s3cret"}) for x in ROWS[:, 0]]
    lines[5], lines[1500] = lines[5][:-1], lines[1500][:-1]
    (tmp_path / "a.jsonl").write_text("\n".join([*lines, ""]))
    with Engine(tmp_path / "store", **options) as engine:
        assert engine.run(tmp_path / "a.jsonl")["rows_rejected"] == 2
    assert b"s3cret" not in contents(tmp_path / "store")


def test_a_category_of_many_numbers_keeps_its_spelling_in_a_csv_file(tmp_path):
    lines = [f"{x},{number % 300}.10" for number, x in enumerate(ROWS[:, 0])]
    (tmp_path / "a.csv").write_text("\n".join(["x,code", *lines, ""]))
    with Engine(roles={"code": "category"}) as engine:
        engine.run(tmp_path / "a.csv")
    assert engine.clusters().table["examples"][0].as_py()[0]["row"]["code"].endswith(".10")


def test_options_have_their_effect():
    def clusters(events=None, **options):
        engine = Engine(**options)
        engine.ingest(events or table(ROWS * [1, 1000]))
        return engine.clusters()

    assert len(clusters()) == 4
    assert len(clusters(n_clusters=3)) == 3
    assert len(clusters(scale="none")) != 4
    assert len(clusters(max_leaves=30).summary.features) <= 30
    assert not clusters(method="ward").summary.by_center
    assert list(clusters(features=["x1"]).table["center"][0].as_py()) == ["x1"]
    assert clusters(table(ROWS).append_column("w", pa.array([2.5] * 2000)), weight="w").rows == 5000


@pytest.mark.parametrize(
    "wrong",
    [{"n_clusters": 0}, {"half_life": "soon"}, {"method": "x"}, {"max_leaves": 1}, {"halflife": 3}, {"frame": "1ms"}],
)
def test_a_bad_option_is_named(wrong):
    with pytest.raises(OptionError, match=next(iter(wrong))):
        Engine(**wrong)


def test_an_option_that_warm_up_cannot_meet_can_be_corrected(tmp_path):
    with Engine(tmp_path, half_life="6h") as engine:
        engine.ingest(table(ROWS[:100]))
    with pytest.raises(DataError, match="half_life"):
        birchstream.open(tmp_path).clusters()
    with Engine(tmp_path, half_life=None) as engine:
        assert engine.clusters().rows == 100
