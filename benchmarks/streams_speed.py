"""The whole Engine on real event streams, beside a pipeline by hand that only clusters them.

That pipeline fits scikit-learn's scaler and one-hot encoder on the first batch, skips ids and text, and feeds
betula-cluster. The Engine has a store and its defaults.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import best_of, print_header, print_row

from birchstream import Engine

STREAMS = "planted/spans", "planted/logs", "planted/flights", "planted/web", "fleet/apps", "machines/machine-1-6"
BATCH = 10_000


def ours(table):
    """Returns the store's size."""
    with tempfile.TemporaryDirectory() as store:
        with Engine(store) as engine:
            for start in range(0, len(table), BATCH):
                engine.ingest(table.slice(start, BATCH))
        return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


def by_hand(table):
    from betula_cluster import Betula
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    first = table.slice(0, BATCH).to_pandas()
    numbers = list(first.select_dtypes("number"))
    kinds = [name for name in first if name not in ("ts", *numbers) and first[name].nunique() < len(first) / 20]
    one_hot = OneHotEncoder(max_categories=32, handle_unknown="ignore", sparse_output=False)
    encoder = make_column_transformer((StandardScaler(), numbers), (one_hot, kinds)).fit(first)
    tree = Betula(feature="spherical", method="kmeans", max_leaves=2000)
    for start in range(0, len(table), BATCH):
        rows = encoder.transform(table.slice(start, BATCH).to_pandas())
        tree.partial_fit(np.ascontiguousarray(np.nan_to_num(rows)))


def repeated(table, times):
    """The stream again and again, each time after its own end."""
    ends, place = pc.min_max(table["ts"]).as_py(), table.column_names.index("ts")
    span = (ends["max"] - ends["min"]) * (1 + 1 / len(table))
    shifted = (pc.add(table["ts"], pa.scalar(turn * span)).cast(table["ts"].type, safe=False) for turn in range(times))
    return pa.concat_tables(table.set_column(place, "ts", each) for each in shifted)


def streams(folder, times, repeats):
    print_header("Stream", "Rows", "By hand, rows a second", "Engine", "Ratio", "Store, MB", "Source Parquet, MB")
    ratios = []
    for name in STREAMS:
        path = folder / f"{name}.parquet"
        table = pq.read_table(path)
        table = repeated(table.select([column for column in table.column_names if column != "label"]), times)
        seconds, results = best_of(repeats, peer=partial(by_hand, table), ours=partial(ours, table))
        ratios.append(seconds["peer"] / seconds["ours"])
        rates = (f"{round(len(table) / each, -3):,.0f}" for each in seconds.values())
        sizes = (f"{size / 1e6:.1f}" for size in (results["ours"], times * path.stat().st_size))
        print_row(f"`{name}`", f"{len(table):,}", *rates, f"{ratios[-1]:.2f}x", *sizes)
    print_row("geometric mean", "", "", "", f"{np.exp(np.log(ratios).mean()):.2f}x", "", "")


def one_dict(folder):
    table, engine = pq.read_table(folder / "planted/spans.parquet"), Engine()
    engine.ingest(table[:20_000])
    records, started = table[20_000:23_000].to_pylist(), time.perf_counter()
    for record in records:
        engine.ingest([record])
    print(f"\nOne dict through ingest: {(time.perf_counter() - started) / len(records) * 1e6:,.0f} µs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=Path, required=True, help="the folder of public streams")
    parser.add_argument("--times", type=int, nargs="*", default=[1, 10], help="how often each stream is repeated")
    parser.add_argument("--repeats", type=int, default=2)
    given = parser.parse_args()
    for count in given.times:
        streams(given.streams, count, given.repeats if count == 1 else 1)
    one_dict(given.streams)
