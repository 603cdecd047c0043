"""What scoring and grouping cost inside the engine, on one thread, on steady streams and in floods.

python benchmarks/anomaly_speed.py [--data ../shared/data]
"""

import argparse
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import as_table, blobs, print_header, print_row

from birchstream import Engine
from birchstream.anomaly import Monitor

spent, calls = Counter(), Counter()


def timed(method):
    def call(*arguments, **options):
        started = time.thread_time()
        result = method(*arguments, **options)
        spent[method.__name__] += time.thread_time() - started
        calls[method.__name__] += 1
        return result

    return call


def streams(data):
    for width, count in ((2, 2_000_000), (16, 4_000_000), (64, 500_000), (384, 100_000)):
        yield f"blobs, {count:,} x {width}", as_table(blobs(count, width))
    rows, random = blobs(1_000_000, 16), np.random.default_rng(1)
    centers = np.repeat(random.uniform(-10, 10, (50, 16)), len(rows) // 50, axis=0)
    yield "1,000,000 x 16, sorted by cluster", as_table(centers + random.standard_normal(rows.shape))
    rows[::100] = random.uniform(-100, 100, rows[::100].shape)
    yield "1,000,000 x 16, 1% strays", as_table(rows)
    rows[500_000:] = random.uniform(-1000, 1000, rows[500_000:].shape)
    yield "1,000,000 x 16, then only noise", as_table(rows)
    if data:
        yield "kdd99_10pct", pq.read_table(data / "kdd99_10pct.parquet").drop(["label"])


def run(table):
    spent.clear()
    calls.clear()
    engine = Engine(n_jobs=1)
    for start in range(0, len(table), 10_000):
        engine.ingest(table.slice(start, 10_000))
    return spent["judge"], spent["calibrate"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    Monitor.judge, Monitor.calibrate = timed(Monitor.judge), timed(Monitor.calibrate)
    print_header("Stream", "Judging, ns a row", "Renewals", "ms a renewal")
    for name, table in streams(arguments.data):
        judging, renewing = np.min([run(table) for _ in range(arguments.repeats)], axis=0)
        renewals = calls["calibrate"]
        print_row(name, f"{judging / len(table) * 1e9:,.0f}", renewals, f"{renewing / renewals * 1e3:.1f}")
