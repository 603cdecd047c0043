"""How well `Engine` clusters tables as they come: adjusted Rand index, with default scaling and with none."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import adjusted_rand_score

from birchstream import Engine


def score(table: pa.Table, truth: np.ndarray, **options: Any) -> float:
    """The index over the rows whose truth is not negative."""
    with Engine(**options) as engine:
        for batch in table.to_batches(10_000):
            engine.ingest(batch)
        found = np.asarray(engine.clusters().predict(table))
    return adjusted_rand_score(truth[truth >= 0], found[truth >= 0])


def numbered(labels: pa.ChunkedArray) -> np.ndarray:
    return np.unique(labels.to_numpy(), return_inverse=True)[1]


def incident_cases(data: Path) -> Iterator[tuple[str, pa.Table, np.ndarray]]:
    table = pq.read_table(data / "incidents.parquet")
    truth = np.where(
        np.char.startswith(table["truth"].to_numpy().astype(str), "incident"), -1, numbered(table["truth"])
    )
    random = np.random.default_rng(0)
    for name, base in {"as it is": table, "no `endpoint`": table.drop_columns("endpoint")}.items():
        yield name, base, truth
        for kind in ("normal", "uniform"):
            noise = pa.array(getattr(random, kind)(size=len(table)))
            yield f"{name}, with {kind} noise", base.append_column("noise", noise), truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    print("| `incidents` | k = 4 | k = auto |\n|---|---|---|")
    for name, table, truth in incident_cases(data):
        scores = (score(table, truth, time="ts", ignore=["truth"], n_clusters=k) for k in (4, "auto"))
        print(f"| {name} | " + " | ".join(f"{each:.3f}" for each in scores) + " |")
    print("\n| Set, true k | In order | unscaled | Shuffled | unscaled |\n|---|---|---|---|---|")
    for path in [*sorted(data.glob("sipu_*.parquet")), data / "kdd99_10pct.parquet", data / "mnist_test10k.parquet"]:
        table = pq.read_table(path)
        truth, table = numbered(table["label"]), table.drop_columns("label")
        scores = (
            score(table.take(order), truth[order], n_clusters=int(truth.max()) + 1, scale=scale)
            for order in (np.arange(len(table)), np.random.default_rng(0).permutation(len(table)))
            for scale in ("auto", "none")
        )
        print(f"| `{path.stem}` | " + " | ".join(f"{each:.3f}" for each in scores) + " |", flush=True)


if __name__ == "__main__":
    main()
