import gzip
import json
import lzma
import os
import shutil
from contextlib import closing
from datetime import datetime
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from birchstream_connectors import SourceError, SourceOptions, open_source
from birchstream_connectors.limits import CHUNK_BYTES, CHUNK_ROWS
from tests.connectors.reading import Read, read

NAMES = ["t.parquet", "t.arrow", "t.arrows", "t.csv", "t.jsonl"]
PACKED = ["t.csv.gz", "t.jsonl.zst", "t.csv.bz2", "t.jsonl.lz4", "t.csv.xz", "t.parquet.gz", "t.arrow.zst"]


def write(path, numbers):
    table, sink = pa.table({"n": list(numbers), "x": [0.5] * len(numbers)}), pa.BufferOutputStream()
    kind, *codec = path.name.split(".")[1:]
    if kind == "parquet":
        pq.write_table(table, sink, row_group_size=50_000)
    elif kind == "csv":
        pyarrow.csv.write_csv(table, sink)
    elif kind == "jsonl":
        sink.write("".join(f'{{"n":{n},"x":0.5}}\n' for n in numbers).encode())
    else:
        with (pa.ipc.new_file if kind == "arrow" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, max_chunksize=1000)
    with lzma.open(path, "wb", preset=0) if codec == ["xz"] else pa.output_stream(path) as file:
        file.write(sink.getvalue())
    return path


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


@pytest.mark.parametrize("name", NAMES + PACKED)
def test_formats_are_known_by_name_or_content(tmp_path, name):
    path = write(tmp_path / name, range(100))
    assert read(path).rows == [{"n": n, "x": 0.5} for n in range(100)]
    assert read(path.rename(tmp_path / "nameless")).column("n") == list(range(100))


@pytest.mark.parametrize("name", [*NAMES, "t.csv.gz"])
def test_resumes_after_any_chunk(tmp_path, name):
    path = write(tmp_path / name, range(140_000))
    positions, seen, offsets = {}, [], []
    while chunks := list(islice(open_source(path).read(positions), 1)):
        positions = json.loads(json.dumps(chunks[0].positions))
        assert chunks[0].table.num_rows <= CHUNK_ROWS and 0 < chunks[0].progress <= 1
        seen += chunks[0].table.to_pydict().get("n", [])
        offsets += chunks[0].offsets.tolist()
    first = 2 if "csv" in name else 1
    assert (seen, offsets) == (list(range(140_000)), list(range(first, first + 140_000)))
    assert positions[str(path)]["rows"] == 140_000


@pytest.mark.parametrize("name", [*NAMES, "t.csv.gz"])
def test_a_touched_file_is_skipped_and_a_changed_one_refused(tmp_path, name):
    numbers = list(range(10_000, 40_000))
    path = write(tmp_path / name, numbers)
    positions = read(path).positions
    assert read(path, positions).chunks == []
    os.utime(path, (1, 1))
    assert read(path, positions).rows == []
    middle = [*numbers[:15_000], 99_999, *numbers[15_001:]]
    for other in (middle, [5, *numbers], numbers[1:], [7, *numbers[1:], 8], [*numbers[:-1], 9]):
        with pytest.raises(SourceError, match="has changed"):
            read(write(path, other), positions)
    assert read(write(path, []), positions).rows == []
    assert read(write(path, [1, 2]), positions).column("n") == [1, 2]


def test_an_edit_of_one_byte_in_a_large_file_is_noticed(tmp_path):
    path = tmp_path / "t.arrow"
    pyarrow.feather.write_feather(pa.table({"n": np.zeros(9_000_000)}), path, "uncompressed")
    positions = next(open_source(path).read({})).positions
    with path.open("r+b") as file:
        file.seek(600_000)
        file.write(b"\1")
    with pytest.raises(SourceError, match="has changed"):
        next(open_source(path).read(positions))


@pytest.mark.parametrize("name", [*NAMES, "t.csv.gz"])
def test_a_moved_file_is_not_read_again(tmp_path, name):
    path = write(tmp_path / name, range(70_000))
    first = next(open_source(path).read({}))
    moved = path.rename(tmp_path / f"old-{name}")
    rest = read(moved, first.positions)
    assert rest.column("n") == list(range(first.table.num_rows, 70_000))
    write(path, [1])
    positions = rest.positions | first.positions
    assert read(moved.rename(tmp_path / f"older-{name}"), positions).rows == []


def test_a_file_that_grew_and_then_moved_continues(tmp_path):
    path = write(tmp_path / "t.jsonl", range(3))
    positions = read(tmp_path).positions
    append(path, '{"n":3}\n')
    path.rename(tmp_path / "done.jsonl")
    assert read(tmp_path, positions).column("n") == [3]


