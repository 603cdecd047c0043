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
    engine: Engine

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


def metrics(random, days, hosts=1, minutes=5):
    """Servers that each report a load with a daily cycle, and a memory that follows it."""
    steps = np.repeat(np.arange(days * 1440 // minutes), hosts)
    load = 40 + 25 * np.sin(2 * np.pi * steps * minutes / 1440) + random.normal(0, 2, len(steps))
    data = {"ts": START + steps * np.timedelta64(minutes, "m"), "cpu": load}
    data |= {"memory": 200 + 3 * load + random.normal(0, 3, len(steps)), "disk": random.normal(50, 1, len(steps))}
    names = np.array([f"h{number:03}" for number in range(hosts)], object)
    return data | {"host": np.tile(names, len(steps) // hosts)} if hosts > 1 else data


def events(random, days, rate):
    """Requests that arrive by chance, at `rate(hour)` rows an hour since the start, from eight services."""
    minutes = np.arange(int(days * 1440))
    minutes = np.repeat(minutes, random.poisson(rate(minutes / 60) / 60 + 0 * minutes))
    count, service = len(minutes), random.integers(8, size=len(minutes))
    return {
        "ts": START + (np.sort(minutes + random.random(count)) * 60e6).astype("m8[us]"),
        "service": np.array([f"s{number}" for number in range(8)], object)[service],
        "status": random.choice(["200", "304", "404"], count, p=[0.9, 0.08, 0.02]).astype(object),
        "latency_ms": 10 * 1.5**service * random.lognormal(0, 0.2, count),
    }


def hours(data):
    return (data["ts"] - START) / np.timedelta64(1, "h")


def during(data, start, stop):
    """Which rows lie between two hours since the start."""
    return (hours(data) >= start) & (hours(data) < stop)


def rows_of(data, which):
    return {name: column[which] for name, column in data.items()}


def mixed(data, more):
    """Two streams as one, in the order of time."""
    both = {name: np.concatenate([column, more[name]]) for name, column in data.items()}
    return rows_of(both, np.argsort(both["ts"], kind="stable"))


def hour_of(moment):
    return (np.datetime64(moment[:-1]) - START) / np.timedelta64(1, "h")


def where(group):
    return {item["column"]: item["value"] for item in group["where"]}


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
    return Run(rows["score"].to_numpy(), rows["group"].fill_null(-1).to_numpy(), alerts, engine.anomalies(), engine)
