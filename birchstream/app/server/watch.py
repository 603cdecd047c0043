"""How a store's writer is doing: for the dashboard's banner, and for Prometheus."""

import time
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from birchstream.app.server.memo import Memo

_MISSED, _GRACE_SECONDS = 3, 10
"""A running writer has stalled when it is this many checkpoints late, and this much more."""

_COUNTERS = {
    "rows_read": "Rows read from the source.",
    "rows_accepted": "Rows learned.",
    "rows_rejected": "Rows that could not be used.",
}
_GAUGES = {
    "lag": "Messages in the source that are not read yet, if the source can tell.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
    "writer_running": "1 unless the writer has closed the store.",
    "writer_stalled": "1 if a running writer has stopped checkpointing.",
    "clusters": "Clusters at the last checkpoint.",
    "leaves": "Leaf entries in the tree.",
    "open_anomaly_groups": "Anomaly groups that are still open.",
}


def state(facts: dict[str, Any]) -> dict[str, Any]:
    """From a checkpoint's facts. `state` is problem, stalled, empty, warming_up, live or closed: the first to hold."""
    status, writer = facts["status"], facts["writer"]
    age = max(0.0, time.time() - datetime.fromisoformat(writer["checkpoint_time"]).timestamp())
    running = writer["state"] == "running"
    stalled = running and age > _MISSED * writer["checkpoint_every"] + _GRACE_SECONDS
    holds = {
        "problem": status["problem"],
        "stalled": stalled,
        "empty": not status["rows_accepted"],
        "warming_up": status["warming_up"],
        "live": running,
        "closed": True,
    }
    return {name: status[name] for name in (*_COUNTERS, "leaves", "clock", "problem")} | {
        "state": next(name for name in holds if holds[name]),
        "lag": writer["lag"],
        "checkpoint_age_seconds": age,
        "writer_running": running,
        "writer_stalled": stalled,
        "open_anomaly_groups": status["open_groups"],
    }


class Metrics(Collector):
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def collect(self) -> Iterator[Metric]:
        values = state(self._memo.facts())
        values["clusters"] = 0 if values["problem"] else len(self._memo.clusters())
        for family, names in (CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES):
            for name, meaning in names.items():
                yield family(f"birchstream_{name}", meaning, value=values[name])
