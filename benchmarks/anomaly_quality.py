"""How well the engine ranks anomalies and groups them, beside HalfSpaceTrees and IsolationForest.

python benchmarks/anomaly_quality.py --data ../shared/data [ranking] [incidents] [attacks] [--peers]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from common import print_header, print_row
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score

from birchstream import Engine
from birchstream.anomaly import as_json
from birchstream.encoding import WARM_UP_ROWS

ODDS = ("http", "smtp", "cover", "shuttle", "mammography", "annthyroid")
ODDS += ("pendigits", "satellite", "satimage2", "thyroid", "cardio")


def judged(table, **options):
    """Each row's score and group, and the groups."""
    engine = Engine(**options)
    rows = engine.ingest(table)
    return rows["score"].to_numpy(), rows["group"].fill_null(-1).to_numpy(), as_json(engine.anomalies())


def half_space_trees(table):
    from river import anomaly, preprocessing

    model, scores = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0), []
    for row in table.to_pylist():
        scores.append(model.score_one(row))
        model.learn_one(row)
    return np.array(scores)


def isolation_forest(table):
    from sklearn.ensemble import IsolationForest

    rows = table.to_pandas().to_numpy(float)
    return -IsolationForest(random_state=0).fit(rows).score_samples(rows)


def ranking(arguments):
    methods = {"birchstream": lambda table: judged(table)[0]}
    if arguments.peers:
        methods |= {"HalfSpaceTrees": half_space_trees, "IsolationForest": isolation_forest}
    print_header("Set", *(f"{name}, {order}" for name in methods for order in ("shuffled", "in order")))
    areas = []
    for name in ODDS:
        table = pq.read_table(arguments.data / f"odds_{name}.parquet")
        orders = table.take(np.random.default_rng(arguments.seed).permutation(len(table))), table
        areas.append(
            [
                roc_auc_score(rows["label"].to_numpy()[WARM_UP_ROWS:], method(rows.drop(["label"]))[WARM_UP_ROWS:])
                for method in methods.values()
                for rows in orders
            ]
        )
        print_row(name, *(f"{area:.3f}" for area in areas[-1]))
    print_row("**mean**", *(f"{area:.3f}" for area in np.mean(areas, axis=0)))


def incidents(arguments):
    table = pq.read_table(arguments.data / "incidents.parquet")
    truth, table = np.array(table["truth"]), table.drop(["truth"])
    _, members, groups = judged(table, time="ts")
    print_header("Incident", "Rows", "Opened at its row", "Group")
    for group in groups:
        name = pd.Series(truth[members == group["id"]]).mode()[0]
        print_row(name, (truth == name).sum(), np.argmax(members[truth == name] >= 0) + 1, group["message"])
    quiet = table.filter(np.array([not name.startswith("incident") for name in truth]))
    print(f"\nGroups with the incidents removed: {len(judged(quiet, time='ts')[2])}")


def attacks(arguments):
    table = pq.read_table(arguments.data / "kdd99_10pct.parquet")
    truth = np.array(table["label"])
    _, members, groups = judged(table.drop(["label"]))
    grouped, sizes = members >= 0, pd.Series(truth).value_counts().drop("normal")
    counts = pd.crosstab(members[grouped], truth[grouped])
    large, majority = set(sizes.index[sizes >= 200]), counts.idxmax(axis=1)
    print_header("Groups", "Mostly normal", "Attack types found", "Mean purity", "NMI", "Normal rows in a group")
    print_row(
        len(groups),
        (majority == "normal").sum(),
        f"{len(large & set(majority))} of {len(large)}",
        f"{(counts.max(axis=1) / counts.sum(axis=1)).mean():.3f}",
        f"{normalized_mutual_info_score(truth[grouped], members[grouped]):.3f}",
        f"{grouped[truth == 'normal'].mean():.1%}",
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ranking, incidents, attacks)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--peers", action="store_true", help="also run the peers, which takes minutes")
    parser.add_argument("--seed", type=int, default=0, help="of the shuffle")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
