"""What a category adds to the `Engine`'s time on 16 numeric columns, and its memory over many different values."""

import argparse
import resource
import tempfile
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from common import as_table, blobs, print_header, print_row

from birchstream import Engine

BATCH = 10_000


def customers(numbers):
    return pc.binary_join_element_wise("customer-", pa.array(numbers).cast(pa.string()), "")


def processor_seconds(table):
    with Engine(n_jobs=1) as engine:
        started = time.process_time()
        for batch in table.to_batches(BATCH):
            engine.ingest(batch)
        seconds = time.process_time() - started
        return seconds, engine.status()["columns"][-1]


def compare_times(rows):
    random, numbers = np.random.default_rng(1), blobs(rows, 16)
    table = as_table(numbers, np.arange(rows) * 1000)
    side = (numbers[:, :5] > 0) @ 2 ** np.arange(5)
    keys = {
        "200 values": random.integers(200, size=rows),
        "32 values that go with the numbers": side,
        "a million values, equally common": random.integers(10**6, size=rows),
        "a million values, a few of them common": (10 ** random.uniform(0, 6, rows)).astype(np.int64),
    }
    tables = {"none": table} | {name: table.append_column("customer", customers(key)) for name, key in keys.items()}
    processor_seconds(tables["200 values"][: 5 * BATCH])
    runs = [{name: processor_seconds(each) for name, each in tables.items()} for _ in range(3)]
    best = {name: min(run[name][0] for run in runs) for name in tables}
    print_header("Category beside 16 numeric columns", "Clustered", "ns a row", "Added")
    print_row("none", "", f"{best['none'] / rows * 1e9:,.0f}", "")
    for name in keys:
        clustered = "yes" if runs[0][name][1]["clustered"] else "no"
        print_row(name, clustered, f"{best[name] / rows * 1e9:,.0f}", f"{best[name] / best['none'] - 1:.0%}")


def follow_memory(values):
    numbers, size = np.random.default_rng(0).normal(size=10 * BATCH), 10 * BATCH
    print_header("Different values so far", "Peak memory, MB")
    with tempfile.TemporaryDirectory() as store, Engine(store, n_jobs=1) as engine:
        for start in range(0, values, size):
            engine.ingest(pa.table({"x": numbers, "customer": customers(np.arange(start, start + size))}))
            if start + size in (values // 100, values // 10, values // 2, values):
                print_row(f"{start + size:,}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the times")
    parser.add_argument("--values", type=int, default=100_000_000, help="for the memory")
    arguments = parser.parse_args()
    if arguments.values:
        follow_memory(arguments.values)
    if arguments.rows:
        compare_times(arguments.rows)


if __name__ == "__main__":
    main()
