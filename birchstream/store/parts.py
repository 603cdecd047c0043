"""The pieces of a checkpoint: immutable tables, in memory or in a checksummed file."""

import contextlib
import copy
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from birchstream._kernels.threads import together
from birchstream.errors import StoreError
from birchstream.units.times import as_datetime, iso

_PARQUET = {"frames", "series", "anomalies", "anomaly_rows", "open", "changes", "rejected"}
"""The kinds that users may query with other tools. The others are only ever read whole, and so are Arrow IPC."""


class DamageError(StoreError):
    """A file of a store is missing or is not what was written."""

    def __init__(self, message: str, part: "Part | None" = None) -> None:
        super().__init__(message)
        self.part = part


class Part:
    """A table of some `kind`, with a few JSON `facts` by which it can be chosen unread."""

    def __init__(self, kind: str, table: pa.Table | None, **facts: Any) -> None:
        self.kind, self.facts = kind, facts
        self._table: pa.Table | Callable[[], pa.Table] | None = table
        self.size = 0 if table is None else table.nbytes
        """Bytes when in memory."""
        self.path: Path | None = None
        self.checksum = 0
        self._mapped: pa.Buffer | None = None
        self._source: Part | None = None
        self._convert: Callable[[pa.Table], pa.Table] | None = None

    @classmethod
    def on_demand(cls, kind: str, make: Callable[[], pa.Table], size: int, **facts: Any) -> "Part":
        """A part whose table is made only if it is read or written."""
        part = cls(kind, None, **facts)
        part._table, part.size = make, size
        return part

    @classmethod
    def made_from(cls, source: "Part", make: Callable[["Part"], pa.Table]) -> "Part":
        """A part that `make` derives from another each time it is read, so that many can be listed in little memory."""
        part = cls.on_demand(source.kind, partial(make, source), source.size, **source.facts)
        part._source = source
        return part

    @classmethod
    def listed(cls, folder: Path, entry: dict[str, Any]) -> "Part":
        """The part that a manifest's entry describes."""
        part = cls(entry["kind"], None, **entry["facts"])
        part.path, part.size, part.checksum = folder / Path(entry["file"]).name, entry["size"], entry["crc32c"]
        return part

    def read_through(self, convert: Callable[[pa.Table], pa.Table] | None, **facts: Any) -> "Part":
        """The same stored table with more facts, which `table` hands out converted."""
        part = copy.copy(self)
        part._convert, part.facts = convert, self.facts | facts
        return part

    @property
    def origin(self) -> Path | None:
        """The file that the table is read from."""
        return self.path if self._source is None else self._source.origin

    def entry(self) -> dict[str, Any]:
        assert self.path is not None
        file = f"{self.path.parent.name}/{self.path.name}"
        return {"kind": self.kind, "file": file, "size": self.size, "crc32c": self.checksum, "facts": self.facts}

    def hold(self) -> None:
        """Map the file now, so that it stays readable after a writer deletes it."""
        if self._source is not None:
            self._source.hold()
        elif self.path is not None and self._mapped is None:
            self._mapped = self._map()

    def content(self) -> pa.Buffer:
        """The file's bytes, checked."""
        data = self._map() if self._mapped is None else self._mapped
        if crc32c.crc32c(data) != self.checksum:
            raise self._damage("is damaged: its checksum is not the manifest's")
        return data

    def verify(self) -> None:
        """Raise DamageError unless the table can be read."""
        if self._source is not None:
            self._source.verify()
        elif self.path is not None:
            self.content()

    def table(self) -> pa.Table:
        return self._stored() if self._convert is None else self._convert(self._stored())

    def _stored(self) -> pa.Table:
        if (table := self._table) is not None:
            return table() if callable(table) else table
        if self.kind not in _PARQUET:
            return pa.ipc.open_file(self.content()).read_all()
        # Arrow's threads may free a Python extension type as the interpreter exits, which aborts the process.
        return pq.ParquetFile(pa.BufferReader(self.content())).read(use_threads=False)

    def write(self, folder: Path) -> None:
        """Move the table to a new file. It is durable only after `sync`."""
        table, stream = self._stored(), pa.BufferOutputStream()
        if self.kind not in _PARQUET:
            options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
            with pa.ipc.new_file(stream, table.schema, options=options) as writer:
                writer.write_table(table)
        else:
            # Dictionaries pay where features repeat their keys' codes. Plain measurements do not repeat.
            keyed = self.kind == "frames" and any(name.startswith("counts:") for name in table.column_names)
            statistics = ["start", "end"] if self.kind == "frames" else True
            pq.write_table(table, stream, compression="zstd", use_dictionary=keyed, write_statistics=statistics)
        data = stream.getvalue()
        path = folder / f"{self.kind}-{uuid.uuid4().hex[:16]}.{'parquet' if self.kind in _PARQUET else 'arrow'}"
        try:
            path.write_bytes(data)
        except OSError:
            with contextlib.suppress(OSError):
                path.unlink()
            raise
        self.path, self.checksum, self._table, self._source = path, crc32c.crc32c(data), None, None

    def _map(self) -> pa.Buffer:
        try:
            with pa.memory_map(os.fspath(self.path or "")) as file:
                return file.read_buffer()
        except FileNotFoundError:
            raise self._damage("is missing") from None

    def _damage(self, what: str) -> DamageError:
        if self.kind == "frames":
            start, end = (iso(as_datetime(self.facts[edge])) for edge in ("start", "end"))
            what += f". It holds history from {start} to {end}. Restore it, or the next run will report it as lost"
        return DamageError(f"{self.path} {what}", self)


@dataclass
class Checkpoint:
    """Everything that a query or a restart needs."""

    facts: dict[str, Any]
    parts: list[Part] = field(default_factory=list)

    def of_kind(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]


def write_all(parts: Iterable[Part], folder: Path, threads: int) -> None:
    """Move the tables that are only in memory to files."""
    together([partial(part.write, folder) for part in parts if part.path is None], threads)


def joined(parts: Iterable[Part], schema: pa.Schema) -> pa.Table:
    """The columns of `schema` from all the parts."""
    tables = (part.table().select(schema.names).cast(schema) for part in parts)
    return pa.concat_tables([pa.Table.from_batches([], schema), *tables])
