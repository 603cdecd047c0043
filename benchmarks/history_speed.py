"""What history costs: describing a category while rows arrive, and answering questions about a real stream.

python benchmarks/history_speed.py --streams ../shared/streams
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchstream

ROWS, BATCH = 1_000_000, 50_000
STREAMS = {"planted/flights": "origin", "planted/web": "status", "planted/logs": "pod", "fleet/apps": "host"}


def seconds(task: Callable[[], object], repeats: int = 3) -> float:
    """The least processor time of some runs, after one that compiles."""
    times = []
    for _ in range(repeats + 1):
        start = time.process_time()
        task()
        times.append(time.process_time() - start)
    return min(times[1:])


def ingest(table: pa.Table) -> None:
    engine = birchstream.Engine(n_jobs=1, roles={"key": "category"} if "key" in table.column_names else {})
    for start in range(0, len(table), BATCH):
        engine.ingest(table.slice(start, BATCH))


def cost_of_a_category() -> None:
    random = np.random.default_rng(0)
    rows = 6 * random.normal(size=(8, 16))[random.integers(8, size=ROWS)] + random.normal(size=(ROWS, 16))
    numbers = pa.table({f"x{number}": np.ascontiguousarray(column) for number, column in enumerate(rows.T)})
    numbers = numbers.append_column("ts", pa.array(1_767_225_600_000 + np.arange(ROWS), pa.timestamp("ms")))
    alone = seconds(lambda: ingest(numbers))
    print("| Beside 16 numeric columns | Nanoseconds a row | Ratio |\n|---|---|---|")
    print(f"| nothing | {alone / ROWS * 1e9:.0f} | 1 |")
    for values in (200, 1_000_000):
        table = numbers.append_column("key", pa.array(np.char.add("v", random.integers(values, size=ROWS).astype(str))))
        both = seconds(lambda table=table: ingest(table))
        print(f"| a category of {values:,} values | {both / ROWS * 1e9:.0f} | {both / alone:.2f} |")


def questions(path: Path, key: str) -> list[float]:
    table = pq.read_table(path)
    table = table.select([name for name in table.column_names if name != "label"])
    with tempfile.TemporaryDirectory() as folder:
        with birchstream.Engine(folder, time="ts") as engine:
            engine.ingest(table)
        store, where = birchstream.open(folder), {key: table[key][0].as_py()}
        whole = store.clusters()
        length = min((whole.end - whole.start) / 4, timedelta(days=1))
        edges = [whole.end - number * length for number in (2, 1, 0)]
        tasks = [
            lambda: store.clusters().table,
            lambda: store.clusters(*edges[1:]).table,
            lambda: store.clusters(whole.start).table,
            lambda: store.clusters(whole.start, where=where).table,
            lambda: store.clusters(*edges[1:]).diff(store.clusters(*edges[:2])),
            lambda: store.series(where=where),
        ]
        return [1000 * seconds(task) for task in tasks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=Path, help="the folder of real streams; without it they are left out")
    streams = parser.parse_args().streams
    cost_of_a_category()
    if streams:
        print("\n| Milliseconds | Latest | Last period | All history | All history, `where` | `diff` | `series` |")
        print("|---" * 7 + "|")
        for name, key in STREAMS.items():
            print(f"| `{name}` |", *(f"{each:.0f} |" for each in questions(streams / f"{name}.parquet", key)))


if __name__ == "__main__":
    main()
