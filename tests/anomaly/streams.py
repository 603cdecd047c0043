"""Generated streams, and what an engine makes of them."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from birchstream import Engine
from birchstream.anomaly import as_json

START = np.datetime64("2026-03-01T00:00", "us")


@dataclass
class Run:
    score: np.ndarray
    group: np.ndarray
    alerts: list
    table: pa.Table

    @property
    def groups(self):
        return sorted(as_json(self.table), key=lambda group: group["id"])

    @property
    def counts(self):
        return sorted(group["count"] for group in self.groups)


def blobs(random, count, width):
    centers = np.random.default_rng(5).uniform(-10, 10, (4, width))
    return centers[random.integers(4, size=count)] + random.standard_normal((count, width))


def plant(random, rows, start, stop, count, center, spread=1.0):
    """Replace some rows of a range by a Gaussian incident, and return their indices."""
    which = np.sort(random.choice(np.arange(start, stop), count, replace=False))
    rows[which] = center + spread * random.standard_normal((count, rows.shape[1]))
    return which


def requests(random, count):
    """Web requests of two kinds, one a second."""
    heavy = random.random(count) < 0.3
    return {
        "ts": START + np.arange(count) * np.timedelta64(1, "s"),
        "latency_ms": np.where(heavy, 400, 20) * random.lognormal(0, 0.2, count),
        "cpu": np.where(heavy, 0.7, 0.1) + random.normal(0, 0.02, count),
        "endpoint": np.where(heavy, "/report", "/home").astype(object),
        "region": random.choice(["eu", "us", "ap"], count).astype(object),
        "status": np.full(count, "ok", object),
        "cached": np.ones(count, bool),
        "retries": np.zeros(count),
    }


def as_table(data, **more):
    columns = {f"x{j}": column for j, column in enumerate(data.T)} if isinstance(data, np.ndarray) else data
    return data if isinstance(data, pa.Table) else pa.table(columns | more)


def watch(data, *, batch=10_000, store=None, n_jobs=1, **options):
    """Ingest a stream. With a store, each batch goes to an engine that has just resumed it."""
    table, alerts, results = as_table(data), [], []
    engine = Engine(store, on_alert=alerts.append, n_jobs=n_jobs, **options)
    for start in range(0, len(table), batch):
        results.append(engine.ingest(table.slice(start, batch)))
        if store:
            engine.close()
            engine = Engine(store, on_alert=alerts.append, n_jobs=n_jobs)
    engine.close()
    rows = pa.concat_tables(results)
    return Run(rows["score"].to_numpy(), rows["group"].fill_null(-1).to_numpy(), alerts, engine.anomalies())
