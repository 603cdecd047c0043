"""Pictures of a store, as files."""

import os
from typing import Any

from birchstream.history.queries import Queries


def save(store: Queries, path: str | os.PathLike, kind: str = "map", **query: Any) -> None:
    """Write the map, timeline, dendrogram or k curve. The file's ending gives the format."""
    store.plot(kind, path, **query)
