"""The stores of a released format, and what that release answered from them.

`python -m tests.store.released FOLDER`, run with the release installed, wrote `format_N/`. Never remake one.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchstream
from tests.streams import at, blobs, table

OPTIONS = {"max_leaves": 40, "frame": "1h", "n_clusters": 4}


def requests(count=2400, seed=0):
    """Four groups with a category each, a burst, nulls and a bad row."""
    rows, truth = blobs(count, seed)
    rows[1500:1620:2] += 30
    rows[1200:1201, 0], rows[::50, 1] = np.inf, np.nan
    pages = np.array(["/home", "/cart", "/pay", "/search"])[truth]
    return table(rows, np.arange(count) * 3).append_column("page", pa.array(pages))


def answers(store):
    """The parts of a store's answers that every later release must repeat."""

    def clusters(found):
        described = [
            [row["id"], round(row["count"], 6), round(row["center"]["x0"], 6)]
            + [[share["value"], round(share["share"], 6)] for share in row["center"]["page"]]
            for row in found.table.to_pylist()
        ]
        return [round(found.rows, 6), round(found.noise, 6), sorted(described)]

    status, snapshots = store.status(), store.snapshots().to_pylist()
    groups = store.anomalies().select(["id", "count", "first_seen", "last_seen", "state"])
    found = {
        "status": [status[name] for name in ("rows_read", "rows_accepted", "rows_rejected", "clock")],
        "clusters": clusters(store.clusters()),
        "snapshots": [[*each.values(), clusters(store.clusters(snapshot=each["snapshot"]))] for each in snapshots],
        "windows": [store.clusters(at(start), at(start + 3600)).rows for start in (0, 3600)],
        "window_ids": sorted(store.clusters(at(0), at(3600), method="kmeans").table["id"].to_pylist()),
        "changes": store.changes().to_pylist(),
        "groups": groups.to_pylist(),
        "rejected": store.rejected().select(["reason", "raw"]).to_pylist(),
    }
    return json.loads(json.dumps(found, default=str))


def refuse(alert):
    raise ConnectionError


def make(folder):
    for name, count, options in [("decayed", 2000, {"half_life": "2h"}), ("warming", 300, {})]:
        with birchstream.Engine(folder / name, **OPTIONS | options) as engine:
            engine.ingest(requests()[:count], position=count)
    try:
        with birchstream.Engine(folder / "alerting", on_alert=refuse, **OPTIONS) as engine:
            engine.ingest(requests()[:2000], position=2000)
    except ConnectionError:
        pass
    with tempfile.TemporaryDirectory() as scratch:
        with birchstream.Engine(Path(scratch, "other"), schema_from=folder / "alerting", **OPTIONS) as engine:
            engine.ingest(requests(1100, 1))
        birchstream.merge_stores([folder / "alerting", Path(scratch, "other")], folder / "merged")
    source = Path("/tmp/requests")
    source.mkdir(exist_ok=True)
    for seed in (0, 1):
        pq.write_table(requests(2000, seed), source / f"part-{seed}.parquet")
    birchstream.run_on_dask(source, folder / "sharded", "local", OPTIONS, shards=2)
    for lock in folder.rglob("*.lock"):
        lock.unlink()
    names = "decayed", "warming", "alerting", "merged", "sharded"
    (folder / "answers.json").write_text(json.dumps({name: answers(birchstream.open(folder / name)) for name in names}))


if __name__ == "__main__":
    make(Path(sys.argv[1]))
