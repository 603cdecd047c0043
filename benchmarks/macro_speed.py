r"""The speed of macro-clustering beside its peers, in processor time on one thread.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 RAYON_NUM_THREADS=1 \
    python benchmarks/macro_speed.py [linkages] [estimator] [refresh] [embeddings]
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
from common import blobs

from birchstream import Birch, macro
from birchstream.tree.features import Features


def milliseconds(call: Callable[[], object], repeat: int = 5) -> float:
    return 1000 * min(timeit.repeat(call, number=1, repeat=repeat, timer=time.process_time))


def compare(task: str, ours: float, theirs: float) -> None:
    print(f"| {task} | {ours:,.1f} | {theirs:,.1f} | {theirs / ours:.1f}x |")


def linkages() -> None:
    import fastcluster

    print("| Linkage, entries | birchstream, ms | fastcluster, ms | Ratio |\n|---|---|---|---|")
    for count, repeat in (2000, 7), (10_000, 2):
        rows = blobs(count, 16)
        for method in "single", "complete", "average", "centroid", "ward":
            routines = [fastcluster.linkage] + [fastcluster.linkage_vector] * (method not in ("complete", "average"))
            theirs = min(milliseconds(partial(routine, rows, method), repeat) for routine in routines)
            ours = milliseconds(partial(macro.dendrogram, Features.of_rows(rows), method), repeat)
            compare(f"`{method}`, {count:,}", ours, theirs)


def estimator() -> None:
    from betula_cluster import Betula
    from sklearn.cluster import KMeans

    rows, model = blobs(1_000_000, 16), Birch(50)
    betula = partial(Betula, n_clusters=50, feature="spherical", method="kmeans", max_leaves=2000)
    print("| A million rows | birchstream, ms | Peer, ms | Ratio |\n|---|---|---|---|")
    ours = milliseconds(lambda: model.fit_predict(rows))
    compare("`fit_predict`, betula-cluster", ours, milliseconds(lambda: betula().fit_predict(rows)))
    peer = KMeans(50, n_init=1).fit(rows[:10_000])
    ours = milliseconds(lambda: model.predict(rows))
    compare("`predict`, scikit-learn's KMeans", ours, milliseconds(lambda: peer.predict(rows)))


def topics(count: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of unit length on 100 bent sheets of uneven weight, as embeddings of texts are; and each row's sheet."""
    random = np.random.default_rng(width)
    truth = random.choice(100, count, p=random.dirichlet(np.full(100, 4.0)))
    rows = random.normal(0, 0.3, (count, width)).astype(np.float32)
    for topic in range(100):
        along = random.normal(size=(np.count_nonzero(truth == topic), 3))
        shape = np.column_stack([np.ones(len(along)), along / 2, along**2 / 4])
        rows[truth == topic] += shape @ random.normal(size=(7, width))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True), truth


def default_refresh(leaves: Features) -> macro.Partition:
    return macro.cluster(leaves[~macro.find_noise(leaves)], "auto", method="auto", effort="quick")


def refresh() -> None:
    widths = 2, 16, 64, 384
    compact = [Birch().partial_fit(blobs(100_000, width)).subcluster_features_ for width in widths]
    bent = [Birch().partial_fit(topics(50_000, width)[0]).subcluster_features_ for width in widths]
    tasks = {
        "Default refresh, compact groups": (default_refresh, compact),
        "Default refresh, bent groups": (default_refresh, bent),
    }
    tasks |= {f"`{name}`": (partial(macro.cluster, n_clusters=50, method=name), compact) for name in macro.METHODS}
    print("| Milliseconds |", *(f"{width} columns |" for width in widths), "\n|---|---|---|---|---|")
    for name, (task, summaries) in tasks.items():
        print(f"| {name} |", *(f"{milliseconds(partial(task, leaves), 3):,.1f} |" for leaves in summaries))


def embeddings() -> None:
    """EVoC uses every core, so this compares the time on the clock, with every core for both."""
    from evoc import EVoC
    from sklearn.metrics import adjusted_mutual_info_score

    rows, truth = topics(200_000, 384)
    print("| `fit_predict`, 200,000 x 384 | Seconds | Clusters | Adjusted mutual information |\n|---|---|---|---|")
    for name, make in ("birchstream", partial(Birch, n_jobs=-1)), ("EVoC", EVoC):
        make().fit_predict(rows[:5000])  # Both compile on first use.
        started = time.perf_counter()
        labels = make().fit_predict(rows)
        seconds = time.perf_counter() - started
        print(f"| {name} | {seconds:.2f} | {labels.max() + 1} | {adjusted_mutual_info_score(truth, labels):.3f} |")


if __name__ == "__main__":
    tables = {table.__name__: table for table in (linkages, estimator, refresh, embeddings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    for chosen in parser.parse_args().tables:
        tables[chosen]()
        print()
