"""Time encoding and committing batches on one thread, against stacking the same numeric columns with NumPy."""

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import ColumnOptions, Encoder

BATCH = 10_000


def best_seconds(task: Callable[[pa.Table], Any], batches: list[pa.Table]) -> float:
    runs = []
    for _ in range(5):
        start = time.perf_counter()
        for batch in batches:
            task(batch)
        runs.append(time.perf_counter() - start)
    return min(runs) / len(batches)


def encode_and_commit(encoder: Encoder, batch: pa.Table) -> None:
    encoder.encode(batch).commit()


def tables() -> dict[str, pa.Table]:
    random, rows = np.random.default_rng(0), 200_000

    def columns(count: int, make: Callable[[], Any]) -> dict[str, Any]:
        return {f"x{number}": make() for number in range(count)}

    moments = pa.array(np.arange(rows) * 1001 + 1_767_225_600_000, pa.timestamp("ms"))
    words = columns(3, lambda: random.choice(["/home", "/search", "/login", "/download"], rows))
    return {
        "16 float64": pa.table(columns(16, lambda: random.normal(size=5 * rows))),
        "16 float64, 2% null": pa.table(
            columns(16, lambda: pa.array(random.normal(size=rows), mask=random.random(rows) < 0.02))
        ),
        "16 heavy-tailed": pa.table(columns(16, lambda: random.lognormal(0, 2, rows))),
        "384 float64": pa.table(columns(384, lambda: random.normal(size=3 * BATCH))),
        "a vector of 384 float32": pa.table(
            {"v": pa.FixedSizeListArray.from_arrays(random.random(3 * BATCH * 384, np.float32), 384)}
        ),
        "a list of 384 float64": pa.table({"v": list(random.random((3 * BATCH, 384)))}),
        "3 categories": pa.table(words),
        "a number and a million customers": pa.table(
            {"x": random.random(rows), "customer": [f"customer-{each}" for each in random.integers(10**6, size=rows)]}
        ),
        "a number as text": pa.table({"x": pa.array(random.normal(size=rows)).cast(pa.string())}),
        "a number with a decimal comma": pa.table({"x": [f"{x:.4f}".replace(".", ",") for x in random.random(BATCH)]}),
        "a number and an ISO time": pa.table({"x": random.random(rows), "ts": moments.cast(pa.string())}),
        "a number and a day.month.year time": pa.table(
            {"x": random.random(BATCH), "ts": [f"{t:%d.%m.%Y %H:%M:%S}" for t in moments[:BATCH].to_pylist()]}
        ),
    }


def main() -> None:
    print("| Columns | ns a row | NumPy `column_stack` | µs for a batch of one row |\n|---|---|---|---|")
    for name, table in tables().items():
        encoder = Encoder.infer(table, ColumnOptions())
        batches = [table.slice(start, BATCH) for start in range(0, len(table), BATCH)]
        learn = functools.partial(encode_and_commit, encoder)
        ours, fixed = best_seconds(learn, batches), best_seconds(learn, [table[:1]] * 50)
        peer = ""
        if set(table.schema.types) == {pa.float64()}:
            peer = f"{best_seconds(lambda batch: np.column_stack(batch.columns), batches) / BATCH * 1e9:,.0f}"
        print(f"| {name} | {ours / BATCH * 1e9:,.0f} | {peer} | {fixed * 1e6:,.0f} |")


if __name__ == "__main__":
    main()
