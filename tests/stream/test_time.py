"""The clock, decay, schedules and cluster identity, through the Engine."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

from birchstream import Engine
from birchstream.stream.clock import Clock
from tests.streams import CORNERS, at, blobs, contents, feed, table

YEAR_2999 = 973 * 365.25 * 86400


def ids_by_place(engine):
    clusters = engine.clusters().table.to_pylist()
    return {(round(each["center"]["x0"] / 10), round(each["center"]["x1"] / 10)): each["id"] for each in clusters}


def test_ids_hold_from_warm_up_on_and_across_restarts(tmp_path):
    events, seen = table(blobs()[0]), []
    for start in range(0, 2000, 100):
        with Engine(tmp_path) as engine:
            engine.ingest(events.slice(start, 100))
            seen.append(ids_by_place(engine))
    assert len(seen[0]) == 4
    assert seen == [seen[0]] * 20
    assert engine.changes()["kind"].to_pylist() == ["born"] * 4


def test_auto_does_not_flap_on_a_steady_stream():
    engine = Engine(refresh_every=2000)
    engine.ingest(table(blobs(60_000, spread=1.8)[0]))
    assert set(engine.snapshots()["n_clusters"].to_pylist()) == {4}
    assert len(engine.changes()) == 4


def test_a_group_that_fades_ends_and_its_id_is_not_reused():
    engine = Engine(half_life=500)
    phases = []
    for seed, (count, centers) in enumerate([(3000, CORNERS[:1]), (3000, CORNERS[::3]), (12_000, CORNERS[3:])]):
        for piece in np.array_split(blobs(count, seed, centers)[0], count // 500):
            engine.ingest(table(piece))
            found = ids_by_place(engine)
        phases.append(found)
    assert phases == [{(0, 0): 0}, {(0, 0): 0, (1, 1): 1}, {(1, 1): 1}]
    changes = engine.changes().select(["kind", "id"]).to_pylist()
    assert [tuple(change.values()) for change in changes] == [("born", 0), ("born", 1), ("ended", 0)]


def test_splits_and_merges_are_recorded():
    engine = Engine(half_life=1500, scale="none")
    for seed, gap in enumerate([*np.linspace(0, 3, 15), *np.linspace(3, 0, 15), *[0] * 10]):
        engine.ingest(table(blobs(1000, seed, [[-gap, 0], [gap, 0]])[0]))
        engine.clusters()
    changes = engine.changes().to_pylist()
    assert [(change["kind"], len(change["related"])) for change in changes] == [
        ("born", 0),
        ("split", 1),
        ("merged", 1),
    ]


@pytest.mark.parametrize("half_life", [100, "100s"])
@pytest.mark.parametrize("size", [10, 100, 1000])
def test_decay_follows_its_formula_at_any_batch_size(half_life, size):
    engine = Engine(half_life=half_life)
    feed(engine, table(blobs(5000)[0], np.arange(5000)), size)
    assert engine.clusters().rows == pytest.approx(sum(0.5 ** (age / 100) for age in range(5000)), rel=1e-9)
    assert engine.clusters(at(0), at(6000)).rows == 5000


@pytest.mark.parametrize("after", [300, 3000])
def test_decay_over_a_gap_of_thousands_of_half_lives(after):
    seconds = np.r_[np.arange(3000), 1e7 + np.arange(after)]
    engine = Engine(half_life="1000s")
    engine.ingest(table(np.r_[blobs(3000)[0], blobs(after, centers=[[50, 50], [50, 60]])[0]], seconds))
    assert engine.clusters().rows == pytest.approx((0.5 ** ((seconds[-1] - seconds) / 1000)).sum())
    assert set(ids_by_place(engine)) == {(5, 5), (5, 6)}


@pytest.mark.parametrize("seed", range(3))
def test_a_half_life_of_few_rows_makes_no_cluster_of_each_recent_row(seed):
    engine = Engine(half_life="1h")
    engine.ingest(table(blobs(2880, seed, CORNERS[:3])[0], np.arange(2880) * 90))
    assert len(engine.clusters()) == 3


def test_the_summary_recovers_from_a_burst_of_noise():
    engine, (rows, truth) = Engine(half_life=2000), blobs(8000, 3, [[100, 100], [110, 100]])
    for piece in (blobs(5000)[0], np.random.default_rng(0).uniform(-2000, 2000, (5000, 2)), blobs(60_000, 1)[0], rows):
        engine.ingest(table(piece))
    assert adjusted_rand_score(truth, engine.clusters().predict(table(rows))) == 1


@pytest.mark.parametrize("place", [0, 2500])
def test_a_stray_year_2999_affects_no_other_row(place):
    seconds = np.arange(6000.0) * 10
    seconds[place] = YEAR_2999
    engine = Engine(half_life="10h")
    engine.ingest(table(blobs(6000)[0], seconds))
    assert engine.status()["clock"] == "2026-01-01T16:39:50Z"
    assert engine.clusters().rows == pytest.approx((0.5 ** (np.arange(6000) / 3600)).sum(), abs=1)
    assert engine.clusters(at(300), at(600)).rows == 30
    assert engine.clusters("2900-01-01").rows == 1


def test_the_clock_follows_a_sustained_leap_and_stays_with_the_bulk():
    times = np.r_[np.arange(2000), 10**9 + np.arange(2000), 5000 + np.arange(2000)] * 10**6
    readings = Clock.starting(times[:1000]).advance(times).now
    assert readings[2100] == times[1999]
    assert (readings[2300:4000] == times[2300:4000]).all()
    assert (readings[4000:] == times[3999]).all()


@pytest.mark.parametrize("size", [250, 60_000])
@pytest.mark.parametrize("options", [{"retention": "90d"}, {"half_life": "1d"}])
def test_a_burst_of_misdated_rows_costs_no_good_row(tmp_path, size, options):
    seconds = np.arange(60_000.0)
    seconds[30_000:30_250] += 365 * 86400
    with Engine(tmp_path, checkpoint_every=0, **options) as engine:
        for piece in (slice(0, 29_000), slice(29_000, 32_000), slice(32_000, None)):
            feed(engine, table(blobs(60_000)[0], seconds)[piece], size if piece.start == 29_000 else 60_000)
    assert engine.status()["clock"] == "2026-01-01T16:39:59Z"
    assert engine.clusters("-1h", "now").rows == 3900
    assert engine.clusters(at(0), at(86400)).rows == 59_750
    if "half_life" in options:
        assert engine.clusters().rows == pytest.approx((0.5 ** (np.arange(60_000) / 86400)).sum(), rel=1e-3)


def test_the_clock_does_not_depend_on_batches_or_restarts():
    random = np.random.default_rng(0)
    times = (
        np.arange(30_000)
        + np.repeat(random.choice([0, 0, 0, 10**4, 10**7], 100), 300)
        + 10**5 * (np.arange(30_000) // 7000)
    )
    times, whole = times * 10**6, Clock.starting(times[:1000] * 10**6)
    clock, readings = Clock.from_state(whole.state()), []
    for piece in np.split(times, np.sort(random.integers(30_000, size=200))):
        readings.append(clock.advance(piece))
        clock = Clock.from_state(clock.state())
    expected = whole.advance(times)
    assert (expected.now != expected.firm).any() and (np.diff(expected.now) < 0).any()
    assert np.array_equal(np.concatenate(readings, axis=1), expected) and clock.settled == whole.settled


def test_retention_forgets_rejected_rows_and_old_values(tmp_path):
    count = 20 * 1440
    rows, day = blobs(count)[0], np.arange(count) // 1440
    rows[[5, 1200, count - 5], 0] = np.inf
    addresses = [f"10.{each}.77.{number % 5}" for number, each in enumerate(day)]
    with Engine(tmp_path, retention="1d", checkpoint_every=0) as engine:
        feed(engine, table(rows, np.arange(count) * 60).append_column("address", pa.array(addresses)), 2000)
    assert engine.rejected()["position"].to_pylist() == [f"row:{count - 5}"]
    assert b"10.19.77." in contents(tmp_path) and b"10.0.77." not in contents(tmp_path)


@pytest.mark.parametrize(("step", "waiting"), [(300, 200), (5, 1000)])
def test_a_slow_stream_is_judged_sooner(step, waiting):
    events = table(blobs(1100)[0], np.arange(1100) * step)
    assert feed(Engine(), events, 70) == Engine().ingest(events)
    assert Engine().ingest(events)["score"].null_count == waiting


def test_snapshots_follow_their_schedule_and_are_thinned():
    def snapshots(count, step, **options):
        engine = Engine(**options)
        engine.ingest(table(blobs(count)[0], np.arange(count) * step))
        return engine, engine.snapshots().to_pydict()

    assert snapshots(9000, 0.01)[1]["rows"] == [1000, 2000, 4000, 8000]
    assert snapshots(9000, 1.2)[1]["rows"] == [1000, 2000, 3000, 4000, 6000, 8000]
    assert snapshots(9000, 5)[1]["rows"] == [1000, 2000, 4000, 8000]
    assert snapshots(4000, 1, refresh_every="15m")[1]["rows"] == [1000, 1800, 2700, 3600]
    engine, kept = snapshots(20_000, 1, refresh_every=100)
    assert kept["snapshot"][-16:] == list(range(176, 192))
    assert len(kept["snapshot"]) < 50
    assert engine.clusters(snapshot=kept["snapshot"][0], n_clusters=2).rows == kept["rows"][0]
    with pytest.raises(ValueError, match="no snapshot 3"):
        engine.clusters(snapshot=3)
