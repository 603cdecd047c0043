"""Where labelled rows and alerts go."""

import os
from typing import Any, Protocol, Self

import pyarrow as pa

from birchstream_connectors import kafka
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.sinks.file_sink import FileSink


class Sink(Protocol):
    """Takes either tables or alerts. Leaving its `with` block by an exception leaves no table file behind."""

    def write(self, table: pa.Table) -> None:
        """Add rows. Their columns and types may differ from those before."""

    def send(self, records: list[dict[str, Any]]) -> None:
        """Append alerts, each as a JSON object."""

    def flush(self) -> None:
        """Return once the alerts sent so far are durable."""

    def close(self) -> None:
        """Finish. A table file appears only now, and whole."""

    def __enter__(self) -> Self: ...

    def __exit__(self, failure: Any, error: Any, traceback: Any, /) -> None: ...


def open_sink(target: str | os.PathLike[str], options: SourceOptions | None = None, format: str | None = None) -> Sink:
    """Open a file, a URL, "-" or a kafka:// topic. The format is the extension's, and JSON Lines for "-"."""
    target = os.fspath(target)
    if target.startswith("kafka://"):
        return kafka.KafkaSink(target, options or SourceOptions())
    return FileSink(target, format)