@pytest.mark.parametrize("style", ["rename", "copy and truncate", "compress"])
@pytest.mark.parametrize("stop_after", [1, None])
def test_rotated_logs_count_each_row_once(tmp_path, style, stop_after):
    """Three old logs are kept, so every name passes to another file. A run may end after any chunk."""
    log, positions, seen, written = tmp_path / "app.jsonl", {}, [], 0
    old = [tmp_path / f"app-{age}.jsonl{'.gz' * (style == 'compress')}" for age in (1, 2, 3)]

    def grow(rows):
        nonlocal written
        append(log, "".join(f'{{"n":{n}}}\n' for n in range(written, written + rows)))
        written += rows

    for turn in range(6):
        grow(3 + 5 * (turn % 2))
        while chunks := list(islice(open_source(tmp_path).read(positions), stop_after)):
            for chunk in chunks:
                positions = json.loads(json.dumps(positions | chunk.positions))
                seen += chunk.table.to_pydict().get("n", [])
        assert sorted(seen) == list(range(written))
        grow(2)
        for newer, older in (old[1:], old[:2]):
            if newer.exists():
                newer.replace(older)
        if style == "rename":
            log.rename(old[0])
        else:
            old[0].write_bytes(gzip.compress(log.read_bytes()) if style == "compress" else log.read_bytes())
            log.write_bytes(b"")


@pytest.mark.parametrize("name", ["t.csv", "t.arrow"])
def test_another_file_of_the_same_size_and_time_is_new(tmp_path, name):
    gone, other = write(tmp_path / name, [1, 2]), write(tmp_path / f"other-{name}", [1, 3])
    for path in (gone, other):
        os.utime(path, (1, 1))
    positions = read(gone).positions
    assert read(shutil.copy2(gone, tmp_path / f"copy-{name}"), positions).rows == []
    gone.unlink()
    assert read(other, positions).column("n") == [1, 3]


@pytest.mark.parametrize(
    ("name", "more"), [("t.csv", b"3,0.5\n"), ("t.jsonl", b'{"n":3}\n'), ("t.csv.gz", gzip.compress(b"3,0.5\n"))]
)
def test_a_grown_file_continues(tmp_path, name, more):
    path = write(tmp_path / name, range(3))
    positions = read(path).positions
    append(path, more)
    result = read(path, positions)
    assert (result.column("n"), result.offsets) == ([3], [5 if "csv" in name else 4])


@pytest.mark.parametrize(("more", "rows", "bad"), [("\n5,6\n", [5], []), ("4,9\n5,6\n", [5], [2])])
def test_a_last_line_without_an_end_is_not_read_twice(tmp_path, more, rows, bad):
    path = tmp_path / "t.csv"
    path.write_text("a,b\n1,2")
    positions = read(path).positions
    append(path, more)
    result = read(path, positions)
    assert (result.column("a"), result.offsets, result.bad_lines) == (rows, [3], bad)


def test_lines_that_were_not_read_yet_may_be_mended(tmp_path):
    path = write(tmp_path / "t.csv", range(100_000))
    first = next(open_source(path).read({}))
    write(path, [*range(99_999), 7])
    assert read(path, first.positions).column("n") == [*range(first.table.num_rows, 99_999), 7]


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.csv.gz", "t.jsonl.zst", "t.csv.xz"])
def test_a_file_cut_short_is_an_error_that_names_it(tmp_path, name):
    path = write(tmp_path / name, range(5000))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(SourceError, match=name):
        read(path)


def test_wide_rows_come_in_short_chunks(tmp_path):
    pq.write_table(pa.table({"text": pa.repeat("x" * 1000, 60_000)}), tmp_path / "t.parquet")
    assert max(chunk.table.nbytes for chunk in open_source(tmp_path).read({})) < 1.1 * CHUNK_BYTES


def test_json_lines_keep_their_numbers(tmp_path):
    path = tmp_path / "t.jsonl"
    path.write_bytes(b'\xef\xbb\xbf{"a":1}\r\n\n  \n{"a":\n[1]\n{"a":2}')
    result = read(path)
    assert (result.column("a"), result.offsets, result.bad_lines) == ([1, 2], [1, 6], [4, 5])
    assert result.rejected[0] == {"position": f"{path}:4", "reason": "not valid JSON", "raw": '{"a":'}


def test_sparse_json_lines_lose_no_row(tmp_path):
    (tmp_path / "t.jsonl").write_text("".join(f'{{"word{i % 2000}":1}}\n' for i in range(20_000)))
    chunks = list(open_source(tmp_path).read({}))
    assert sum(chunk.table.num_rows for chunk in chunks) == 20_000


def test_a_file_of_another_kind_is_named_as_such(tmp_path):
    (tmp_path / "t.json").write_text("PK\3\4")
    with pytest.raises(SourceError, match="zip archive"):
        read(tmp_path)


