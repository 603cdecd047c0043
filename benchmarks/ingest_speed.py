"""`Birch.partial_fit` beside the Rust peers: the reference streams, long ones, other shapes, and memory."""

import argparse
import json
import resource
from functools import partial
from pathlib import Path

import betulars
import numpy as np
import pyarrow.parquet as pq
from common import best_of, betula_cluster, blobs, in_batches, print_header, print_row

from birchstream import Birch


def ours(rows, batch, leaves, jobs):
    """Reading the entries is timed too, since rows may still wait until then."""
    return in_batches(Birch(max_leaves=leaves, n_jobs=jobs), rows, batch).subcluster_features_


def compare(name, rows, repeats, batch=10_000, leaves=2000):
    """Print a line, and return the speed-ups on one thread and on all. betulars takes only one whole array."""
    tasks = {
        "one": partial(ours, rows, batch, leaves, 1),
        "all": partial(ours, rows, batch, leaves, -1),
        "betula-cluster": partial(betula_cluster, rows, batch, leaves),
    }
    if batch >= 10_000:
        whole = rows.astype(np.float64)
        tasks["betulars"] = partial(betulars.Betula, whole, maxleaves=leaves)
        by_variance = {"distance": "varianceincrease", "absorption": "varianceincrease"}
        tasks["betulars, variance"] = partial(betulars.Betula, whole, maxleaves=leaves, **by_variance)
    seconds, results = best_of(repeats, **tasks)
    one, both, peer = seconds.pop("one"), seconds.pop("all"), min(seconds.values())
    theirs = results["betula-cluster"]
    error = results["one"].error.sum() / max(theirs.microcluster_weights_ @ theirs.microcluster_radii_**2, 1e-300)
    times = (f"{each / len(rows) * 1e9:,.0f}" for each in (peer, one, both))
    print_row(name, *times, f"{peer / one:.1f}x", f"{peer / both:.1f}x", f"{error:.2f}")
    return peer / one, peer / both


def header():
    print_header("Rows", "Faster peer, ns a row", "One thread", "Two", "Speed-up, one", "Two", "Summary error")


def print_means(name, gains):
    print_row(name, "", "", "", *(f"{mean:.1f}x" for mean in np.exp(np.log(gains).mean(axis=0))), "")


def reference(arguments):
    def public(name, standardise=True):
        rows = pq.read_table(arguments.data / f"{name}.parquet").drop("label").to_pandas().select_dtypes("number")
        rows = np.ascontiguousarray(rows, np.float64)
        return (rows - rows.mean(0)) / np.where(rows.std(0) > 0, rows.std(0), 1) if standardise else rows

    shapes = [(1_000_000, 2), (1_000_000, 16), (300_000, 64), (100_000, 384)]
    streams = {f"blobs {count:,} x {width}": partial(blobs, count, width) for count, width in shapes}
    streams |= {name: partial(public, name) for name in ("odds_cover", "kdd99_10pct")}
    streams["mnist_test10k"] = partial(public, "mnist_test10k", False)
    header()
    gains = {name: compare(name, make(), arguments.repeats) for name, make in streams.items()}
    print_means("geometric mean of the first six", list(gains.values())[:6])
    if arguments.save:
        arguments.save.write_text(json.dumps(gains))


def long(arguments):
    header()
    shapes, repeats = [(20_000_000, 2), (10_000_000, 16), (4_000_000, 64), (1_000_000, 384)], min(2, arguments.repeats)
    gains = [compare(f"{count:,} x {width}", blobs(count, width, 2), repeats) for count, width in shapes]
    print_means("geometric mean", gains)


def shapes(arguments):
    random, run = np.random.default_rng(1), partial(compare, repeats=min(2, arguments.repeats))
    header()
    for count, width in (1_000_000, 1), (1_000_000, 5), (500_000, 27), (100_000, 131), (30_000, 1536), (12_000, 4096):
        run(f"{count:,} x {width:,}", blobs(count, width, 1))
    for count, width in (100_000, 384), (30_000, 1536), (12_000, 4096):
        run(f"{count:,} x {width:,}, float32", blobs(count, width, 1).astype(np.float32))
    run("random walk, 1,000,000 x 6", np.random.default_rng(2).normal(size=(1_000_000, 6)).cumsum(axis=0))
    rows = blobs(1_000_000, 12, 1)
    run("1,000,000 x 12, float32", rows.astype(np.float32))
    run("sorted", rows[np.argsort(rows[:, 0])])
    run("drifting", rows + np.linspace(0, 100, len(rows))[:, None])
    run("500 distinct rows", rows[random.integers(500, size=len(rows))])
    run("heavy tails", random.standard_t(2, rows.shape))
    for leaves in 200, 20_000, 100_000:
        run(f"{leaves:,} leaves", rows, leaves=leaves)
    for batch in 1, 10, 100, 1000, 1_000_000:
        run(f"batches of {batch:,}", rows[: batch * 100_000], batch=batch)


def memory(arguments):
    """Run this alone: the peak is the process's."""
    model, pool = Birch(), [blobs(10_000, 16, seed) for seed in range(50)]
    random = np.random.default_rng(0)
    print_header("Rows", "Peak memory, MB")
    for number in range(1, 10_001):
        model.partial_fit(pool[number % 50] + random.normal(scale=0.3, size=16))
        if number in (1000, 10_000):
            print_row(f"{number * 10_000:,}", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)


if __name__ == "__main__":
    tables = {"memory": memory, "reference": reference, "long": long, "shapes": shapes}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--data", type=Path, help="the folder of public data sets, for the reference table")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--save", type=Path, help="write the reference speed-ups here as JSON")
    given = parser.parse_args()
    ours(blobs(20_000, 3), 10_000, 2000, -1)
    for table in given.tables:
        tables[table](given)
