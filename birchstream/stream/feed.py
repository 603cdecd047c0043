"""Getting chunks to the Engine: from a caller's batch, or from a source on a thread of its own."""

import itertools
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from birchstream_connectors import batches
from birchstream_connectors.background import Background, Ended
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, EventTimes, Positions, Source, drain

_MOST_ROWS = 2**17
_PREFETCH = 2


def chunks_of(batch: Any, first_row: int) -> tuple[Iterator[Chunk], bool]:
    """A caller's batch in pieces of bounded length, and whether there is more than one."""

    def pieces() -> Iterator[Chunk]:
        row = first_row
        for table in batches(batch):
            for start in range(0, len(table), _MOST_ROWS):
                piece = table if len(table) <= _MOST_ROWS else table.slice(start, _MOST_ROWS)
                yield Chunk(piece, "row", np.arange(row, row + len(piece)))
                row += len(piece)

    rest = pieces()
    head = list(itertools.islice(rest, 2))
    return itertools.chain(head, rest), len(head) > 1


def prefetched(
    source: Source, positions: Positions, event_times: EventTimes | None, stop: threading.Event
) -> Generator[Chunk | None]:
    """A source's chunks, read a little ahead, until `stop`. While it has none, None marks the time.

    A source that cannot be read again is first drained of the rows that it has taken.
    """

    def read() -> Iterator[Chunk]:
        yield from source.read(positions, event_times)

    done, draining = threading.Event(), False
    reader = Background(read(), _PREFETCH, done)
    try:
        while draining or not stop.is_set() or (draining := drain(source)):
            yield reader.take(0.25)
    except Ended:
        return
    finally:
        done.set()
        reader.thread.join(1)


def keeping_text(
    reading: SourceOptions, roles: Mapping[str, str], columns: Iterable[dict[str, Any]] = ()
) -> SourceOptions:
    """The options under which a CSV reader leaves names as they are written, such as the version 1.10.

    `roles` is the option, and `columns` are those of a store's status.
    """
    known = {column["name"]: column["role"] for column in columns} | dict(roles)
    names = [name for name, role in known.items() if role in ("category", "text")]
    return reading.model_copy(update={"as_text": (*reading.as_text, *names)})
