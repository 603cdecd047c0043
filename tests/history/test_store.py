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
import pytest

import birchstream
from birchstream import Engine, StoreError
from tests.history.writer import EVENTS, write
from tests.streams import at, leaves

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def forker():
    command, root = [sys.executable, "-m", "tests.history.writer"], Path(__file__).parents[2]
    with subprocess.Popen(command, cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "ready\n"

        def start(store, step=0, until=0):
            """A writer's process id, and a function that waits for its exit status."""
            print(store, step, until, file=process.stdin, flush=True)
            return int(process.stdout.readline()), lambda: int(process.stdout.readline())

        yield start


def assert_same(found, expected):
    assert found.status() == expected.status()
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
    expected = write(tmp_path / "whole", until=3200)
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
