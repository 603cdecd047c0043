"""How a store's writer is doing: for `status`, the dashboard's banner and Prometheus."""

import time
from datetime import datetime
from typing import Any

_MISSED, _GRACE_SECONDS = 3, 10
"""A running writer has stalled when it is this many checkpoints late, and this much more."""

WORDS = {
    "failed": "failed",
    "problem": "problem",
    "closed": "finished",
    "stalled": "stalled",
    "source_unreachable": "source unreachable",
    "empty": "waiting for rows",
    "warming_up": "warming up",
    "live": "live",
}
"""The states as people read them. A store is in the first that holds."""


def state(facts: dict[str, Any]) -> dict[str, Any]:
    """From a checkpoint's facts."""
    status, writer = facts["status"], facts["writer"]
    age = max(0.0, time.time() - datetime.fromisoformat(writer["checkpoint_time"]).timestamp())
    running = writer["state"] == "running"
    holds = {
        "failed": writer["state"] == "failed",
        "problem": bool(status["problem"]),
        "closed": not running,
        "stalled": running and age > _MISSED * writer["checkpoint_every"] + _GRACE_SECONDS,
        "source_unreachable": running and bool(status["trouble"]),
        "empty": not status["rows_accepted"],
        "warming_up": status["warming_up"],
        "live": True,
    }
    kept = "rows_read", "rows_accepted", "rows_rejected", "leaves", "clock", "problem", "warming_up", "lost"
    return {name: status[name] for name in kept} | {
        "state": next(name for name in WORDS if holds[name]),
        "error": writer.get("error"),
        "trouble": status["trouble"] if running else None,
        "lag": writer["lag"],
        "checkpoint_age_seconds": age,
        "writer_running": running,
        "writer_stalled": holds["stalled"],
        "writer_failed": holds["failed"],
        "source_unreachable": holds["source_unreachable"],
        "open_anomaly_groups": status["open_groups"],
    }
