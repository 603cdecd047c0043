"""The formats that tables are written in."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from birchstream_connectors.cells import as_json, csv_lines, joined
from birchstream_connectors.limits import MAX_RECORD_BYTES
from birchstream_connectors.records import unpack
from birchstream_connectors.schemas import conformed, widened


class Writer(Protocol):
    schema: pa.Schema

    def needs(self, table: pa.Table) -> pa.Schema | None:
        """The schema that the file would have to start again with to take `table`, if it cannot as it is."""

    def write(self, table: pa.Table) -> None: ...

    def finish(self) -> None: ...

    def read_back(self, path: Path) -> Iterator[pa.RecordBatch]:
        """The rows of the finished file, for a writer with a wider schema."""


class ParquetWriter:
    def __init__(self, stream: IO[bytes], schema: pa.Schema) -> None:
        self.schema = widened(pa.schema([]), schema)
        floats = [field.name for field in self.schema if pa.types.is_floating(field.type)]
        dictionaries = [name for name in self.schema.names if name not in floats]
        self._writer = pq.ParquetWriter(stream, self.schema, use_dictionary=dictionaries)

    def needs(self, table: pa.Table) -> pa.Schema | None:
        schema = widened(self.schema, table.schema)
        return None if schema == self.schema else schema

    def write(self, table: pa.Table) -> None:
        self._writer.write_table(conformed(table, self.schema))

    def finish(self) -> None:
        self._writer.close()

    def read_back(self, path: Path) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, pre_buffer=False) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group).to_batches()


class CsvWriter:
    delimiter = ","

    def __init__(self, stream: IO[bytes], schema: pa.Schema) -> None:
        self._stream, self.schema, self._names = stream, schema, schema.names
        self._emit([pa.array([name]) for name in self._names])

    def needs(self, table: pa.Table) -> pa.Schema | None:
        names = dict.fromkeys(self._names + table.schema.names, pa.string())
        return pa.schema(names) if len(names) > len(self._names) else None

    def write(self, table: pa.Table) -> None:
        names = set(table.schema.names)
        self._emit([table[name] if name in names else pa.nulls(table.num_rows) for name in self._names])

    def finish(self) -> None:
        pass

    def read_back(self, path: Path) -> Iterator[pa.RecordBatch]:
        if self._names:
            read = pyarrow.csv.ReadOptions(
                column_names=self._names, skip_rows_after_names=1, block_size=2 * MAX_RECORD_BYTES
            )
            parse = pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False
            )
            convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string()))
            with pyarrow.csv.open_csv(path, read, parse, convert) as reader:
                yield from reader

    def _emit(self, columns: list[Any]) -> None:
        if columns:
            self._stream.write(unpack(csv_lines(columns, self.delimiter))[0].data)


class TsvWriter(CsvWriter):
    delimiter = "\t"


class JsonWriter:
    def __init__(self, stream: IO[bytes], schema: pa.Schema) -> None:
        self._stream, self.schema = stream, schema

    def needs(self, table: pa.Table) -> None:
        return None

    def write(self, table: pa.Table) -> None:
        for batch in table.combine_chunks().to_batches():
            self._stream.write(unpack(joined(as_json(batch.to_struct_array()), "\n"))[0].data)

    def finish(self) -> None:
        pass

    def read_back(self, path: Path) -> Iterator[pa.RecordBatch]:
        raise AssertionError("JSON Lines take any schema, so a file never starts again")


WRITERS: dict[str, Callable[[IO[bytes], pa.Schema], Writer]] = {
    "parquet": ParquetWriter,
    "csv": CsvWriter,
    "tsv": TsvWriter,
    "jsonl": JsonWriter,
}
