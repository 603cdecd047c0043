"""Rows a second from each file format: Arrow's reader alone, the source, a whole run, and the writers.

python benchmarks/files.py [--rows N] [--formats csv,jsonl] [--folder DIR]
python benchmarks/files.py --logs        the source alone, on each kind of log
python benchmarks/files.py --many 100000  the cost of one more file, after so many were read and deleted
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from common import as_table, best_of, blobs

from birchstream_connectors import open_sink, open_source
from birchstream_connectors.source import BULK, advance

READERS = {
    "parquet": lambda path: pq.ParquetFile(path).iter_batches(),
    "csv": pyarrow.csv.open_csv,
    "jsonl": pyarrow.json.open_json,
}

LOGS = {
    "access": '10.0.{n}.7 - - [{time:%d/%b/%Y:%H:%M:%S} +0000] "GET /item/{n}?page=2 HTTP/1.1" 200 {n}0 '
    '"https://shop.example/" "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0"',
    "syslog": "{time:%b %d %H:%M:%S} web-{n} sshd[{n}]: Connection closed by authenticating user root 10.0.{n}.7",
    "logfmt": 'ts={time:%Y-%m-%dT%H:%M:%SZ} level=info msg="request served" path=/item/{n} status=200 ms={n}.5',
    "messages": "{time:%Y-%m-%d %H:%M:%S},250 INFO Received block blk_{n} of size {n}0 from /10.0.{n}.7",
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


def logs(folder: Path, rows: int, repeats: int) -> None:
    chance, start = random.Random(0), datetime(2026, 3, 14)
    for kind, line in LOGS.items():
        path = folder / f"{kind}.log"
        block = (line.format(n=chance.randrange(256), time=start + timedelta(seconds=i)) for i in range(10_000))
        path.write_text("".join(f"{text}\n" for text in block) * (rows // 10_000))

        def read(path: Path = path) -> None:
            assert sum(chunk.table.num_rows for chunk in open_source(path).read({})) == rows // 10_000 * 10_000

        print(f"{kind:8} million rows a second: {rows / best_of(repeats, read=read)[0]['read'] / 1e6:.2f}", flush=True)


def many(folder: Path, count: int) -> None:
    """Files come a thousand at a time. Checkpoints write the small positions, and the bulky ones that have changed."""
    positions: dict[str, object] = {}
    for first in range(0, count + 1, 1000):
        paths = [folder / f"{number}.jsonl" for number in range(first, first + 1000)]
        for path in paths:
            path.write_text("".join(f'{{"file":{path.stem},"row":{row}}}\n' for row in range(20)))
        began = time.process_time()
        for chunk in open_source(folder).read(dict(positions)):
            advance(positions, chunk.positions)
        milliseconds = time.process_time() - began
        if first in (0, count // 10, count):
            small = json.dumps({key: value for key, value in positions.items() if not key.startswith(BULK)})
            bulk = sum(len(str(value)) for key, value in positions.items() if key.startswith(BULK))
            sizes = f"small positions {len(small) / 1e3:.0f} kB, bulky ones {bulk / 1e6:.1f} MB"
            print(f"after {first:7,} files: {milliseconds:.2f} ms of CPU for each new one, {sizes}", flush=True)
        for path in paths:
            path.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--formats", default=",".join(READERS))
    parser.add_argument("--tasks", default="arrow,source,spoiled,run,engine,write")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the generated files here")
    parser.add_argument("--logs", action="store_true")
    parser.add_argument("--many", type=int)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.logs:
            return logs(Path(scratch), arguments.rows, arguments.repeats)
        if arguments.many:
            return many(Path(scratch), arguments.many)
    table = as_table(blobs(arguments.rows, 16).round(4))
    with tempfile.TemporaryDirectory() as scratch:
        for format in arguments.formats.split(","):
            path = Path(arguments.folder or scratch, f"blobs-{len(table)}.{format}")
            seconds = measure(table, path, arguments.tasks.split(","), arguments.repeats)
            rates = "  ".join(f"{name} {len(table) / taken / 1e6:.2f}" for name, taken in seconds.items())
            print(f"{format:8} million rows a second: {rates}", flush=True)


if __name__ == "__main__":
    main()
