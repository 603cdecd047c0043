"""Scoring rows by a checkpoint, outside its writer."""

from typing import TYPE_CHECKING, Any

from birchstream.anomaly import Monitor
from birchstream.history.summary import NOISE, Summary
from birchstream.store.packing import unpack
from birchstream.store.parts import Checkpoint, Part

if TYPE_CHECKING:
    from birchstream.encoding import Encoder

CACHE_VERSION = [2, 3]
"""Of the tree's arrays, and of the monitor's. Raise one when they change, and stores will rebuild their caches."""


def usable_cache(checkpoint: Checkpoint) -> Part | None:
    """The part with the writer's working arrays, unless it is missing or of another version."""
    return next((part for part in checkpoint.of_kind("cache") if part.facts["version"] == CACHE_VERSION), None)


def cache_of(checkpoint: Checkpoint) -> dict[str, Any] | None:
    return unpack(part.table()) if (part := usable_cache(checkpoint)) else None


def monitor_of(checkpoint: Checkpoint, encoder: "Encoder") -> Monitor:
    """The writer's own monitor or, without its cache, one whose baseline is the latest entries that are not noise."""
    if cache := cache_of(checkpoint):
        return Monitor.from_state(encoder, cache["monitor"])
    latest = Summary.of(checkpoint.of_kind("latest")[0])
    usual = latest.features[latest.labels != NOISE]
    monitor = Monitor(encoder, sensitivity=checkpoint.facts["options"]["sensitivity"], timed=False)
    monitor.calibrate(usual, latest.scale, max(len(usual), round(usual.weight.sum() / latest.unit)))
    return monitor
