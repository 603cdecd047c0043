"""What a Dask worker does: run an ordinary Engine on one share of the source, in that shard's own store."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from birchstream.engine import Engine
from birchstream.errors import AllRejectedError, BirchstreamError, StoreError
from birchstream.store.outbox import EVENTS
from birchstream_connectors.source import Chunk, Source, SourceError

BEAT_SECONDS = 0.25
_HANDOVER_SECONDS = 120
"""How long an earlier attempt at the same shard may take to let go of it."""


class Released(StoreError):
    """A shard stopped because its lease had ended. That is a fault only if the driver still holds the lease."""


@dataclass(frozen=True, repr=False)
class Shard:
    number: int
    path: Path
    opener: Callable[[], Source]
    options: dict[str, Any]
    lease: Path
    """A file that the driver keeps locked for as long as it wants the run to go on. A killed driver lets go too."""


def run_shard(shard: Shard) -> Exception | None:
    """Resume the shard, until its source ends or the lease does. A known failure is returned, so Dask logs no trace."""
    from distributed import get_worker, secede

    worker = get_worker()
    secede()  # A topic never ends, so with fewer threads than shards the others would never start.
    try:
        if not shard.path.is_dir():
            raise StoreError(f"The worker {worker.address} cannot see {shard.path}. Workers must share that folder.")
        with filelock.FileLock(shard.path / "task.lock", timeout=_HANDOVER_SECONDS), _leased(shard.lease) as stop:
            try:
                _consume(shard, worker, stop)
            except AllRejectedError:
                # A share may be only a few bad rows. Whether all the rows are bad is for the driver to say.
                _consume(shard, worker, stop, max_rejected=1)
            if stop.is_set():
                raise Released(
                    f"The worker {worker.address} does not see the driver's lock on {shard.lease}. "
                    "The store needs a file system whose locks work across machines."
                )
    except (BirchstreamError, SourceError) as error:
        return error
    except OSError as error:
        return StoreError(f"cannot write {shard.path}: {error}")
    return None


def _consume(shard: Shard, worker: Any, stop: threading.Event, **options: Any) -> None:
    with Engine(shard.path, **{"n_jobs": worker.state.nthreads} | shard.options | options) as engine:
        tally = _Tally(shard, engine.status()["rows_read"], worker.log_event)
        # A subscriber makes the Engine checkpoint each new group at once, and the driver looks for it there.
        engine.subscribe(lambda alert: None, EVENTS)
        engine.run(shard.opener(), on_chunk=tally.count, stop=stop)


@contextlib.contextmanager
def _leased(lease: Path) -> Iterator[threading.Event]:
    stop = threading.Event()

    def watch() -> None:
        while not stop.is_set():
            with contextlib.suppress(filelock.Timeout):
                if lease.exists():
                    with filelock.FileLock(lease, blocking=False):
                        pass
                stop.set()
            stop.wait(BEAT_SECONDS)

    watcher = threading.Thread(target=watch, name="birchstream-lease", daemon=True)
    watcher.start()
    try:
        yield stop
    finally:
        stop.set()
        watcher.join()


class _Tally:
    """Tells the driver how far a shard is, more often than its checkpoints do."""

    def __init__(self, shard: Shard, rows: int, send: Callable[[str, Any], None]) -> None:
        self._topic, self._send, self._sent = shard.lease.name, send, 0.0
        self._news: dict[str, Any] = {"shard": shard.number, "rows_read": rows, "progress": None, "lag": None}

    def count(self, chunk: Chunk, _: Any) -> None:
        self._news["rows_read"] += len(chunk.table) + len(chunk.rejected)
        if chunk.progress is not None:
            self._news["progress"] = float(chunk.progress)
        if chunk.lag is not None:
            self._news["lag"] = int(chunk.lag)
        if time.monotonic() - self._sent >= 2 * BEAT_SECONDS:
            self._sent = time.monotonic()
            self._send(self._topic, dict(self._news))
