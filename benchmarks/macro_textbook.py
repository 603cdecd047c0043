"""The textbook analyses of USArrests and NCI60, with each hierarchy checked against SciPy's.

python benchmarks/macro_textbook.py --data ../shared/data
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from scipy.cluster.hierarchy import linkage

from birchstream import Birch


def analyse(folder: Path, name: str, count: int) -> None:
    table = pq.read_table(folder / f"{name}.parquet")
    names, raw = np.array(table["label"]), np.column_stack(table.drop_columns("label").columns).astype(float)
    scaled = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    for columns, rows, metric in (
        ("raw", raw, "euclidean"),
        ("scaled", scaled, "euclidean"),
        ("scaled", scaled, "correlation"),
    ):
        for method in "complete", "average", "single":
            model = Birch(count, method=method, metric=metric, threshold=0).fit(rows)
            agrees = np.allclose(model.linkage_[:, 2], linkage(rows, method, metric)[:, 2], rtol=1e-9)
            print(f"{name}, {columns}, {metric}, {method}: {np.bincount(model.labels_)}, SciPy's heights: {agrees}")
            for label in range(count if method == "complete" else 0):
                members = Counter(names[model.labels_ == label]).most_common()
                print("   ", ", ".join(f"{kind} x{times}" if times > 1 else kind for kind, times in members))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    data = parser.parse_args().data
    analyse(data, "islr_usarrests", 3)
    analyse(data, "islr_nci60", 4)
