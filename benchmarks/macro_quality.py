"""How well the macro-clustering methods find known clusters, beside EVoC and scikit-learn.

python benchmarks/macro_quality.py --data ../shared/data [real] [kmeans] [auto] [shapes]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from birchstream import Birch, Engine

REAL = ["mnist_test10k", "uci_letter", "drift_outdoor", "text_banking77"]
ROUND = [f"sipu_{name}" for name in ("birch1", "birch2", "a3", "s1", "s3", "d31", "unbalance")]
SHAPED = [f"sipu_{name}" for name in ("aggregation", "compound", "spiral", "jain")]
SHAPED += ["chameleon_t4_8k", "chameleon_t7_10k", "cure_t0", "cure_t2_4k"]


def load(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, int]:
    """The rows, their labels (0 is noise) and the number of clusters."""
    table = pq.read_table(folder / f"{name}.parquet")
    labels = table["label"].to_numpy()
    return np.column_stack(table.drop_columns("label").columns).astype(float), labels, len(set(labels) - {0})


def shuffled(rows: np.ndarray, labels: np.ndarray, times: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for seed in range(times):
        order = np.random.default_rng(seed).permutation(len(rows))
        yield rows[order], labels[order]


def score(model: Birch, rows: np.ndarray, labels: np.ndarray) -> float:
    return adjusted_rand_score(labels[labels != 0], model.fit_predict(rows)[labels != 0])


def real(folder: Path, times: int) -> None:
    """Adjusted mutual information with every row labelled. EVoC's noise rows take their nearest neighbour's cluster."""
    from evoc import EVoC

    print(
        "| Set | Classes | `Engine` (clusters) | `Birch`, shuffled | EVoC (clusters) | KMeans, true k |\n|" + "---|" * 6
    )
    table_of_scores = []
    for name in REAL:
        table = pq.read_table(folder / f"{name}.parquet")
        labels = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
        if "embedding" in table.column_names:
            rows = np.stack(table["embedding"].to_numpy()).astype(np.float32)
        else:
            rows = np.column_stack(table.drop_columns("label").columns).astype(np.float32)
        with Engine(ignore=[column for column in ("label", "text") if column in table.column_names]) as engine:
            engine.ingest(table)
            ours = engine.clusters().predict(table).to_numpy()
        peer = EVoC(random_state=0).fit_predict(rows)
        peer = np.where(peer >= 0, peer, KNeighborsClassifier(1).fit(rows[peer >= 0], peer[peer >= 0]).predict(rows))
        centers = KMeans(labels.max() + 1, n_init=3, random_state=0).fit_predict(rows)
        runs = [
            adjusted_mutual_info_score(their, Birch().fit_predict(some))
            for some, their in shuffled(rows, labels, times)
        ]
        scores = [adjusted_mutual_info_score(labels, found) for found in (ours, peer, centers)]
        table_of_scores.append([scores[0], np.mean(runs), *scores[1:]])
        counts = f" ({len(set(ours) - {-1})})", "", f" ({len(set(peer))})", ""
        cells = (f"{score:.3f}{count} |" for score, count in zip(table_of_scores[-1], counts, strict=True))
        print(f"| {name} | {labels.max() + 1} |", *cells, flush=True)
    print("| **Mean** | |", *(f"{mean:.3f} |" for mean in np.mean(table_of_scores, axis=0)))


def kmeans(folder: Path, times: int) -> None:
    print("| Set | ARI, shuffled | ARI, sorted | ARI of KMeans | Cost after `refine` / KMeans |\n|---|---|---|---|---|")
    for name in ROUND:
        rows, labels, count = load(folder, name)
        peer, model, scores, costs = KMeans(count, n_init=10, random_state=0).fit(rows), Birch(count), [], []
        for some, their_labels in shuffled(rows, labels, times):
            scores.append(score(model, some, their_labels))
            model.refine(some)
            costs.append(((some - model.cluster_centers_[model.labels_]) ** 2).sum() / peer.inertia_)
        order = np.argsort(labels, kind="stable")
        figures = np.mean(scores), score(model, rows[order], labels[order]), adjusted_rand_score(labels, peer.labels_)
        print(f"| {name} |", *(f"{figure:.3f} |" for figure in (*figures, np.mean(costs))))


def auto(folder: Path, times: int) -> None:
    print("| Set | True k | Mean | Least | Most |\n|---|---|---|---|---|")
    for name in ROUND:
        rows, labels, count = load(folder, name)
        found = [Birch().fit(some).n_clusters_ for some, _ in shuffled(rows, labels, times)]
        print(f"| {name} | {count} | {np.mean(found):.1f} | {min(found)} | {max(found)} |")


def shapes(folder: Path, times: int) -> None:
    methods, means = ("chameleon", "graph", "hdbscan", "cure", "single", "kmeans"), []
    print("| Set |", *(f"`{method}` |" for method in methods), "\n|---|" + "---|" * len(methods))
    for name in [*SHAPED, "sipu_a3", "sipu_unbalance"]:
        rows, labels, count = load(folder, name)
        runs = list(shuffled(rows, labels, times))
        means.append([np.mean([score(Birch(count, method=method), *run) for run in runs]) for method in methods])
        print(f"| {name} |", *(f"{mean:.3f} |" for mean in means[-1]))
        if name == SHAPED[-1]:
            print("| **mean of the above** |", *(f"{mean:.3f} |" for mean in np.mean(means, axis=0)))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (real, kmeans, auto, shapes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--shuffles", type=int, default=10)
    arguments = parser.parse_args()
    for chosen in arguments.tables:
        tables[chosen](arguments.data, arguments.shuffles)
        print()
