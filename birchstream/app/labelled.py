"""Rows with their labels, and outputs for them that a run can flush at each checkpoint and add to when it resumes."""

import contextlib
import csv
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from birchstream.errors import OptionError
from birchstream_connectors import Sink, SourceOptions, open_sink
from birchstream_connectors.limits import MAX_RECORD_BYTES
from birchstream_connectors.sinks.writers import JsonWriter


class Output(Protocol):
    def write(self, table: pa.Table) -> None: ...

    def flush(self) -> None:
        """Return once the rows so far would survive a crash."""


def beside(rows: pa.Table, labels: pa.Table) -> pa.Table:
    """The rows' columns and then the labels'. The labels keep their names, so a column that has one gives way."""
    names = rows.schema.names
    for place, name in enumerate(names):
        if name in labels.schema.names:
            while names[place] in rows.schema.names + labels.schema.names:
                names[place] = f"source_{names[place]}"
            warnings.warn(f"The source's column {name!r} is written as {names[place]!r}.", stacklevel=1)
    return pa.table(rows.columns + labels.columns, names + labels.schema.names)


@contextlib.contextmanager
def open_labelled(target: str, options: SourceOptions) -> Iterator[Output]:
    path = Path(target).expanduser()
    if target == "-" or target.startswith("kafka://") or path.is_fifo() or path.is_char_device():
        with open_sink(target, options) as sink:
            yield sink
    elif "://" in target:
        raise OptionError("labelled: a run cannot add to a URL; give a local file or folder, - or a kafka:// topic")
    elif not path.absolute().parent.is_dir():
        raise OptionError(f"labelled: there is no folder {path.parent}")
    elif target.endswith(("/", os.sep)) or path.is_dir():
        with contextlib.closing(_Parts(path)) as parts:
            yield parts
    elif path.suffix in (".jsonl", ".ndjson"):
        with contextlib.closing(_Lines(path)) as lines:
            yield lines
    elif path.suffix in (".parquet", ".csv", ".tsv"):
        try:
            next(_read_back(path), None)
        except (pa.ArrowException, ValueError, csv.Error):
            raise OptionError(f"labelled: rows cannot be added to {path}, which is not a {path.suffix} file") from None
        parts = _Parts(path.with_name(f"{path.name}.parts"))
        try:
            with contextlib.closing(parts):
                yield parts
        finally:
            parts.join_into(path)
    else:
        raise OptionError("labelled: end the name in .parquet, .csv, .tsv or .jsonl, or in / for a folder")


class _Lines:
    """A JSON Lines file, which can grow in place."""

    def __init__(self, path: Path) -> None:
        self._stream = stream = path.open("a+b")
        self.write = JsonWriter(stream, pa.schema([])).write
        # A crash may have cut the last line short. Its row was not checkpointed, so it comes again.
        start = stream.seek(max(0, stream.tell() - MAX_RECORD_BYTES))
        tail = stream.read()
        if tail and not tail.endswith(b"\n"):
            last = tail.rpartition(b"\n")[2]
            if last.startswith(b"{") and not last.rstrip().endswith(b"}"):
                stream.truncate(start + len(tail) - len(last))
            else:
                stream.write(b"\n")

    def flush(self) -> None:
        self._stream.flush()
        os.fsync(self._stream.fileno())

    def close(self) -> None:
        self._stream.close()


class _Parts:
    """A folder with a Parquet file for each checkpoint, since such a file is unreadable until it is finished."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sink: Sink | None = None
        self._number = max((int(path.stem.removeprefix("part-")) for path in self._files()), default=0)

    def write(self, table: pa.Table) -> None:
        if self._sink is None:
            self._folder.mkdir(exist_ok=True)
            self._number += 1
            self._sink = open_sink(self._folder / f"part-{self._number:09}.parquet")
        self._sink.write(table)

    def flush(self) -> None:
        sink, self._sink = self._sink, None
        if sink is not None:
            sink.close()

    def close(self) -> None:
        """Drop the rows that no checkpoint holds: the next run reads them again."""
        if self._sink is not None:
            self._sink.__exit__(InterruptedError, None, None)

    def join_into(self, path: Path) -> None:
        """Move the rows to the end of one file."""
        if not (files := self._files()):
            return
        if len(files) == 1 and path.suffix == ".parquet" and not path.exists():
            files[0].replace(path.resolve())
        else:
            with open_sink(path) as sink:
                for file in [path, *files]:
                    for batch in _read_back(file):
                        sink.write(pa.Table.from_batches([batch]))
            for file in files:
                file.unlink()
        with contextlib.suppress(OSError):
            self._folder.rmdir()

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob(f"part-{'[0-9]' * 9}.parquet"))


def _read_back(path: Path) -> Iterator[pa.RecordBatch]:
    """A file's rows as they were written: no cell of a text file is read as a number or a time."""
    if not path.exists() or not path.stat().st_size:
        return
    if path.suffix == ".parquet":
        with pq.ParquetFile(path, pre_buffer=False) as file:
            yield from file.iter_batches()
        return
    delimiter = "," if path.suffix == ".csv" else "\t"
    with path.open(encoding="utf-8-sig", newline="") as text:
        names = next(csv.reader(text, delimiter=delimiter), [])
    with pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(block_size=2 * MAX_RECORD_BYTES),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ) as reader:
        yield from reader
