"""A file, or standard output, that takes tables or alerts."""

import json
import lzma
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.cells import SPELLED_NUMBERS, plain_value
from birchstream_connectors.files.formats import CODEC_SUFFIXES, FORMATS, extension
from birchstream_connectors.locations import locate
from birchstream_connectors.sinks.writers import WRITERS, Writer
from birchstream_connectors.source import SourceError
from birchstream_connectors.tables import plain, slices


class FileSink:
    """Tables go to a hidden draft, which takes the target's name on `close`. Alerts are appended at once."""

    def __init__(self, target: str, format: str | None = None) -> None:
        self._target, self._location = target, locate(target)
        self._path = path = Path(os.path.realpath(self._location.path))
        local = not self._location.origin
        self._direct = target == "-" or (local and os.path.exists(target) and not path.is_file() and not path.is_dir())
        if local and not self._direct and (path.is_dir() or not path.parent.is_dir()):
            raise SourceError(f"cannot write {path}: " + ("it is a folder" if path.is_dir() else "no such folder"))
        by_name = (name for name in WRITERS if extension(self._location.path) in FORMATS[name].extensions)
        self._format = format or next(by_name, "jsonl" if self._direct else None)
        self._resources = ExitStack()
        self._folder: Path | None = None
        self._drafts: list[tuple[Path, Writer]] = []
        self._stream: IO[bytes] | None = None
        self._writer: Writer | None = None

    def write(self, table: pa.Table) -> None:
        for index, field in enumerate(table.schema if self._format in ("parquet", "jsonl") else ()):
            if field.metadata == SPELLED_NUMBERS:
                table = table.set_column(index, field.name, pc.ascii_trim_whitespace(table[index]).cast(pa.float64()))
        with self._reporting():
            table = plain(table)
            if self._writer is None:
                self._writer = self._start(table.schema)
            elif (schema := self._writer.needs(table)) is not None:
                if self._direct:
                    raise SourceError("the columns changed after output began: write to a file, or as JSON Lines")
                self._writer = self._start(schema)
            for part in slices(table):
                self._writer.write(part)

    def send(self, records: list[dict[str, Any]]) -> None:
        if self._location.origin:
            raise SourceError(
                f"cannot append to {self._location.name(self._location.path)}: send alerts to a local file or a topic"
            )
        lines = "".join(json.dumps(record, default=plain_value) + "\n" for record in records).encode()
        with self._reporting():
            if self._stream is None and self._direct:
                self._stream = self._open_direct()
            elif self._stream is None:
                self._stream = stream = self._resources.enter_context(self._path.open("a+b"))
                stream.seek(max(0, stream.tell() - 1))
                if stream.read(1) not in (b"", b"\n"):  # a crash cut the last line short
                    lines = b"\n" + lines
            self._stream.write(lines)
            self._stream.flush()

    def flush(self) -> None:
        """Make the alerts sent so far durable."""
        if self._stream is not None and not self._stream.closed:
            with self._reporting():
                self._stream.flush()
                if not self._direct:
                    os.fsync(self._stream.fileno())

    def close(self) -> None:
        with self._reporting(), self._resources:
            writer, self._writer = self._writer, None
            if writer is not None and len(self._drafts) > 1:
                drafts = list(self._drafts)
                self._finish(writer)
                writer = self._start(writer.schema)
                for path, old in drafts:
                    for batch in old.read_back(path):
                        writer.write(pa.Table.from_batches([batch]))
            if writer is not None:
                writer.finish()
            self.flush()
            if writer is not None and not self._direct:
                self._publish(self._drafts[-1][0])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.close()
            return
        writer, self._writer = self._writer, None
        with suppress(OSError), self._resources:
            if writer is not None:
                writer.finish()

    def _start(self, schema: pa.Schema) -> Writer:
        if self._format not in WRITERS:
            raise SourceError(
                f"cannot tell a format from the name {self._path.name}: end it in .parquet, .csv, .tsv or .jsonl"
            )
        if self._direct:
            self._stream = self._open_direct()
            return WRITERS[self._format](self._stream, schema)
        if self._writer is not None:
            self._finish(self._writer)
        if self._folder is None:
            beside = None if self._location.origin else self._path.parent
            self._folder = Path(
                self._resources.enter_context(tempfile.TemporaryDirectory(prefix=".draft-", dir=beside))
            )
        path = self._folder / str(len(self._drafts))
        self._stream = self._resources.enter_context(path.open("wb"))
        self._drafts.append((path, WRITERS[self._format](self._stream, schema)))
        return self._drafts[-1][1]

    def _finish(self, writer: Writer) -> None:
        writer.finish()
        if self._stream is not None:
            self._stream.close()

    def _open_direct(self) -> IO[bytes]:
        sys.stdout.flush()
        return sys.stdout.buffer if self._target == "-" else self._resources.enter_context(open(self._target, "ab"))

    def _publish(self, draft: Path) -> None:
        if codec := CODEC_SUFFIXES.get(self._path.suffix[1:].lower()):
            packed = draft.with_suffix(".packed")
            sink = lzma.open(packed, "wb") if codec == "xz" else pa.output_stream(packed, codec)  # noqa: SIM115
            with sink, draft.open("rb") as source:
                shutil.copyfileobj(source, sink, 1 << 20)
            draft = packed
        if self._location.origin:
            with (
                draft.open("rb") as source,
                self._location.filesystem.open_output_stream(self._location.path, None) as sink,
            ):
                shutil.copyfileobj(source, sink, 1 << 20)
            return
        if self._path.exists():
            shutil.copymode(self._path, draft)
        draft.replace(self._path)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise  # the reader has seen enough, which a command line takes quietly
        except (OSError, pa.ArrowException) as error:
            raise self._location.failure("write", self._location.path, error) from None
