import contextlib
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import birchstream
from birchstream import Engine, StoreError
from tests.store.released import answers
from tests.store.writer import EVENTS, write
from tests.streams import at, feed, leaves

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def forker():
    command, root = [sys.executable, "-m", "tests.store.writer"], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"

        def start(store, step=0, until=0):
            """A writer's process id, and a function that waits for its exit status."""
            print(store, step, until, file=process.stdin, flush=True)
            return int(process.stdout.readline()), lambda: int(process.stdout.readline())

        yield start


def assert_same(found, expected):
    assert found.status() | {"settings": None} == expected.status() | {"settings": None}
    assert leaves(found.clusters()) == leaves(expected.clusters())
    assert found.snapshots() == expected.snapshots()
    assert found.clusters(at(0)).rows == expected.status()["rows_read"]


def test_a_kill_at_each_step_of_a_commit_loses_and_repeats_nothing(tmp_path, forker):
    expected = write(None, until=2400)
    for step in itertools.count(1):
        status = forker(tmp_path / str(step), step, 2400)[1]()
        assert_same(write(tmp_path / str(step), until=2400), expected)
        if status == 0:
            break
        assert status == -signal.SIGKILL
    assert step > 40


def test_a_kill_at_each_step_of_a_migration_loses_nothing(tmp_path, forker):
    released = Path(__file__).with_name("format_1") / "decayed"
    expected = answers(birchstream.open(released)) | {"groups": None}
    for step in itertools.count(1):
        store = shutil.copytree(released, tmp_path / str(step))
        status = forker(store, step, 1)[1]()
        assert answers(birchstream.open(store)) | {"groups": None} == expected
        with Engine(store) as engine:
            assert (engine.positions, len(engine.anomalies())) == (2000, 1)
        if status == 0:
            break
    assert step > 10


def test_kills_at_random_moments_lose_and_repeat_nothing(tmp_path, forker):
    for delay in np.random.default_rng(0).uniform(0.02, 0.2, 12):
        child, wait = forker(tmp_path)
        time.sleep(delay)
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        assert wait() in (0, -signal.SIGKILL)
    assert_same(write(tmp_path), write(None))


def test_readers_see_only_whole_checkpoints(tmp_path, forker):
    write(tmp_path, until=800)
    store, seen = birchstream.open(tmp_path), [0]
    wait, deadline = forker(tmp_path)[1], time.monotonic() + 120
    while seen[-1] < len(EVENTS) and time.monotonic() < deadline:
        seen.append(store.clusters(at(0), n_clusters=1).rows)
    assert wait() == 0
    assert seen == sorted(seen)
    assert {rows % 800 for rows in seen} == {0}


def test_a_second_writer_is_told(tmp_path):
    with Engine(tmp_path), pytest.raises(StoreError, match="another writer"):
        Engine(tmp_path)
    Engine(tmp_path).close()


def test_deleting_the_lock_lets_no_second_writer_in(tmp_path):
    with Engine(tmp_path):
        (tmp_path / "writer.lock").unlink()
        with pytest.raises(StoreError, match="another writer"):
            Engine(tmp_path)


def test_where_locks_do_not_hold_the_overtaken_writer_stops(tmp_path, monkeypatch):
    monkeypatch.setattr("birchstream.store.folder.locked", lambda folder: contextlib.ExitStack())
    first = Engine(tmp_path)
    first.ingest(EVENTS[:2000], position=2000)
    first.checkpoint()
    with Engine(tmp_path) as second:
        first.ingest(EVENTS[2000:3000], position=3000)
        with pytest.raises(StoreError, match="another writer has taken over"):
            first.checkpoint()
        second.ingest(EVENTS[second.positions : 5000], position=5000)
    assert birchstream.open(tmp_path).clusters(at(0)).rows == 5000


