import gzip
import os
import pickle
import shutil
from itertools import combinations

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream_connectors import SourceError, SourceOptions, overlap, split_source
from birchstream_connectors.files import matching
from tests.connectors.reading import drain, read


def split(spec, parts, before=None):
    openers = pickle.loads(pickle.dumps(split_source(spec, SourceOptions(), parts)))
    return [drain(opener(), before and before[part].positions) for part, opener in enumerate(openers)]


@pytest.mark.parametrize("parts", [2, 3, 16])
def test_parts_read_every_row_once_as_files_arrive(tmp_path, parts):
    pq.write_table(pa.table({"n": range(1000)}), tmp_path / "big.parquet", row_group_size=90)
    for number in range(1000, 1006):
        (tmp_path / f"part-{number}.csv").write_text(f"n\n{number}\n")
    shares = split(tmp_path, parts)
    assert sorted(n for share in shares for n in share.column("n")) == list(range(1006))
    assert all(
        n + 1 == row for share in shares for n, row in zip(share.column("n"), share.offsets, strict=True) if n < 1000
    )
    assert max(len(share.rows) for share in shares) < 1006 / parts + 96
    for a, b in combinations(shares, 2):
        assert a.positions.keys().isdisjoint(b.positions) and overlap(a.positions, b.positions) is None

    (tmp_path / "a.csv").write_text("n\n-1\n")
    assert [n for share in split(tmp_path, parts, shares) for n in share.column("n")] == [-1]


def test_many_files_are_dealt_out_about_evenly(tmp_path):
    for number in range(120):
        (tmp_path / f"day-{number}.csv").write_text(f"n\n{number}\n")
    assert all(20 <= len(share.rows) <= 40 for share in split(tmp_path, 4))


def test_a_copy_goes_to_the_part_that_read_its_original(tmp_path):
    pq.write_table(pa.table({"n": range(100)}), tmp_path / "big.parquet", row_group_size=10)
    shutil.copy(tmp_path / "big.parquet", tmp_path / "twin.parquet")
    for number in range(100, 106):
        (tmp_path / f"{number}.csv").write_text(f"n\n{number}\n")
    shares = split(tmp_path, 3)
    assert sorted(n for share in shares for n in share.column("n")) == list(range(106))
    for path in list(tmp_path.glob("*.csv")):
        more = f"{int(path.stem) + 6}\n".encode()
        (tmp_path / f"old-{path.name}.gz").write_bytes(gzip.compress(path.read_bytes() + more))
        path.unlink()
    assert sorted(n for share in split(tmp_path, 3, shares) for n in share.column("n")) == list(range(106, 112))


def test_another_division_overlaps_and_cannot_resume(tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"n": range(120)}), path, row_group_size=10)
    halves, thirds = split(path, 2), split(path, 3)
    assert overlap(halves[0].positions, thirds[0].positions) == str(path)
    assert overlap(halves[0].positions, read(shutil.copy(path, tmp_path / "copy")).positions) == str(path)
    assert overlap(halves[1].positions, read(path).positions) == str(path)
    with pytest.raises(SourceError, match="among 3 workers, not 2"):
        split(path, 2, thirds)


def test_what_counts_as_the_same_records(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("n\n1\n")
    first = read(path).positions
    assert overlap(first, first) == str(path)
    path.write_text("n\n2\n")
    assert overlap(first, read(path).positions) is None
    lines = [f"{number}\n" for number in range(1000)]
    path.write_text("".join(lines))
    (tmp_path / "grown.csv").write_text("".join(lines * 2))
    (tmp_path / "alike.csv").write_text("".join(lines[:300] + lines))
    assert overlap(read(path).positions, read(tmp_path / "grown.csv").positions) == str(path)
    assert overlap(read(path).positions, read(tmp_path / "alike.csv").positions) is None
    assert overlap({"offset": 5}, {"offset": 5}) is None


@pytest.mark.parametrize(
    ("other", "shared"),
    [
        ({"events/0": {"offset": 5, "topic_id": "a"}}, "events/0"),
        ({"events/0": {"offset": 5, "topic_id": None}}, "events/0"),
        ({"events/0": {"offset": 5, "topic_id": "b"}}, None),
        ({"events/0": {"first": 9, "offset": 20, "topic_id": "a"}}, None),
        ({"events/1": {"offset": 5, "topic_id": "a"}}, None),
    ],
)
def test_partitions_overlap_where_their_offsets_do(other, shared):
    assert overlap({"events/0": {"first": 0, "offset": 9, "topic_id": "a"}}, other) == shared


def test_standard_input_cannot_be_divided():
    with pytest.raises(SourceError, match="standard input"):
        split_source("-", SourceOptions(), 2)


def test_a_large_divided_file_is_known_by_some_of_its_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "SHARED_CHECK_BYTES", 0)
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"n": range(4)}), path, row_group_size=1)
    opener = split_source(path, SourceOptions(), 2)[0]
    positions = drain(opener()).positions
    assert drain(opener(), positions).rows == [] and overlap(positions, read(path).positions) == str(path)
    os.utime(path, (1, 1))
    assert drain(opener(), positions).rows == []
