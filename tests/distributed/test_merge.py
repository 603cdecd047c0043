import shutil
import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchstream
from birchstream import Engine, OptionError, StoreError, merge_stores
from birchstream_connectors import SourceOptions, split_source
from tests.shards import START, centers, cost, dealt, events, ids_by_blob, total, with_incident


def stores(folder, tables, **options):
    """A store for each table, all with the columns of the first."""
    paths = [folder / f"store-{number}" for number in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        with Engine(path, **options, **({} if path == paths[0] else {"schema_from": paths[0]})) as engine:
            engine.ingest(table)
    return paths


@pytest.fixture(params=["opened together", "merged"])
def combine(request, tmp_path):
    def combined(*paths):
        if request.param == "opened together":
            return birchstream.open(*paths)
        assert merge_stores(paths, tmp_path / "out") == birchstream.open(tmp_path / "out").status()
        return birchstream.open(tmp_path / "out")

    return combined


def test_shards_answer_as_one_stream_does(tmp_path, combine):
    table = events(30_000)
    both = combine(*stores(tmp_path, dealt(table, 3), n_clusters=4))
    with Engine(n_clusters=4) as single:
        single.ingest(table)
    clusters = both.clusters()
    assert clusters.rows == total(clusters) == both.status()["rows_accepted"] == 30_000
    assert cost(table, centers(clusters)) < 1.001 * cost(table, centers(single.clusters()))
    assert (clusters.start, clusters.end) == (single.clusters().start, single.clusters().end)
    window = both.clusters("2026-03-01T01:00", "2026-03-01T02:30")
    assert window.rows == total(window) == 7500
    assert ids_by_blob(window) == ids_by_blob(clusters)
    assert len(both.clusters(n_clusters=2, method="ward")) == 2


def test_the_reduction_of_many_shards_keeps_every_row_within_the_budget(tmp_path):
    table = events(24_000)
    clusters = birchstream.open(*stores(tmp_path, dealt(table, 20), max_leaves=100)).clusters()
    assert len(clusters.summary.features) <= 100
    assert total(clusters) == 24_000 and len(ids_by_blob(clusters)) == 4
    whole = clusters.summary.features.whole
    np.testing.assert_allclose(whole.mean[0], [np.mean(table[name]) for name in "xyz"], rtol=1e-9)
    np.testing.assert_allclose(whole.variance[0], [np.var(table[name].to_numpy()) for name in "xyz"], rtol=1e-9)


def test_windows_do_not_mix_the_cells_of_different_stores(tmp_path, combine):
    tables = [events(40_000, 1, blobs=(0, 1)), events(40_000, 2, blobs=(2, 3))]
    window = combine(*stores(tmp_path, tables, n_clusters=4)).clusters("2026-03-01T00:00", "2026-03-01T06:00")
    assert len(ids_by_blob(window)) == 4
    assert max(spread[name] for spread in window.table["spread"].to_pylist() for name in "xyz") < 1.1


def test_categories_are_aligned_by_name(tmp_path, combine):
    late = [[f"{letter}{number}" for number in range(8)] for letter in "ab"]
    kinds = [["web", "app"] * 1000 + names * 100 for names in late]
    tables = [events(2800, blob, blobs=(blob,), kind=kinds[blob]) for blob in (0, 1)]
    both = combine(*stores(tmp_path, tables, n_clusters=1))
    for clusters in (both.clusters(), both.clusters("2026-03-01", "2026-03-02")):
        shares = clusters.table["center"][0].as_py()["kind"]
        found, expected = (
            {each["value"]: round(each["share"] * clusters.rows) for each in shares},
            Counter(kinds[0] + kinds[1]),
        )
        assert len(found) == 10 and {"web", "app"} <= found.keys() and found.items() <= expected.items()
    assert both.labeller()(tables[1])["cluster"].null_count == 0


def test_nulls_stay_out_of_merged_means(tmp_path, combine):
    first, second = events(3000, 1, blobs=(1,)), events(3000, 2, blobs=(1,))
    second = second.set_column(1, "x", pa.nulls(3000, pa.float64()))
    clusters = combine(*stores(tmp_path, [first, second], n_clusters=1)).clusters()
    assert clusters.summary.features.whole.mean[0, 0] == pytest.approx(np.mean(first["x"]))


def test_decayed_stores_are_brought_to_one_clock(tmp_path, combine):
    tables = [events(3000, 1, seconds=3600), events(3000, 2, seconds=3600, after=7200)]
    tables.append(events(3000, 3, seconds=3600, after=-1e8, blobs=(4,)))
    clusters = combine(*stores(tmp_path, tables, half_life="1h")).clusters()
    hours = (pa.concat_tables(tables)["ts"].to_numpy() - START) / np.timedelta64(1, "h")
    assert clusters.rows == pytest.approx(np.exp2(hours - hours.max()).sum(), rel=1e-6)
    assert total(clusters) == pytest.approx(clusters.rows)
    assert set(ids_by_blob(clusters)) == {0, 1, 2, 3}


def test_a_stray_time_in_a_tiny_store_ages_no_other(tmp_path):
    paths = stores(tmp_path, [events(3000), events(1, after=900 * 365 * 86_400)], half_life="1h")
    alone, both = birchstream.open(paths[0]), birchstream.open(*paths)
    assert both.clusters().rows == pytest.approx(alone.clusters().rows + 1)
    assert both.status()["clock"] == alone.status()["clock"]


def test_an_incident_spread_over_shards_is_reported_once(tmp_path, combine):
    paths = stores(tmp_path, dealt(with_incident(events(30_000), 20_000, 300), 3))
    parts = [birchstream.open(path).anomalies() for path in paths]
    assert [len(part) for part in parts] == [1, 1, 1]
    both = combine(*paths)
    (group,) = both.anomalies().to_pylist()
    assert group["count"] == sum(part["count"][0].as_py() for part in parts)
    assert group["reasons"][0]["column"] == "x"
    assert len(both.anomaly_rows(group["id"])) == sum(len(birchstream.open(path).anomaly_rows(0)) for path in paths)
    assert sum(both.series()["rows"].to_pylist()) == 30_000


def test_shards_that_took_up_different_fields_still_answer_as_one(tmp_path, combine):
    paths = stores(tmp_path, [events(2000, seed, blobs=(0,)) for seed in (1, 2)], n_clusters=1)
    for path, field in zip(paths, ("load", "depth"), strict=True):
        with Engine(path) as engine:
            engine.ingest(events(2000, 3, blobs=(0,), **{field: np.random.default_rng(0).normal(7, 1, 2000)}))
    both = combine(*paths)
    for clusters in (both.clusters(), both.clusters("2026-03-01", "2026-03-02")):
        center = clusters.table["center"][0].as_py()
        assert (clusters.rows, round(center["load"]), round(center["depth"])) == (8000, 7, 7)


def test_snapshots_and_changes_are_those_of_the_stores_together(tmp_path, combine):
    early, late = (
        events(6000, 1, seconds=7200, blobs=(0, 1)),
        events(6000, 2, seconds=7200, after=7200, blobs=(0, 1, 2)),
    )
    both = combine(*stores(tmp_path, dealt(pa.concat_tables([early, late]), 2), refresh_every="1h"))
    snapshots, live = both.snapshots().to_pylist(), ids_by_blob(both.clusters())
    assert [snapshot["rows"] for snapshot in snapshots][-3:] == [3000, 6000, 9000]
    for snapshot in snapshots:
        then = both.clusters(snapshot=snapshot["snapshot"])
        assert (then.rows, len(then)) == (snapshot["rows"], snapshot["n_clusters"])
        assert ids_by_blob(then).items() <= live.items()
    changes = both.changes().to_pylist()
    assert sorted((change["kind"], change["id"]) for change in changes) == [
        ("born", id) for id in sorted(live.values())
    ]
    assert both.changes(start="2026-03-01T02:00")["id"].to_pylist() == [live[2]]


def test_ids_are_those_of_the_first_store(tmp_path):
    first, second = stores(tmp_path, [events(3000, 1, blobs=(0, 1)), events(9000, 2, blobs=(1, 2, 3))])
    own, both = (ids_by_blob(birchstream.open(*paths).clusters()) for paths in ([first], [first, second]))
    assert own.items() < both.items() and len(set(both.values())) == 4


def test_labels_and_scores_come_from_all_the_stores(tmp_path, combine):
    both = combine(*stores(tmp_path, [events(3000, 1, blobs=(0, 1)), events(3000, 2, blobs=(2, 3))]))
    labelled = both.labeller()(pa.table({"x": [0.0, 20, 300], "y": [0.0, 20, 0], "z": [0.0, -5, 0]})).to_pydict()
    ids = ids_by_blob(both.clusters())
    assert labelled["cluster"] == [ids[0], ids[3], -1]
    assert labelled["score"][2] > 5 * max(labelled["score"][:2])


def test_rejected_rows_and_counts_add_up(tmp_path, combine):
    tables = [events(2000, seed) for seed in (1, 2)]
    tables = [table.set_column(1, "x", pa.array([*table["x"].to_numpy()[:-3], *[np.inf] * 3])) for table in tables]
    both = combine(*stores(tmp_path, tables))
    assert [both.status()[key] for key in ("rows_read", "rows_accepted", "rows_rejected")] == [4000, 3994, 6]
    assert len(both.rejected()) == 6


def test_stores_in_warm_up_and_empty_ones_combine(tmp_path, combine):
    paths = stores(tmp_path, [events(300, 1, seconds=300), events(5, 2), events(1, 3).slice(1)], n_clusters=4)
    Engine(tmp_path / "blank").close()
    both = combine(tmp_path / "blank", *paths)
    assert total(both.clusters()) == both.clusters("2026-03-01", "2026-03-02").rows == 305
    assert len(both.clusters()) == len(both.changes()) == 4
    assert len(both.snapshots()) == len(both.anomalies()) == 0


def test_only_empty_stores_answer_with_nothing(tmp_path, combine):
    for name in "ab":
        Engine(tmp_path / name).close()
    both = combine(tmp_path / "a", tmp_path / "b")
    assert both.clusters().rows == both.status()["rows_read"] == len(both.changes()) == len(both.anomalies()) == 0


def test_a_reader_follows_running_writers(tmp_path):
    paths = stores(tmp_path, [events(1500, 1), events(1500, 2)], n_clusters=4)
    both = birchstream.open(*paths)
    version, seen = both.version(), []
    assert both.newest() is both.newest()

    def write():
        with Engine(paths[1]) as engine:
            for seed in range(15):
                engine.ingest(events(500, seed))
                engine.checkpoint()

    writer = threading.Thread(target=write)
    writer.start()
    while writer.is_alive():
        seen += [total(both.clusters()), total(both.clusters("2026-03-01", "2026-03-02"))]
    assert seen == sorted(seen) and all(rows % 500 == 0 for rows in seen)
    assert both.version() != version and both.clusters().rows == 10_500


def test_the_same_store_twice_is_refused_even_as_a_copy_or_inside_a_merge(tmp_path):
    first, second = stores(tmp_path, [events(1500, 1), events(1500, 2)])
    shutil.copytree(first, tmp_path / "copy")
    with Engine(tmp_path / "copy") as engine:
        engine.ingest(events(100))
    merge_stores([first, second], tmp_path / "out")
    for paths in ([first, first], [first, tmp_path / "copy"], [tmp_path / "out", second]):
        with pytest.raises(StoreError, match="same records"):
            birchstream.open(*paths)


def test_stores_that_read_one_file_are_refused_but_shares_of_it_are_not(tmp_path):
    file = tmp_path / "events.parquet"
    pq.write_table(events(8000), file, row_group_size=2000)
    with Engine(tmp_path / "whole") as engine:
        engine.run(file)
    for name, opener in zip("ab", split_source(file, SourceOptions(), 2), strict=True):
        with Engine(tmp_path / name, schema_from=tmp_path / "whole") as engine:
            engine.run(opener())
    assert birchstream.open(tmp_path / "a", tmp_path / "b").clusters().rows == 8000
    with pytest.raises(StoreError, match=r"same records of .*events\.parquet"):
        birchstream.open(tmp_path / "a", tmp_path / "whole")


def test_one_partition_is_refused_twice_unless_the_topics_only_share_a_name(tmp_path):
    positions = {
        "a": {"events/0": {"offset": 9, "topic_id": "one"}},
        "b": {"events/0": {"offset": 9, "topic_id": "two"}},
    }
    positions |= {"c": {"events/0": {"offset": 5, "topic_id": "one"}}, "d": 7, "e": 7}
    for name, position in positions.items():
        with Engine(tmp_path / name) as engine:
            engine.ingest(events(200), position=position)
    status = birchstream.open(*(tmp_path / name for name in "abde")).status()
    assert status["positions"] == {str(tmp_path / name): positions[name] for name in "abde"}
    with pytest.raises(StoreError, match="same records of events/0"):
        birchstream.open(tmp_path / "a", tmp_path / "c")


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"half_life": "1h"}, "half_life"),
        ({"frame": "1m"}, "frame"),
        ({"ignore": ["z"]}, "column 'z'"),
        ({"ignore": ["ts"]}, "time column"),
        ({"metric": "cosine"}, "metric"),
    ],
)
def test_stores_that_measure_differently_are_refused(tmp_path, options, reason):
    for name, own in (("a", {}), ("b", options)):
        with Engine(tmp_path / name, **own) as engine:
            engine.ingest(events(200))
    with pytest.raises(StoreError, match=reason):
        merge_stores([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_merged_store_stands_alone_and_merges_again_but_cannot_be_resumed(tmp_path):
    paths = stores(tmp_path, dealt(events(6000), 3))
    merge_stores(paths[:2], tmp_path / "out")
    with pytest.raises(StoreError, match="already holds a store"):
        merge_stores(paths[:2], paths[2])
    for path in paths[:2]:
        shutil.rmtree(path)
    assert birchstream.open(tmp_path / "out", paths[2]).clusters("2026-03-01", "2026-03-02").rows == 6000
    with pytest.raises(StoreError, match="not resumed"):
        Engine(tmp_path / "out")
    assert birchstream.open(tmp_path / "out").clusters().rows == 4000


def test_schema_from_gives_the_same_transforms_and_column_options(tmp_path):
    tables = [events(2000, seed, size=np.random.default_rng(seed).lognormal(3 * seed, 2, 2000)) for seed in (1, 2)]
    for name, table, options in zip(
        "abc", [*tables, tables[1]], [{}, {}, {"schema_from": tmp_path / "a"}], strict=True
    ):
        with Engine(tmp_path / name, **options or {"ignore": ["z"]}) as engine:
            engine.ingest(table)
    with pytest.raises(StoreError, match="schema-from"):
        birchstream.open(tmp_path / "a", tmp_path / "b")
    assert birchstream.open(tmp_path / "a", tmp_path / "c").clusters().rows == 4000
    assert engine.options.ignore == ["z"]
    with pytest.raises(OptionError, match="ignore"):
        Engine(tmp_path / "d", schema_from=tmp_path / "a", ignore=["y"])
    with pytest.raises(OptionError, match="schema_from"):
        Engine(tmp_path / "b", schema_from=tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    with pytest.raises(StoreError, match=r"schema_from: .* not a birchstream store"):
        Engine(tmp_path / "e", schema_from=tmp_path / "a")
    with Engine(tmp_path / "c") as engine:
        assert engine.ingest(tables[0])["cluster"].null_count == 0
