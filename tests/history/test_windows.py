from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import birchstream
from birchstream import Engine, OptionError
from birchstream.history import archive
from birchstream.history.frames import BUDGET, Frames
from birchstream.history.identity import FIRST_TEMPORARY_ID
from birchstream.tree.features import Features
from tests.streams import CORNERS, at, blobs, feed, table

DAY = 86400


def seconds_of(moment):
    return (moment - datetime(2026, 1, 1, tzinfo=UTC)).total_seconds()


def test_a_late_row_lands_in_its_own_frame():
    engine = Engine(frame="10s")
    engine.ingest(table(blobs(6)[0], [0, 10, 20, 30, 5, 40]))
    assert [engine.clusters(at(start), at(start + 10)).rows for start in (0, 10, 50)] == [2, 1, 0]


def test_an_hour_of_the_first_day_of_a_week(tmp_path):
    with Engine(tmp_path) as engine:
        feed(engine, table(blobs(7 * 1440)[0], np.arange(7 * 1440) * 60), 1000)
    store = birchstream.open(tmp_path)
    assert store.clusters(at(3600), at(7200)).rows == 60
    old, recent = store.clusters(at(3900), at(4200)), store.clusters(at(6 * DAY + 3900), at(6 * DAY + 4200))
    assert (old.rows, seconds_of(old.start), seconds_of(old.end)) == (60, 3600, 7200)
    assert (recent.rows, recent.end - recent.start) == (5, timedelta(minutes=5))
    assert store.clusters("-59m").rows == 60
    assert store.clusters("2026-01-01T03:00+02:00", datetime(2026, 1, 1, 2)).rows == 60


@pytest.mark.parametrize("order", ["sorted", "late", "shuffled"])
def test_any_window_is_exact_for_the_span_that_it_states(tmp_path, monkeypatch, order):
    monkeypatch.setattr(archive, "_FILE_BYTES", 200_000)
    monkeypatch.setattr(archive, "_MEMORY_BYTES", 300_000)
    random, rows = np.random.default_rng(0), blobs(80_000)[0]
    seconds = random.uniform(0, 6 * DAY, len(rows)).round()
    if order != "shuffled":
        seconds = np.sort(seconds) - (order == "late") * (random.random(len(rows)) < 0.05) * 3 * DAY
    events = table(rows, seconds)
    with Engine(tmp_path, checkpoint_every=0) as engine:
        feed(engine, events[:50_000], 2000)
    with Engine(tmp_path, checkpoint_every="1h") as engine:
        engine.ingest(events[50_000:])
        for start, length in zip(random.uniform(0, 6 * DAY, 25), 10 ** random.uniform(2, 5.5, 25), strict=True):
            found = engine.clusters(at(start), at(start + length), n_clusters=1)
            low, high = seconds_of(found.start), seconds_of(found.end)
            inside = rows[(seconds >= low) & (seconds < high)]
            assert start - 3600 < low <= start < start + length - 1 <= high < start + length + 3600
            assert found.rows == len(inside)
            if len(inside):
                np.testing.assert_allclose(found.summary.features.whole.mean[0], inside.mean(axis=0))
    assert birchstream.open(tmp_path).clusters("2000-01-01").rows == len(rows)
    assert len(list(tmp_path.glob("data/frames-*"))) < 150


def test_a_window_has_its_own_clusters_under_the_live_ids():
    engine = Engine()
    engine.ingest(table(np.r_[blobs(3600, 0, CORNERS[:2])[0], blobs(3600, 1, CORNERS[1:])[0]], np.arange(7200)))
    live, first = engine.clusters(), engine.clusters(at(0), at(3600))
    assert (len(live), len(first)) == (4, 2)
    assert first.predict(table(CORNERS[:2])) == live.predict(table(CORNERS[:2]))
    finer = engine.clusters(at(0), at(3600), n_clusters=5, method="ward").table["id"].to_pylist()
    assert len(set(finer)) == 5
    assert len(set(finer) & set(live.table["id"].to_pylist())) == 2


