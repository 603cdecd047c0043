"""The routes that say how the writer is doing: for the dashboard's banner, and for Prometheus."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from birchstream.app import answers, health
from birchstream.app.server.memo import Memo
from birchstream.app.server.responses import as_response

_COUNTERS = {
    "rows_read": "Rows read from the source.",
    "rows_accepted": "Rows learned.",
    "rows_rejected": "Rows that could not be used.",
}
_GAUGES = {
    "lag": "Messages in the source that are not read yet, if the source can tell.",
    "checkpoint_age_seconds": "Time since the last checkpoint.",
    "writer_running": "1 unless the writer has finished or failed.",
    "writer_stalled": "1 if a running writer has stopped checkpointing.",
    "writer_failed": "1 if the writer ended with an error.",
    "source_unreachable": "1 while a running writer cannot read its source.",
    "lost_parts": "Parts of the history that were damaged, and set aside.",
    "clusters": "Clusters at the last checkpoint.",
    "leaves": "Leaf entries in the tree.",
    "open_anomaly_groups": "Anomaly groups that are still open.",
}


def router(memo: Memo) -> APIRouter:
    routes = APIRouter(tags=["monitoring"])

    @routes.get("/api/state")
    def state() -> Response:
        """How the writer is doing, with the store's main counts. `version` changes whenever any answer may have."""
        facts = memo.facts()
        status, found = facts["status"], health.state(facts)
        marks = [status, facts.get("store_id"), facts["writer"].get("id"), memo.feedback_version()]
        return as_response(
            found
            | {
                "label": health.WORDS[found["state"]],
                "store": ", ".join(path.absolute().name for path in memo.store.paths),
                "timed": answers.is_timed(status),
                "has_text": any(column["role"] == "text" for column in status["columns"]),
                "flags": [column["name"] for column in status["columns"] if column["role"] == "boolean"],
                "version": f"{zlib.crc32(json.dumps(marks).encode()):08x}",
            }
        )

    @routes.get("/metrics")
    def metrics() -> Response:
        """The same in Prometheus' text format."""
        return Response(generate_latest(_Metrics(memo)), media_type=CONTENT_TYPE_LATEST)

    return routes


class _Metrics(Collector):
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    def collect(self) -> Iterator[Metric]:
        values: dict[str, Any] = health.state(self._memo.facts())
        values["clusters"] = 0 if values["problem"] else len(self._memo.clusters())
        values["lost_parts"] = len(values["lost"])
        for family, names in (CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES):
            for name, meaning in names.items():
                yield family(f"birchstream_{name}", meaning, value=values[name])
