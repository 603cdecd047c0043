"""Sources and sinks: Arrow batches with positions. They know nothing of clustering.

Each name loads when it is first used, so that a command line can show its flags without importing Arrow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from birchstream_connectors.files.shares import overlap as overlap
    from birchstream_connectors.frames import batches as batches
    from birchstream_connectors.options import SourceOptions as SourceOptions
    from birchstream_connectors.sinks import Sink as Sink
    from birchstream_connectors.sinks import open_sink as open_sink
    from birchstream_connectors.source import Chunk as Chunk
    from birchstream_connectors.source import Source as Source
    from birchstream_connectors.source import SourceError as SourceError
    from birchstream_connectors.sources import open_source as open_source
    from birchstream_connectors.sources import split_source as split_source

_EXPORTS = {
    "files.shares": ("overlap",),
    "frames": ("batches",),
    "options": ("SourceOptions",),
    "sinks": ("Sink", "open_sink"),
    "source": ("Chunk", "Source", "SourceError"),
    "sources": ("open_source", "split_source"),
}
__all__ = [name for names in _EXPORTS.values() for name in names]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
