import numpy as np
import pyarrow as pa
import pytest

from birchstream_connectors import merging
from birchstream_connectors.merging import Merger
from birchstream_connectors.records import rejections
from birchstream_connectors.source import UNKNOWN_TIME, Chunk


def event_times(table):
    return table["t"].to_numpy()


def chunk_of(name, times, start, stop):
    """Every 97th record is bad, and every 101st a tombstone."""
    offsets = np.arange(start, min(stop, len(times)))
    bad, dead = offsets[offsets % 97 == 96], offsets[(offsets % 101 == 100) & (offsets % 97 != 96)]
    good = np.setdiff1d(offsets, [*bad, *dead])
    rejected = rejections(name, bad, ["bad"] * len(bad), pa.array([b""] * len(bad), pa.large_binary()))
    table = pa.table({"t": times[good], "name": [f"{name}:{offset}" for offset in good]})
    return Chunk(table, name, good, {name: int(offsets[-1]) + 1}, rejected, len(dead)), dead


def merged(streams, positions, step):
    merger, places = Merger(event_times), {name: positions.get(name, 0) for name in streams}
    for name in streams:
        merger.mark(name, "behind")
    while merger:
        for name in merger.wanted():
            if places[name] >= len(streams[name]):
                merger.mark(name, "ended")
                continue
            chunk, dead = chunk_of(name, streams[name], places[name], places[name] + step)
            merger.add(chunk, lambda offset, name=name: {name: offset}, dead)
            places[name] += step
        assert merger.rows <= merging.CHUNK_ROWS + len(streams) * (step + 2 * merging.LOOKAHEAD)
        if chunk := merger.take():
            yield chunk


def one_by_one(streams):
    queues = {}
    for name, times in streams.items():
        table = chunk_of(name, times, 0, len(times))[0].table.to_pydict()
        t = table["t"]
        keys = [
            min(t[j] for j in (i, *(i + d for d in merging.PROBES)) if j < len(t) and (j == i or t[j] != UNKNOWN_TIME))
            for i in range(len(t))
        ]
        queues[name] = list(zip(keys, table["name"], strict=True))[::-1]
    while queues := {name: queue for name, queue in queues.items() if queue}:
        yield queues[min(queues, key=lambda name: (queues[name][-1][0], name))].pop()[1]


def names(chunks):
    return [name for chunk in chunks for name in chunk.names().to_pylist()]


@pytest.mark.parametrize("seed", range(4))
def test_the_order_is_that_of_a_plain_merge_whatever_the_chunks_and_restarts(seed, monkeypatch):
    monkeypatch.setattr(merging, "CHUNK_ROWS", 2000)
    monkeypatch.setattr("birchstream_connectors.tables.CHUNK_ROWS", 2000)
    rng, streams = np.random.default_rng(seed), {}
    for name in "abcd":
        times = np.sort(rng.integers(0, 10 ** (seed + 1), rng.integers(1, 9000)))
        for odd in (UNKNOWN_TIME, 10**9, -5):
            times[rng.random(len(times)) < 0.01] = odd
        streams[name] = times
    chunks = list(merged(streams, {}, 700))
    assert names(chunks) == list(one_by_one(streams))
    assert names(chunks) == [name for chunk in chunks if len(chunk.table) for name in chunk.table["name"].to_pylist()]
    positions = {}
    for index, chunk in enumerate(chunks):
        positions |= chunk.positions
        again = chunks[: index + 1] + list(merged(streams, positions, int(rng.integers(300, 5000))))
        assert names(again) == names(chunks)
        assert sum(len(c.table) + len(c.rejected) + c.tombstones for c in again) == sum(map(len, streams.values()))


def test_chunks_are_large_and_complete_as_far_as_they_say():
    streams = {name: np.arange(60_000) * 6 + index for index, name in enumerate("abcdef")}
    chunks = [chunk for chunk in merged(streams, {}, 20_000) if len(chunk.table)]
    assert len(chunks) <= 8
    assert (np.diff(np.concatenate([event_times(chunk.table) for chunk in chunks])) > 0).all()
    assert [chunk.complete_until for chunk in chunks] == [event_times(chunk.table)[-1] for chunk in chunks]


def test_rows_dated_far_ahead_do_not_hold_their_stream_back():
    streams = {"a": np.arange(20_000), "b": np.arange(20_000)}
    streams["a"][5000:5250] = 10**12
    times = np.concatenate([event_times(chunk.table) for chunk in merged(streams, {}, 3000) if len(chunk.table)])
    times = times[times < 10**12]
    assert (np.maximum.accumulate(times) - times).max() < 300


def test_only_a_stream_that_is_behind_is_waited_for():
    merger = Merger(event_times)
    merger.mark("a", "caught up")
    merger.mark("b", "behind")
    merger.add(chunk_of("a", np.arange(9), 0, 5)[0], dict)
    assert merger.take() is None
    merger.mark("b", "unreachable")
    chunk = merger.take()
    assert (len(chunk.table), chunk.complete_until, chunk.caught_up) == (5, None, False)
    merger.mark("b", "caught up")
    merger.add(chunk_of("a", np.arange(9), 5, 9)[0], dict)
    chunk = merger.take()
    assert (len(chunk.table), chunk.complete_until, chunk.caught_up) == (4, 8, True)


def test_a_merged_chunk_is_cut_with_its_rejected_records():
    [chunk] = merged({"a": np.arange(100), "b": np.arange(100) + 50}, {}, 100)
    assert [names([chunk])[place - 1] for place in chunk.rows_before_rejected()] == ["a:95", "b:95"]
    head, rest = chunk.cut(170)
    assert names([head, rest]) == names([chunk])
    assert [part.rejected["position"].to_pylist() for part in (head, rest)] == [["a:96"], ["b:96"]]
    assert (head.positions, rest.positions) == ({}, {"a": 100, "b": 100})
    assert rest.names(rest.rows_before_rejected() - 1).to_pylist() == ["b:95"]


def test_the_rows_of_one_record_stay_together():
    merger = Merger(event_times)
    for name in "ab":
        merger.mark(name, "behind")
        times = np.arange(70_000)
        merger.add(Chunk(pa.table({"t": times}), name, times // 7), lambda offset, name=name: {name: offset})
        merger.mark(name, "ended")
    given = [names([chunk]) for chunk in iter(merger.take, None)]
    assert len(given) == 3
    assert all(len(rows) % 7 == 0 and rows[::7] == rows[6::7] for rows in given)
