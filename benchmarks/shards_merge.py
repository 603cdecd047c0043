"""The time, memory and loss of quality of answering from 2 to 1,024 stores as from one."""

import argparse
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from common import as_table, blobs, print_header, print_row
from sklearn.metrics import pairwise_distances_argmin_min

import birchstream
from birchstream import Engine

ROWS, WIDTH = 4000, 8
OPTIONS = {"n_clusters": 50, "scale": "none", "n_jobs": 1}


def share(number):
    """Every shard covers the same hour."""
    return as_table(blobs(ROWS, WIDTH, number), np.linspace(0, 3.6e9, ROWS, endpoint=False))


def cost(source, n_clusters, rows):
    centers = source.clusters(n_clusters=n_clusters).summary.clusters.mean
    return np.square(pairwise_distances_argmin_min(rows, centers)[1]).sum()


def timed(task):
    started, used = time.perf_counter(), time.process_time()
    task()
    return f"{time.perf_counter() - started:.2f} ({time.process_time() - used:.2f})"


def peak_megabytes(task):
    """Of Python and NumPy. The stores' files are mapped, not copied."""
    tracemalloc.start()
    task()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return round(peak / 1e6)


def measure(paths, single, out):
    unseen = blobs(100_000, WIDTH, 10**6)
    latest = timed(lambda: birchstream.open(*paths).clusters())
    memory = peak_megabytes(lambda: birchstream.open(*paths).clusters())
    store = birchstream.open(*paths)
    assert store.clusters().rows == ROWS * len(paths)
    window = timed(lambda: store.clusters("2026-01-01T00:00", "2026-01-01T01:00"))
    written = timed(lambda: birchstream.merge_stores(paths, out))
    losses = (f"{cost(store, k, unseen) / cost(single, k, unseen) - 1:+.2%}" for k in (50, 200))
    print_row(f"{len(paths):,}", latest, memory, window, written, *losses)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, nargs="+", default=[2, 8, 32, 128, 512, 1024])
    counts = sorted(parser.parse_args().shards)
    with tempfile.TemporaryDirectory() as folder, Engine(**OPTIONS) as single:
        paths = []
        print_header("Shards", "Clusters, s (CPU)", "Peak MB", "Window", "`merge`", "Cost, k=50", "Cost, k=200")
        for count in counts:
            for number in range(len(paths), count):
                paths.append(Path(folder, str(number)))
                with Engine(paths[-1], **OPTIONS) as engine:
                    engine.ingest(share(number))
                single.ingest(share(number))
            if count == counts[0]:  # Load the kernels.
                birchstream.merge_stores(paths, Path(folder, "first"))
            measure(paths, single, Path(folder, f"merged-{count}"))


if __name__ == "__main__":
    main()
