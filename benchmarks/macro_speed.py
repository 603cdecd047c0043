r"""The speed of macro-clustering beside its peers, in processor time on one thread.

OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 RAYON_NUM_THREADS=1 \
    python benchmarks/macro_speed.py [linkages] [estimator] [refresh]
"""

import argparse
import time
import timeit
from collections.abc import Callable
from functools import partial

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


def refresh() -> None:
    tasks = {
        "Default refresh": lambda leaves: macro.cluster(leaves[~macro.find_noise(leaves)], "auto", effort="quick"),
        **{f"`{method}`": partial(macro.cluster, n_clusters=50, method=method) for method in macro.METHODS},
    }
    summaries = [Birch().partial_fit(blobs(100_000, width)).subcluster_features_ for width in (2, 16, 64, 384)]
    print(
        "| Milliseconds |", *(f"{len(leaves):,} x {leaves.width} |" for leaves in summaries), "\n|---|---|---|---|---|"
    )
    for name, task in tasks.items():
        print(f"| {name} |", *(f"{milliseconds(partial(task, leaves), 3):,.1f} |" for leaves in summaries))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (linkages, estimator, refresh)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    for chosen in parser.parse_args().tables:
        tables[chosen]()
        print()
