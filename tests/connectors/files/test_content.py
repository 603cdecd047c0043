"""A file is known by its content, whatever happens to its name."""

import gzip
import json
import os
import random
import shutil
import subprocess
import threading
import time
from contextlib import closing

import pytest

from birchstream_connectors import SourceError, SourceOptions, open_source, overlap
from birchstream_connectors.files import file_source, marks
from birchstream_connectors.source import BULK
from tests.connectors.files.test_file_source import NAMES, append, write
from tests.connectors.reading import Read, read


def lines(numbers):
    return "".join(f'{{"n":{n}}}\n' for n in numbers)


def until_quiet(chunks, result):
    quiet = 0
    while quiet < 3:
        quiet = quiet + 1 if result.take(next(chunks)).chunks[-1].caught_up else 0
    return result.column("n")


@pytest.mark.parametrize("name", NAMES)
def test_copies_count_once_with_a_notice(tmp_path, caplog, name):
    (tmp_path / "a").mkdir()
    path = write(tmp_path / "a" / name, range(3000))
    positions = read(tmp_path).positions
    path.with_name(f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert read(tmp_path, positions).rows == []
    assert caplog.text.count("holds rows that were read from") == 3
    assert read(tmp_path).column("n") == list(range(3000))
    path.unlink()
    assert read(tmp_path / "b", positions).rows == []


@pytest.mark.parametrize("original_stays", [False, True])
def test_an_older_copy_gives_nothing_until_it_has_passed_the_newer(tmp_path, caplog, original_stays):
    original, backup = write(tmp_path / "a.csv", range(5000)), write(tmp_path / "backup.csv.tmp", range(3000))
    positions = read(tmp_path).positions
    if not original_stays:
        original.unlink()
    result = read(backup := backup.rename(tmp_path / "backup.csv"), positions)
    assert result.rows == [] and "is the start of what was read" in caplog.text
    assert read(write(backup, range(5002)), result.positions).column("n") == [5000, 5001]


@pytest.mark.parametrize("first_stays", [False, True])
@pytest.mark.parametrize(("alike", "own"), [(1, 1), (3, 2), (20_000, 100), (20_000, 30_000)])
@pytest.mark.parametrize("longer", [0, 1])
def test_files_that_start_alike_are_both_read(tmp_path, alike, own, longer, first_stays):
    first = write(tmp_path / "a.csv", [*range(alike), *range(100_000, 100_000 + own * (2 - longer))])
    positions = read(tmp_path).positions
    if not first_stays:
        first.unlink()
    second = [*range(alike), *range(200_000, 200_000 + own * (1 + longer))]
    assert read(write(tmp_path / "b.csv", second), positions).column("n") == second


def test_two_copies_that_grow_apart_each_go_on(tmp_path):
    first = write(tmp_path / "a.jsonl", range(50))
    positions = read(tmp_path).positions
    append(second := shutil.copy(first, tmp_path / "b.jsonl"), lines(range(100, 200)))
    positions = read(second, positions).positions
    append(first, lines([7]))
    assert read(tmp_path, positions).column("n") == [7]


@pytest.mark.parametrize("values", [2, 30, 1000, 10**9])
@pytest.mark.parametrize("name", ["export.csv", "export.parquet"])
def test_a_name_that_is_used_again_each_day_goes_on(tmp_path, name, values):
    positions, chance = {}, random.Random(values)
    for _ in range(8):
        numbers = [chance.randrange(values) for _ in range(1000)]
        result = read(write(tmp_path / name, numbers), positions)
        assert result.column("n") == numbers
        positions = result.positions


def test_the_same_bytes_in_another_partition_are_other_rows(tmp_path):
    for region in ("eu", "us"):
        (tmp_path / f"region={region}").mkdir()
        write(tmp_path / f"region={region}" / "t.csv", [1])
        write(tmp_path / f"region={region}" / "t.parquet", [2])
    assert read(tmp_path).column("region") == ["eu", "eu", "us", "us"]


@pytest.mark.parametrize("edit", [lambda text: text.replace("\n", "\r\n"), lambda text: text.replace(":7}", ":-7}")])
def test_an_edited_file_is_reported_and_the_others_are_read(tmp_path, edit):
    edited = write(tmp_path / "a.jsonl", [])
    append(edited, lines(range(100)))
    result, before = read(tmp_path), edited.read_text()
    edited.write_bytes(edit(before).encode())
    write(tmp_path / "b.jsonl", [100])
    with pytest.raises(SourceError, match=r"a\.jsonl has changed in the 100 rows"):
        for chunk in open_source(tmp_path).read(dict(result.positions)):
            result.take(chunk)
    with closing(open_source(tmp_path, SourceOptions(follow=True))) as source:
        chunks = source.read(dict(result.positions))
        write(tmp_path / "c.jsonl", [101])
        assert until_quiet(chunks, result) == list(range(102)) and "has changed" in result.chunks[-1].trouble
        edited.write_text(before + lines([102]))
        assert until_quiet(chunks, result) == list(range(103)) and result.chunks[-1].trouble is None


def test_an_edited_log_is_not_taken_for_a_new_one_once_it_is_rotated(tmp_path):
    append(tmp_path / "app.log", lines(range(100)))
    positions, edited = read(tmp_path).positions, lines([*range(50), *range(51, 100)])
    (tmp_path / "app.log").write_text(lines([100]))
    (tmp_path / "app.log.1.gz").write_bytes(gzip.compress(edited.encode()))
    with pytest.raises(SourceError, match=r"app\.log\.1\.gz has changed in the 100 rows that were read from"):
        read(tmp_path, positions)


def test_a_followed_object_is_read_before_its_line_end(tmp_path):
    result = Read({})
    with closing(open_source(tmp_path, SourceOptions(follow=True))) as source:
        chunks = source.read({})
        for more, seen in (('{"n":0}\n{"n":1}', 2), ('\n{"n":2,"a":{}', 2), ("}\n", 3)):
            append(tmp_path / "t.jsonl", more)
            assert until_quiet(chunks, result) == list(range(seen))
    assert (result.offsets, result.rejected) == ([1, 2, 3], [])


def test_a_damaged_file_is_trouble_once_it_has_settled(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "SETTLING_SECONDS", 0)
    (tmp_path / "a.parquet").write_bytes(b"PAR1\x15 and no more")
    with closing(open_source(tmp_path, SourceOptions(follow=True))) as source:
        chunks = source.read({})
        assert next(chunks).trouble is None and "cannot read" in next(chunks).trouble
        (tmp_path / "a.parquet").unlink()
        assert next(chunks).trouble is None


def test_a_writer_that_does_not_append_is_followed_through_a_truncation(tmp_path):
    result = Read({})
    with (tmp_path / "app.log").open("w", buffering=1) as log:
        for turn in range(3):
            log.write(lines(range(100 * turn, 100 * turn + 100)))
            for chunk in open_source(tmp_path).read(dict(result.positions)):
                result.take(chunk)
            os.truncate(tmp_path / "app.log", 0)
    assert (result.column("n"), result.rejected) == (list(range(300)), [])


@pytest.mark.parametrize(
    ("spec", "mode"),
    [
        ("", "create"),
        ("", "copytruncate\ncompress"),
        ("", "copy"),
        ("", "create\ncompress\ndelaycompress"),
        ("", "create\ncompress\nolddir old\ncreateolddir"),
        ("app.log", "create\ncompress"),
        ("app.log", "nocreate"),
        ("app.log", "copytruncate"),
        ("app.log", "renamecopy\ncreate"),
        ("app.log", "create\nextension .log\ncompress"),
        ("*.log", "create\ndateext\ndateformat -%Y%m%d-TURN\ncompress"),
    ],
)
def test_logrotate_while_a_writer_appends(tmp_path, spec, mode):
    """The writer pauses while logrotate runs, which could lose its lines itself. The reader does not, and restarts."""
    folder, result, written = tmp_path / "logs", Read({}), 0
    folder.mkdir()

    def grow():
        nonlocal written
        append(folder / "app.log", lines(range(written, written + 40)))
        written += 40

    def rotate():
        for turn in range(6):
            for _ in range(4):
                time.sleep(0.02)
                grow()
            rules = tmp_path / "rules"
            rules.write_text(f"{folder}/app.log {{\nrotate 9\n{mode.replace('TURN', str(turn))}\n}}\n")
            rules.chmod(0o644)
            command = shutil.which("logrotate") or "/usr/sbin/logrotate"
            subprocess.run([command, "--force", "--state", tmp_path / "state", rules], check=True)
            grow()

    grow()
    writer = threading.Thread(target=rotate)
    for restart in range(2):
        with closing(open_source(folder / spec, SourceOptions(follow=True))) as source:
            chunks = source.read(dict(result.positions))
            if not restart:
                result.take(next(chunks))
                writer.start()
            while writer.is_alive() and (restart or written < 500):
                result.take(next(chunks))
            if restart:
                until_quiet(chunks, result)
    assert (sorted(result.column("n")), result.rejected, written) == (list(range(written)), [], 1240)
    assert result.chunks[-1].trouble is None


def test_a_named_log_is_finished_in_its_rotated_files_but_older_ones_stay_unread(tmp_path):
    os.utime(write(tmp_path / "old.jsonl", [-1]).rename(tmp_path / "app.log.3"), (1, 1))
    append(tmp_path / "app.log", lines([0]))
    positions = read(tmp_path / "app.log").positions
    (tmp_path / "app.log.2.gz").write_bytes(gzip.compress(lines([0, 1]).encode()))
    (tmp_path / "app.log.1").write_text(lines([2]))
    (tmp_path / "app.log").write_text(lines([3]))
    assert sorted(read(tmp_path / "app.log", positions).column("n")) == [1, 2, 3]


def test_what_is_kept_of_finished_files_stays_small_and_is_still_used(tmp_path, monkeypatch):
    for name, value in {"RECENT": 4, "PAGE_MARKS": 16, "MOST_PAGES": 6}.items():
        monkeypatch.setattr(marks, name, value)
    write(tmp_path / "stays.jsonl", [-1])
    positions = read(tmp_path).positions
    for turn in range(10):
        paths = [write(tmp_path / f"{n}.jsonl", [n]) for n in range(30 * turn, 30 * turn + 30)]
        result = read(tmp_path, positions)
        assert result.column("n") == list(range(30 * turn, 30 * turn + 30))
        positions = result.positions
        assert read(tmp_path, positions).chunks == []
        for path in paths:
            path.unlink()
    small = {key: value for key, value in positions.items() if not key.startswith(BULK)}
    assert len(small) <= 8 and len(positions) <= 8 + 7 and len(json.dumps(small)) < 4000
    restored = write(tmp_path / "restored.jsonl", [250, 300])
    assert read(tmp_path, positions).column("n") == [300]
    assert overlap(positions, read(restored).positions) == str(tmp_path / "250.jsonl")
