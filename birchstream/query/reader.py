"""Reading a store, also while its writer runs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa

from birchstream.errors import DataError, OptionError, StoreError
from birchstream.history.layouts import in_current_layout
from birchstream.history.results import scattered
from birchstream.query.queries import Queries
from birchstream.shards.combinable import refuse_shared_records
from birchstream.shards.folder import shards_of
from birchstream.store import manifest
from birchstream.store.parts import Checkpoint, DamageError


class Store(Queries):
    """A read-only view of a store, or of several as one. Each call answers from what is newest when it starts."""

    path: Path

    def __init__(self, *paths: str | os.PathLike) -> None:
        if not paths:
            raise OptionError("Give the folder of a store.")
        self.paths = [Path(path).expanduser() for path in paths]
        self.path = self.paths[0]
        places = [os.path.realpath(path) for path in self.paths]
        if len(set(places)) < len(places):
            twice = next(path for number, path in enumerate(self.paths) if places[number] in places[:number])
            raise StoreError(f"{twice} is given twice, so the same records would count twice.")
        self._shards: dict[Path, list[Path]] = {}
        self._merged: tuple[Any, Checkpoint] | None = None
        self.newest()

    def newest(self, *kinds: str) -> Checkpoint:
        """The newest checkpoint, with its parts of these kinds held so that the writer cannot take them away."""
        return self._answer(lambda checkpoint: checkpoint, *kinds)

    def version(self) -> Any:
        """A value that changes with each checkpoint, and is cheap to get."""
        return tuple(_stamp(folder) for path in self.paths for folder in [path, *self._shards.get(path, [])])

    def labeller(self, clusters: Any = None) -> Callable[[Any], pa.Table]:
        """A function from a batch to its rows' `cluster` and `score`, by the latest clusters or by those given."""
        from birchstream.history.scoring import monitor_of

        checkpoint = self.newest("latest", "memory", "cache")
        clusters = clusters or _Fixed(checkpoint).clusters()
        if clusters.encoder is None:
            raise DataError("The store has no rows yet, so there is nothing to label by.")
        monitor = monitor_of(checkpoint, clusters.encoder)

        def label(batch: Any) -> pa.Table:
            tables = [pa.schema([("cluster", pa.int64()), ("score", pa.float64())]).empty_table()]
            for encoded, count in clusters.encoder.encode_all(batch):
                rows, nulls = encoded.rows, encoded.nulls
                found = clusters.summary.predict(rows, nulls), monitor.score(rows, nulls=nulls)
                tables.append(
                    pa.table([scattered(each, encoded.kept, count) for each in found], tables[0].schema.names)
                )
            return pa.concat_tables(tables)

        return label

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        """A store holds nothing open between calls."""

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        while True:
            version = self.version()
            try:
                checkpoint = self._checkpoint(version)
                for part in checkpoint.of_kind(*kinds):
                    part.hold()
                return question(checkpoint)
            except DamageError:
                if self.version() == version:
                    raise

    def _checkpoint(self, version: Any) -> Checkpoint:
        """A merge takes work, so it is kept until a store changes."""
        if (merged := self._merged) and merged[0] == version:
            return merged[1]
        stores = {str(path): self._read(path) for path in self.paths}
        if len(stores) == 1 and not self._shards[self.path]:
            return stores[str(self.path)]
        refuse_shared_records(stores)
        checkpoint = stores[str(self.path)] if len(stores) == 1 else _merged(stores)
        self._merged = version, checkpoint
        return checkpoint

    def _read(self, path: Path) -> Checkpoint:
        checkpoint = _current(path)
        shards = self._shards[path] = shards_of(path, checkpoint)
        if not shards:
            return checkpoint
        return _merged({str(shard): _current(shard) for shard in shards}, checkpoint)


class _Fixed(Queries):
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        return question(self._checkpoint)


def _current(folder: Path) -> Checkpoint:
    return in_current_layout(manifest.read(folder / manifest.CURRENT))


def _merged(stores: dict[str, Checkpoint], record: Checkpoint | None = None) -> Checkpoint:
    from birchstream.shards.merge import Merged  # It loads numba, which one store's status does without.

    return Merged(stores, record)


def _stamp(folder: Path) -> tuple[int, int, int] | None:
    try:
        found = (folder / manifest.CURRENT).stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def open(*paths: str | os.PathLike) -> Store:
    """Open a store, or a Dask run's folder of shards, for reading. Several given together answer as one."""
    return Store(*paths)
