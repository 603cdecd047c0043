"""What the speed benchmarks share: generated rows, the peers, and timing."""

import time

import numpy as np
import pyarrow as pa


def blobs(count, width, seed=0):
    """Rows in 50 Gaussian groups of unit spread. The groups are the same for every seed."""
    centers, random = np.random.default_rng(width).uniform(-10, 10, (50, width)), np.random.default_rng(seed)
    return centers[random.integers(50, size=count)] + random.standard_normal((count, width))


def as_table(rows, times=None):
    """`times` are microseconds from the start of 2026."""
    columns = {f"x{number}": np.ascontiguousarray(column) for number, column in enumerate(rows.T)}
    if times is not None:
        columns["ts"] = pa.array(times.astype(np.int64) + 1_767_225_600_000_000, pa.timestamp("us", "UTC"))
    return pa.table(columns)


def best_of(repeats, **tasks):
    """The least time of each task, run in turn so that all meet the same machine, and each one's last result."""
    seconds, results = dict.fromkeys(tasks, np.inf), {}
    for _ in range(repeats):
        for name, task in tasks.items():
            started = time.perf_counter()
            results[name] = task()
            seconds[name] = min(seconds[name], time.perf_counter() - started)
    return seconds, results


def in_batches(model, rows, batch):
    for start in range(0, len(rows), batch):
        model.partial_fit(rows[start : start + batch])
    return model


def betula_cluster(rows, batch=10_000, leaves=2000):
    from betula_cluster import Betula

    return in_batches(Betula(feature="spherical", method="kmeans", max_leaves=leaves), rows, batch)


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))