@pytest.mark.parametrize("null_share", [0, 0.1])
def test_a_frame_of_very_many_features_is_condensed_and_keeps_its_groups(null_share):
    rows, truth = blobs(20_000, centers=np.c_[CORNERS, CORNERS])
    rows[np.random.default_rng(1).random(len(rows)) < null_share, 0] = np.nan
    features = Frames.of_span(Features.of_rows(rows), 0, 1).compacted(0, np.ones(4)).features
    groups = features.pooled(((features.mean[:, None, 2:] - CORNERS) ** 2).sum(axis=2).argmin(axis=1))
    assert len(features) <= BUDGET
    assert groups.weight.tolist() == np.bincount(truth).tolist()
    assert np.allclose(groups.mean, [np.nanmean(rows[truth == group], axis=0) for group in range(4)])
    assert np.allclose(groups.variance, [np.nanvar(rows[truth == group], axis=0) for group in range(4)])


def test_retention_drops_old_history_and_answers_say_so(tmp_path):
    with Engine(tmp_path, retention="1d") as engine:
        engine.ingest(table(blobs(3 * 1440)[0], np.arange(3 * 1440) * 60))
    kept = birchstream.open(tmp_path).clusters(at(0))
    assert (kept.rows, seconds_of(kept.start)) == (25 * 60, 2 * DAY - 3600)
    with pytest.raises(OptionError, match="retention"):
        engine.clusters(at(0), at(DAY))


def test_without_event_time_frames_use_the_arrival_time():
    engine, now = Engine(), datetime.now(UTC)
    engine.ingest(table(blobs()[0]))
    assert engine.clusters(now - timedelta(minutes=1), now + timedelta(minutes=10)).rows == 2000


@pytest.mark.parametrize("asked", [{"start": "yesterday"}, {"start": at(9), "end": at(1)}, {"n_clusters": 0}])
def test_a_bad_query_is_refused(asked):
    with pytest.raises(OptionError):
        Engine().clusters(**asked)


def test_the_same_hosts_have_the_live_clusters_day_after_day():
    random = np.random.default_rng(0)
    hosts, seconds = np.arange(6 * 2880) % 10, np.arange(6 * 2880) * 30
    swing = np.sin(seconds / DAY * 2 * np.pi)[:, None] * random.normal(size=(10, 4))[hosts]
    events = table(3 * random.normal(size=(10, 4))[hosts] + swing + 0.3 * random.normal(size=swing.shape), seconds)
    engine = Engine()
    engine.ingest(events.append_column("host", [[f"host-{chr(97 + host)}" for host in hosts]]))
    live = sorted(engine.clusters().table["id"].to_pylist())
    assert 1 < len(live) <= 20
    for day in range(6):
        assert sorted(engine.clusters(at(day * DAY), at(day * DAY + DAY)).table["id"].to_pylist()) == live


def test_a_window_gets_a_cluster_of_its_own_for_rows_that_the_live_ones_have_forgotten():
    engine = Engine(half_life="2m")
    engine.ingest(table(np.r_[blobs(3600, 0, CORNERS[:3])[0], blobs(7200, 1, CORNERS[:2])[0]], np.arange(10_800)))
    live, ids = engine.clusters().table["id"].to_pylist(), engine.clusters(at(0), at(3600)).table["id"].to_pylist()
    assert len(live) == 2 and sorted(ids) == [*sorted(live), FIRST_TEMPORARY_ID]


def test_old_hours_are_thinned_and_keep_their_clusters_and_their_strays(tmp_path):
    rows, truth = blobs(7 * 1440)
    rows[100] = 500
    with Engine(tmp_path) as engine:
        engine.ingest(table(rows, np.arange(len(rows)) * 60))
    day = birchstream.open(tmp_path).clusters(at(0), at(DAY))
    rows, truth = np.delete(rows[:1440], 100, axis=0), np.delete(truth[:1440], 100)
    assert len(day.summary.features) <= 24 * 9 and day.noise == 1
    for cluster in day.table.to_pylist():
        centre, spread = (list(cluster[name].values()) for name in ("center", "spread"))
        own = rows[truth == np.square(CORNERS - centre).sum(axis=1).argmin()]
        assert cluster["count"] == len(own)
        np.testing.assert_allclose([centre, spread], [own.mean(axis=0), own.std(axis=0)], atol=1e-7)
