"""Rows a second from each file format: Arrow's reader alone, the source, a whole run, and the writers.

python benchmarks/files.py [--rows N] [--formats csv,jsonl] [--folder DIR]
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from common import as_table, best_of, blobs

from birchstream_connectors import open_sink, open_source

READERS = {
    "parquet": lambda path: pq.ParquetFile(path).iter_batches(),
    "csv": pyarrow.csv.open_csv,
    "jsonl": pyarrow.json.open_json,
}


def write(table: pa.Table, path: Path) -> None:
    with open_sink(path) as sink:
        sink.write(table)


def spoil(path: Path) -> Path:
    """A copy in which every hundredth line is cut short."""
    spoiled = path.with_stem(f"{path.stem}-spoiled")
    if not spoiled.exists():
        with path.open("rb") as lines, spoiled.open("wb") as out:
            out.writelines(line[:20] + b"\n" if index % 100 == 99 else line for index, line in enumerate(lines))
    return spoiled


def measure(table: pa.Table, path: Path, tasks: list[str], repeats: int) -> dict[str, float]:
    format = path.suffix[1:]
    if not path.exists():
        write(table, path)

    def read(path: Path) -> None:
        assert sum(chunk.table.num_rows + chunk.rejected.num_rows for chunk in open_source(path).read({})) == len(table)

    def engine(feed: Callable[..., object]) -> None:
        from birchstream import Engine

        with tempfile.TemporaryDirectory() as store, Engine(store) as running:
            feed(running)

    chosen: dict[str, Callable[[], object]] = {
        "arrow": lambda: sum(batch.num_rows for batch in READERS[format](path)),
        "source": lambda: read(path),
        "run": lambda: engine(lambda running: running.run(str(path))),
        "engine": lambda: engine(lambda running: [running.ingest(batch) for batch in table.to_batches(65_536)]),
        "write": lambda: write(table, path.with_stem("written")),
    }
    if format != "parquet" and "spoiled" in tasks:
        spoiled = spoil(path)
        chosen["spoiled"] = lambda: read(spoiled)
    return best_of(repeats, **{name: chosen[name] for name in tasks if name in chosen})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--formats", default=",".join(READERS))
    parser.add_argument("--tasks", default="arrow,source,spoiled,run,engine,write")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the generated files here")
    arguments = parser.parse_args()
    table = as_table(blobs(arguments.rows, 16).round(4))
    with tempfile.TemporaryDirectory() as scratch:
        for format in arguments.formats.split(","):
            path = Path(arguments.folder or scratch, f"blobs-{len(table)}.{format}")
            seconds = measure(table, path, arguments.tasks.split(","), arguments.repeats)
            rates = "  ".join(f"{name} {len(table) / taken / 1e6:.2f}" for name, taken in seconds.items())
            print(f"{format:8} million rows a second: {rates}", flush=True)


if __name__ == "__main__":
    main()
