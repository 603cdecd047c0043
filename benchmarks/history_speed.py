"""A store of 30 days: its size, its checkpoints and its window queries. And a year of shuffled times.

`category` is what describing a category adds to a row's time, and `questions` times the queries on real streams.
"""

import argparse
import resource
import tempfile
import time
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import as_table, best_of, blobs, print_header, print_row
from sklearn.cluster import MiniBatchKMeans

import birchstream

DAY = 86_400_000_000
STREAMS = {"planted/flights": "origin", "planted/web": "status", "planted/logs": "pod", "fleet/apps": "host"}


def from_raw(path):
    table = pq.read_table(path).drop("ts")
    return MiniBatchKMeans(50, random_state=0).fit(np.column_stack([column.to_numpy() for column in table.columns]))


def month(folder, rows):
    store, each, checkpoints = folder / "month", rows // 120, []
    with birchstream.Engine(store, checkpoint_every="1d") as engine:
        for quarter in range(120):
            engine.ingest(as_table(blobs(each, 16, quarter), (quarter + np.arange(each) / each) * DAY / 4))
            started = time.perf_counter()
            engine.checkpoint()
            checkpoints.append(time.perf_counter() - started)
    pq.write_table(as_table(blobs(4 * each, 16), np.arange(4 * each) / each * DAY / 4), folder / "day.parquet")
    size, raw = sum(path.stat().st_size for path in store.rglob("*")), 30 * (folder / "day.parquet").stat().st_size
    ask = birchstream.open(store).clusters
    queries = {"an old day": ("2026-01-05", "2026-01-06"), "the last day": ("2026-01-30",), "30 days": ("2026-01-01",)}
    seconds, answers = best_of(3, **{name: partial(ask, *span) for name, span in queries.items()})
    assert [answer.rows for answer in answers.values()] == [4 * each, 4 * each, 120 * each]
    print_header(f"{120 * each:,} rows x 16 over 30 days", "Measured")
    print_row("store", f"{size / 1e6:,.0f} MB, {size / raw:.1%} of the raw Parquet")
    for name, days in ("3 to 8", checkpoints[8:32]), ("25 to 30", checkpoints[96:]):
        print_row(f"checkpoint of six hours, days {name}", f"{np.mean(days) * 1e3:.0f} ms")
    for name, each in seconds.items():
        print_row(f"query of {name}", f"{each * 1e3:.0f} ms")
    print_row(
        "one day's raw Parquet and MiniBatchKMeans",
        f"{best_of(2, a=partial(from_raw, folder / 'day.parquet'))[0]['a'] * 1e3:,.0f} ms",
    )


def shuffled(folder, rows):
    """Run this alone: the peak is the process's."""
    random, started = np.random.default_rng(0), time.perf_counter()
    print_header("Rows over a shuffled year", "Peak memory, MB", "Seconds")
    with birchstream.Engine(folder / "year") as engine:
        for number in range(1, 101):
            engine.ingest(as_table(blobs(rows // 1000, 16, number), random.uniform(0, 365 * DAY, rows // 1000)))
            if number in (10, 30, 100):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
                print_row(f"{number * (rows // 1000):,}", peak, f"{time.perf_counter() - started:.0f}")


def ingest(table):
    engine = birchstream.Engine(n_jobs=1, roles={"key": "category"} if "key" in table.column_names else {})
    for start in range(0, len(table), 50_000):
        engine.ingest(table.slice(start, 50_000))


def category(folder, rows):
    rows, random = rows // 50, np.random.default_rng(0)
    tables = {"nothing": as_table(blobs(rows, 16), np.arange(rows) * 1000)}
    for values in (200, 1_000_000):
        names = np.char.add("v", random.integers(values, size=rows).astype(str))
        tables[f"a category of {values:,} values"] = tables["nothing"].append_column("key", pa.array(names))
    seconds, _ = best_of(3, **{name: partial(ingest, table) for name, table in tables.items()})
    print_header("Beside 16 numeric columns, on one thread", "Nanoseconds a row", "Ratio")
    for name, each in seconds.items():
        print_row(name, f"{each / rows * 1e9:.0f}", f"{each / seconds['nothing']:.2f}")


def query_times(folder, path, key):
    table = pq.read_table(path)
    with birchstream.Engine(folder / path.stem, time="ts") as engine:
        engine.ingest(table.select([name for name in table.column_names if name != "label"]))
    store, where = birchstream.open(folder / path.stem), {key: table[key][0].as_py()}
    whole = store.clusters()
    edges = [whole.end - number * min((whole.end - whole.start) / 4, timedelta(days=1)) for number in (2, 1, 0)]
    return best_of(
        3,
        latest=lambda: store.clusters().table,
        period=lambda: store.clusters(*edges[1:]).table,
        whole=lambda: store.clusters(whole.start).table,
        where=lambda: store.clusters(whole.start, where=where).table,
        diff=lambda: store.clusters(*edges[1:]).diff(store.clusters(*edges[:2])),
        series=lambda: store.series(where=where),
    )[0].values()


def questions(streams, folder, rows):
    print_header("Milliseconds", "Latest", "A day or a quarter", "All history", "With `where`", "`diff`", "`series`")
    for name, key in STREAMS.items():
        print_row(name, *(f"{each * 1e3:.0f}" for each in query_times(folder, streams / f"{name}.parquet", key)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["shuffled", "month"], help="shuffled, month, category, questions")
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--streams", type=Path, default=Path("../shared/streams"))
    given = parser.parse_args()
    tables = {
        "shuffled": shuffled,
        "month": month,
        "category": category,
        "questions": partial(questions, given.streams),
    }
    for chosen in given.tables:
        with tempfile.TemporaryDirectory() as scratch:
            tables[chosen](Path(scratch), given.rows)
