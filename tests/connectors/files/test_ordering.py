"""Files that cover the same times are read together."""

from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

from birchstream_connectors import open_source
from birchstream_connectors.files import ordering
from tests.connectors.files.test_file_source import append, write
from tests.connectors.reading import Read


def event_times(table):
    return table["n"].to_numpy() if "n" in table.schema.names else None


def chunks_of(folder, positions=None):
    return open_source(folder).read(dict(positions or {}), event_times)


def times(chunks):
    return np.concatenate([event_times(chunk.table) for chunk in chunks if len(chunk.table)])


def test_six_parts_of_the_same_days_come_in_order_and_in_large_chunks(tmp_path):
    for part in range(6):
        write(tmp_path / f"part-{part}.parquet", range(5 - part, 300_000, 6))
    chunks = list(chunks_of(tmp_path))
    assert (times(chunks) == np.arange(300_000)).all()
    assert sum(len(chunk.table) for chunk in chunks if len(chunk.table) > 30_000) > 250_000
    assert all(chunk.complete_until == times([chunk])[-1] for chunk in chunks if len(chunk.table))
    assert chunks[-1].progress == 1


def test_a_restart_after_any_chunk_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("birchstream_connectors.tables.CHUNK_ROWS", 9000)
    rng, names = np.random.default_rng(0), ["a.parquet", "b.csv", "c.jsonl", "d.csv.gz", "e.arrow"]
    for name in names:
        write(tmp_path / name, (np.arange(14_000) + rng.integers(0, 50, 14_000) + rng.integers(0, 9000)).tolist())
    append(tmp_path / "b.csv", "".join(f"{n},0.5\nbad\n" for n in range(23_000, 26_000)))
    whole, stepwise = Read({}), Read({})
    for chunk in chunks_of(tmp_path):
        whole.take(chunk)
    while first := list(islice(chunks_of(tmp_path, stepwise.positions), 1)):
        stepwise.take(first[0])
    places = [pa.concat_arrays([chunk.names() for chunk in run.chunks]) for run in (whole, stepwise)]
    assert len(places[0]) == 73_000 and places[0] == places[1] and len(stepwise.chunks) > 8
    assert whole.rejected == stepwise.rejected and len(whole.rejected) == 3000


def test_files_are_read_by_their_times_and_not_their_names(tmp_path):
    for day in range(4):
        for host in range(2):
            write(tmp_path / f"{host}-{4 - day}.csv", range(100 * day + host, 100 * day + 100, 2))
    write(tmp_path / "copy.csv", range(100, 150, 2))
    assert (times(chunks_of(tmp_path)) == np.arange(400)).all()


@pytest.mark.parametrize("most_open", [1, 2])
def test_past_the_limit_of_open_files_no_chunk_claims_too_much(tmp_path, monkeypatch, most_open):
    monkeypatch.setattr(ordering, "MOST_OPEN", most_open)
    for part in range(3):
        write(tmp_path / f"{part}.csv", range(part, 3000, 3))
    chunks = [chunk for chunk in chunks_of(tmp_path) if len(chunk.table)]
    assert sorted(times(chunks)) == list(range(3000))
    assert all(chunks[index - 1].complete_until <= times(chunks[index:]).min() for index in range(1, len(chunks)))


def test_files_without_times_keep_their_natural_order(tmp_path):
    for part in (2, 10):
        (tmp_path / f"part-{part}.csv").write_text(f"k\n{part}\n")
    assert [chunk.table["k"][0].as_py() for chunk in chunks_of(tmp_path) if len(chunk.table)] == [2, 10]
