"""Getting chunks to the Engine: from a caller's batch, or from a source on a thread of its own."""

import itertools
import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream_connectors import batches
from birchstream_connectors.source import Chunk, Positions, Source

_CELLS = 2**21
_MOST_ROWS = 2**17
_PREFETCH = 2


def chunks_of(batch: Any, first_row: int) -> tuple[Iterator[Chunk], bool]:
    """A caller's batch in pieces of bounded size, and whether there is more than one."""

    def pieces() -> Iterator[Chunk]:
        row = first_row
        for table in batches(batch):
            step = min(_MOST_ROWS, max(1024, _CELLS // _width(table))) if len(table) > 1024 else 1024
            for start in range(0, len(table), step):
                piece = table if len(table) <= step else table.slice(start, step)
                yield Chunk(piece, "row", np.arange(row, row + len(piece)))
                row += len(piece)

    rest = pieces()
    head = list(itertools.islice(rest, 2))
    return itertools.chain(head, rest), len(head) > 1


def prefetched(source: Source, positions: Positions, stop: threading.Event) -> Generator[Chunk]:
    """A source's chunks, read a little ahead, until `stop`. While it has none, empty chunks mark the time."""
    waiting: queue.Queue[Chunk | BaseException | None] = queue.Queue(_PREFETCH)
    done = threading.Event()

    def offer(item: Chunk | BaseException | None) -> None:
        while not done.is_set():
            try:
                return waiting.put(item, timeout=0.1)
            except queue.Full:
                continue

    def read() -> None:
        try:
            for chunk in source.read(positions):
                offer(chunk)
                if done.is_set():
                    return
            offer(None)
        except BaseException as error:
            offer(error)

    reader = threading.Thread(target=read, name="birchstream-reader", daemon=True)
    reader.start()
    try:
        while not stop.is_set():
            try:
                item = waiting.get(timeout=0.25)
            except queue.Empty:
                item = Chunk(pa.table({}))
            if isinstance(item, BaseException):
                raise item
            if item is None:
                return
            yield item
    finally:
        done.set()
        reader.join(1)


def _width(table: pa.Table) -> int:
    return max(table.num_columns, table.nbytes // 8 // len(table), 1)