@pytest.mark.parametrize("when", ["between runs", "during a run"])
def test_a_damaged_old_file_costs_only_its_span(tmp_path, when):
    write(tmp_path, until=4000)
    listed = json.loads((tmp_path / "manifest.json").read_text())["checkpoint"]["files"]
    file = tmp_path / next(entry["file"] for entry in listed if entry["kind"] == "frames")
    rows = pq.read_table(file)["weight"].to_numpy().sum()
    engine = Engine(tmp_path, checkpoint_every=0) if when == "during a run" else None
    file.write_bytes(file.read_bytes().replace(b"PAR1", b"PAR3"))
    with pytest.raises(StoreError, match="holds history from 2026-01-01T00:00:00Z to"):
        birchstream.open(tmp_path).clusters(at(0))
    lost = pytest.warns(UserWarning, match="frames from 2026-01-01T00:00:00Z .* is lost")
    with lost, engine or Engine(tmp_path) as engine:
        feed(engine, EVENTS[4000:], 4000)
    store = birchstream.open(tmp_path)
    assert [entry["file"] for entry in store.status()["lost"]] == [file.name]
    with pytest.warns(UserWarning, match="lost"):
        assert store.clusters(at(0)).rows == len(EVENTS) - rows


def test_a_cache_of_another_version_is_rebuilt_from_the_record(tmp_path, monkeypatch):
    before = write(tmp_path, until=4000).clusters()
    monkeypatch.setattr("birchstream.history.scoring.CACHE_VERSION", "next")
    monkeypatch.setattr("birchstream.stream.record.CACHE_VERSION", "next")
    assert birchstream.open(tmp_path).labeller()(EVENTS[:50])["score"].null_count == 0
    with Engine(tmp_path) as engine:
        assert engine.clusters().table == before.table
    after = write(tmp_path, until=8000).clusters()
    assert after.rows == pytest.approx(write(None, until=8000).clusters().rows)
    assert after.predict(EVENTS[:500]) == before.predict(EVENTS[:500])


def test_a_failed_write_loses_nothing_committed_and_can_be_tried_again(tmp_path):
    engine = Engine(tmp_path)
    engine.ingest(EVENTS[:2000])
    engine.checkpoint()
    engine.ingest(EVENTS[2000:5000])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(StoreError, match="intact"):
            engine.checkpoint()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert birchstream.open(tmp_path).clusters(at(0)).rows == 2000
    engine.close()
    assert birchstream.open(tmp_path).clusters(at(0)).rows == 5000


def newest_files(store):
    listed = [
        {entry["file"] for entry in json.loads((store / name).read_text())["checkpoint"]["files"]}
        for name in ("manifest.json", "manifest.previous.json")
    ]
    return ["manifest.json", *sorted(listed[0] - listed[1])]


@pytest.mark.parametrize("harm", ["flip", "truncate", "delete"])
def test_a_damaged_checkpoint_falls_back_to_the_previous_one(tmp_path, harm):
    write(tmp_path / "whole", until=2400)
    with Engine(tmp_path / "whole", checkpoint_every="1h") as expected:
        expected.ingest(EVENTS[2400:3200], position=3200)
    for number, name in enumerate(newest_files(tmp_path / "whole")):
        store = shutil.copytree(tmp_path / "whole", tmp_path / str(number))
        data = bytearray((store / name).read_bytes())
        data[len(data) // 2] ^= 1
        (store / name).write_bytes(data[: len(data) // 2] if harm == "truncate" else data)
        if harm == "delete":
            (store / name).unlink()
        with pytest.warns(UserWarning, match="previous checkpoint: 800 rows will be read again"):
            assert_same(write(store, until=3200), expected)


def test_a_fallback_that_would_lose_rows_needs_consent(tmp_path):
    for piece in (EVENTS[:2000], EVENTS[2000:2300]):
        with Engine(tmp_path) as engine:
            engine.ingest(piece)
    next(tmp_path / name for name in newest_files(tmp_path) if "latest" in name).write_bytes(b"oops")
    with pytest.raises(StoreError, match="damaged"):
        birchstream.open(tmp_path).clusters()
    with pytest.raises(StoreError, match="lose 300 rows"):
        Engine(tmp_path)
    with pytest.warns(UserWarning, match="300 rows are lost"):
        Engine(tmp_path, accept_loss=True).close()
    assert birchstream.open(tmp_path).clusters().rows == 2000


def test_a_newer_format_and_a_plain_folder_are_refused_by_name(tmp_path):
    with pytest.raises(StoreError, match="not a birchstream store"):
        birchstream.open(tmp_path)
    write(tmp_path, until=1600)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    for opening in (Engine, birchstream.open):
        with pytest.raises(StoreError, match="format 99"):
            opening(tmp_path)


def test_files_of_others_are_left_alone(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "frames.parquet").write_text("mine")
    write(tmp_path, until=2400)
    assert (tmp_path / "data" / "frames.parquet").read_text() == "mine"