def test_folders_and_globs(tmp_path):
    for folder in ("sub", "store", ".git", "_temporary"):
        (tmp_path / folder).mkdir()
    for number, name in enumerate(["part-2.csv", "part-10.parquet", "sub/a.jsonl", "sub/b[1].csv"]):
        write(tmp_path / name, [number])
    for name in ["store/leaves.arrow", ".git/x.csv", "_temporary/x.csv", "x.csv.tmp"]:
        write(tmp_path / name, [99])
    for name in ["store/manifest.json", "_SUCCESS", ".hidden", "README.md", "plot.png"]:
        (tmp_path / name).write_text("a\n1\n")
    assert read(tmp_path).column("n") == [0, 1, 2, 3]
    assert read(f"{tmp_path}/part-*").column("n") == [0, 1]
    assert read(f"{tmp_path}/**/*.csv").column("n") == [0, 3]
    assert read(f"file://{tmp_path}/*/a.jsonl").column("n") == [2]
    assert read([tmp_path / "sub/b[1].csv", tmp_path]).column("n") == [3, 0, 1, 2]
    for spec, message in [("nothing.csv", "no such file"), ("*.tsv", "no data files")]:
        with pytest.raises(SourceError, match=message):
            open_source(tmp_path / spec)


def test_only_notes_and_unfinished_files_are_passed_over_and_each_is_reported(tmp_path, caplog):
    names = ["_default/x.jsonl", "changelog.jsonl", "license/2026.jsonl", "notice.jsonl"]
    for number, name in enumerate([*names, "_temporary/x.jsonl"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(tmp_path / name, [number])
    others = ["LICENSE", "_metadata", ".hidden.csv", "plot.png"]
    for name in others:
        (tmp_path / name).write_text("n\n9\n")
    assert read(tmp_path).column("n") == [0, 1, 2, 3]
    assert [caplog.text.count(f"passing over {tmp_path / name}:") for name in [*others, "_temporary"]] == [1] * 5
    assert read(f"{tmp_path}/**/*.jsonl").column("n") == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("marker", "kind"),
    [("_delta_log/0.json", "Delta Lake"), (".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
@pytest.mark.parametrize("spec", ["", "table", "table/data/day=1", "table/**/*.parquet"])
def test_a_lake_table_is_refused(tmp_path, marker, kind, spec):
    for name in (marker, "data/day=1/t.parquet"):
        (tmp_path / "table" / name).parent.mkdir(parents=True)
        write(tmp_path / "t.parquet", [1]).rename(tmp_path / "table" / name)
    with pytest.raises(SourceError, match=f"table is an? {kind} table.*Export its live rows"):
        read(tmp_path / spec)


def test_old_parquet_timestamps_keep_far_dates(tmp_path):
    moments = [datetime(9999, 12, 31), datetime(2026, 3, 14, 9, 0, 0, 5)]
    pq.write_table(pa.table({"t": moments}), tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read(tmp_path).column("t") == moments


def test_a_store_is_no_source_but_a_folder_with_another_manifest_is(tmp_path):
    write(tmp_path / "t.csv", [1])
    (tmp_path / "manifest.json").write_text('{"files": ["t.csv"]}')
    assert read(tmp_path).column("n") == [1]
    (tmp_path / "manifest.json").write_text('{"format": 1, "crc32c": 0, "checkpoint": {}}')
    with pytest.raises(SourceError, match="is a store"):
        read(tmp_path)


def test_a_file_is_the_same_by_any_path(tmp_path, monkeypatch):
    positions = read(write(tmp_path / "t.csv", range(3))).positions
    (tmp_path / "link.csv").symlink_to("t.csv")
    monkeypatch.chdir(tmp_path)
    assert read(["./t.csv", "link.csv"], positions).rows == []


def test_partition_folders_become_columns(tmp_path):
    pq.write_to_dataset(pa.table({"n": [1, 2, 3], "region": ["e u", "us", None]}), tmp_path, ["region"])
    assert {row["n"]: row["region"] for row in read(tmp_path).rows} == {1: "e u", 2: "us", 3: None}


def test_following_a_folder(tmp_path):
    result = Read({})
    with closing(open_source(tmp_path, SourceOptions(follow=True))) as source:
        chunks = source.read({})

        def arrived():
            idle = 0
            while idle < 3:
                chunk = result.take(next(chunks)).chunks[-1]
                idle = 0 if chunk.positions else idle + 1
            return result.column("n")

        assert arrived() == []
        append(tmp_path / "a.csv", "n,x\n")
        assert arrived() == []
        append(tmp_path / "a.csv", "1,0.5\n2,0.")
        assert arrived() == [1]
        append(tmp_path / "a.csv", "25\n")
        whole = write(tmp_path / "b.parquet", [3]).read_bytes()
        (tmp_path / "b.parquet").write_bytes(whole[:-20])
        assert arrived() == [1, 2]
        append(tmp_path / "b.parquet", whole[-20:])
        assert arrived() == [1, 2, 3]
        assert (result.column("x"), result.rejected) == ([0.5, 0.25, 0.5], [])
        assert read(tmp_path, result.positions).rows == []
        (tmp_path / "a.csv").write_text("n,x\n7,7\n8,8\n9,9\n10,10\n")
        assert arrived() == [1, 2, 3, 7, 8, 9, 10]
        assert result.chunks[-1].caught_up and not any(chunk.trouble for chunk in result.chunks)
