"""Rows a second into a folder of shards, with one single-thread Dask worker and with two."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from common import as_table, blobs, print_header, print_row

from birchstream import run_on_dask
from birchstream.distributed.cluster import local_cluster

ROWS_IN_A_FILE, WIDTH = 1_000_000, 16


def rate(workers, source, folder):
    """The whole call counts, from agreeing on the columns to the last merge. Starting the cluster does not."""
    cores = sorted(os.sched_getaffinity(0))
    with local_cluster(workers) as client:
        # An Engine reads ahead on a second thread, which would give a lone worker the use of an idle core.
        for worker, core in zip(client.nthreads(), cores, strict=False):
            client.run(pin, core, workers=[worker])
        run_on_dask(source / "part-0.parquet", tempfile.mkdtemp(dir=folder), client)  # Load the kernels.
        started = time.perf_counter()
        rows = run_on_dask(source, tempfile.mkdtemp(dir=folder), client)["rows_read"]
        return rows / (time.perf_counter() - started)


def pin(core):
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {core})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=60, help="how many million rows to write and read")
    parser.add_argument("--repeats", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "events")
        source.mkdir()
        for number in range(arguments.millions):
            times = (number * ROWS_IN_A_FILE + np.arange(ROWS_IN_A_FILE)) * 100
            table = as_table(blobs(ROWS_IN_A_FILE, WIDTH, number).astype(np.float32), times)
            pq.write_table(table, source / f"part-{number}.parquet", 125_000, use_dictionary=False)
        print_header("One worker, rows/s", "Two workers", "Ratio", "Load before")
        for _ in range(arguments.repeats):
            load = os.getloadavg()[0]
            one, two = (rate(workers, source, folder) for workers in (1, 2))
            print_row(f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}", f"{load:.1f}")


if __name__ == "__main__":
    main()
