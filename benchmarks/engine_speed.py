"""The whole Engine, with a store and its defaults, beside betula-cluster's bare `partial_fit`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from common import as_table, best_of, betula_cluster, blobs, print_header, print_row

from birchstream import Engine


def ours(table, batch, **options):
    with tempfile.TemporaryDirectory() as store, Engine(store, **options) as engine:
        for start in range(0, len(table), batch):
            engine.ingest(table.slice(start, batch))


def compare(name, rows, table, repeats, batch=100_000, **options):
    seconds = best_of(repeats, peer=partial(betula_cluster, rows), ours=partial(ours, table, batch, **options))[0]
    print_row(
        name,
        *(f"{each / len(rows) * 1e9:,.0f}" for each in seconds.values()),
        f"{seconds['peer'] / seconds['ours']:.1f}x",
    )


def main_case(repeats):
    rows = blobs(4_000_000, 16)
    table = as_table(rows)
    compare("4,000,000 x 16", rows, table, repeats)
    compare("in batches of 10,000", rows, table, repeats, 10_000)
    compare("on one thread", rows, table, repeats, n_jobs=1)
    timed = as_table(rows, np.arange(len(rows)) * 25_000)
    compare("with event time, 40 rows a second", rows, timed, repeats)
    compare("and a half-life of 6h", rows, timed, repeats, half_life="6h")
    compare("with event time, 1 row a second", rows, as_table(rows, np.arange(len(rows)) * 1_000_000), 1)


def widths(repeats):
    for count, width in (8_000_000, 2), (2_000_000, 64), (500_000, 384):
        rows = blobs(count, width)
        compare(f"{count:,} x {width}", rows, as_table(rows), min(repeats, 2))


def awkward(repeats):
    """The peer gets the complete numeric columns only."""
    rows, random = blobs(2_000_000, 16, 1), np.random.default_rng(0)
    compare("2,000,000 x 16, a fifth null", rows, as_table(np.where(random.random(rows.shape) < 0.2, np.nan, rows)), 1)
    names = pa.array([f"kind {number}" for number in range(200)]).take(np.minimum(random.zipf(1.5, len(rows)), 199))
    compare("and a category of 200 values", rows, as_table(rows).append_column("kind", names), 1)
    rows = rows[np.argsort(rows[:, 0])]
    compare("sorted by one column", rows, as_table(rows), 1)


def public(folder, repeats):
    """Real tables as they come, with their times, categories, nulls and incidents. No peer takes those."""
    print_header("Table", "Rows", "Columns", "Seconds", "Rows a second")
    for name in "odds_http", "odds_cover", "kdd99_10pct", "nyc_flights", "drift_electricity", "mnist_test10k":
        table = pq.read_table(folder / f"{name}.parquet")
        table = table.select([column for column in table.column_names if column != "label"])
        seconds = best_of(repeats, ours=partial(ours, table, 100_000))[0]["ours"]
        print_row(
            name, f"{len(table):,}", table.num_columns, f"{seconds:.2f}", f"{round(len(table) / seconds, -3):,.0f}"
        )


if __name__ == "__main__":
    tables = {"main": main_case, "widths": widths, "awkward": awkward}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--data", type=Path, help="the folder of public data sets, to time those too")
    given = parser.parse_args()
    ours(as_table(blobs(100_000, 3), np.arange(100_000) * 1e6), 100_000)
    print_header("Rows", "betula-cluster, ns a row", "Engine", "Speed-up")
    for chosen in given.tables:
        tables[chosen](given.repeats)
    if given.data:
        public(given.data, given.repeats)
