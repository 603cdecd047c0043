"""Kafka topics as a source and as a sink. The client library loads only when one is used."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from birchstream_connectors.kafka.options import KafkaOptions

if TYPE_CHECKING:
    from birchstream_connectors.kafka.cluster import partitions_of
    from birchstream_connectors.kafka.sink import KafkaSink
    from birchstream_connectors.kafka.source import KafkaSource

__all__ = ["KafkaOptions", "KafkaSink", "KafkaSource", "partitions_of"]

_MODULES = {"KafkaSink": "sink", "KafkaSource": "source", "partitions_of": "cluster"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
