"""Reading a store, also while its writer runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from birchstream.errors import DataError, OptionError
from birchstream.history import manifest
from birchstream.history.parts import Checkpoint, DamageError
from birchstream.history.queries import Queries
from birchstream.results import scattered
from birchstream_connectors import batches


class Store(Queries):
    """A read-only view. Each call answers from the checkpoint that is newest when it starts."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.path = Path(path).expanduser()
        self.newest()

    def newest(self, *kinds: str) -> Checkpoint:
        """The newest checkpoint, with its parts of these kinds held so that the writer cannot take them away."""
        checkpoint = manifest.read(self.path / manifest.CURRENT)
        while True:
            try:
                for part in checkpoint.of_kind(*kinds):
                    part.hold()
                return checkpoint
            except DamageError:
                checkpoint, tried = manifest.read(self.path / manifest.CURRENT), checkpoint
                if checkpoint.facts == tried.facts:
                    raise

    def version(self) -> Any:
        """A value that changes with each checkpoint, and is cheap to get."""
        try:
            found = (self.path / manifest.CURRENT).stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_size

    def labeller(self, clusters: Any = None) -> Callable[[Any], pa.Table]:
        """A function from a batch to its rows' `cluster` and `score`, by the latest clusters or by those given."""
        from birchstream.anomaly import Monitor
        from birchstream.history.columns import unpack

        checkpoint = self.newest("latest", "baseline")
        clusters = clusters or _Fixed(checkpoint).clusters()
        if clusters.encoder is None:
            raise DataError("The store has no rows yet, so there is nothing to label by.")
        monitor = Monitor.from_state(clusters.encoder, unpack(checkpoint.of_kind("baseline")[0].table()))

        def label(batch: Any) -> pa.Table:
            tables = [pa.schema([("cluster", pa.int64()), ("score", pa.float64())]).empty_table()]
            for table in batches(batch):
                encoded = clusters.encoder.encode(table, learn=False)
                found = (
                    clusters.summary.predict(encoded.rows, encoded.nulls),
                    monitor.score(encoded.rows, nulls=encoded.nulls),
                )
                tables.append(
                    pa.table([scattered(each, encoded.kept, len(table)) for each in found], tables[0].schema.names)
                )
            return pa.concat_tables(tables)

        return label

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        """A store holds nothing open between calls."""

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        return question(self.newest(*kinds))


class _Fixed(Queries):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        return question(self._checkpoint)


def open(*paths: str | os.PathLike) -> Store:
    """Open a store for reading."""
    if len(paths) != 1:
        raise OptionError("Give the folder of a store.")
    return Store(paths[0])
