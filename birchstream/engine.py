"""The Engine: tables in; judged rows, alerts and checkpoints out.

The flow of a chunk is in `stream/`: `state.py` encodes it and keeps the accounts, `model.py` judges its rows, adds
them to the tree and to frames and takes snapshots, and `keeper.py` checkpoints. `history/` answers the queries.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any, Self

import pyarrow as pa

from birchstream.errors import AllRejectedError, BirchstreamError, DataError, OptionError
from birchstream.options import EngineOptions, parse
from birchstream.query.queries import Queries
from birchstream.query.results import joined
from birchstream.store.parts import Checkpoint
from birchstream.stream import saving
from birchstream.stream.feed import chunks_of, prefetched
from birchstream.stream.interrupts import uninterrupted
from birchstream.stream.keeper import Keeper, Subscriber
from birchstream.stream.ledger import as_positions, too_many
from birchstream_connectors import open_source
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk


class Engine(Queries):
    """Clusters a stream of tables, in a store's folder or, without one, in memory. Threads may share it.

    The options are those of `birchstream.options.EngineOptions`. Opening a store resumes it with the options that it
    was made with. `on_alert` is called with each new anomaly group, after the checkpoint that holds it.
    """

    def __init__(
        self, store: str | os.PathLike | None = None, *, on_alert: Subscriber | None = None, **options: Any
    ) -> None:
        self._keeper = Keeper(store, parse(EngineOptions, options))
        self.options = self._keeper.state.options
        self._lock, self._closed = threading.RLock(), False
        if on_alert:
            self.subscribe(on_alert)

    def ingest(self, batch: Any, *, position: Any = None) -> pa.Table:
        """Judge each row, then learn it. Returns its `cluster`, `score` and anomaly `group`.

        `position`, any JSON value, is checkpointed with the batch; a mapping updates the keys that it has. A batch
        is learned whole, with its position, or not at all.
        """
        positions, keeper = as_positions(position), self._keeper
        with self._writing():
            chunks, several = chunks_of(batch, keeper.state.ledger.rows_read)
            with keeper.all_or_nothing(several), contextlib.nullcontext() if several else uninterrupted():
                results = [self._consume(chunk) for chunk in chunks]
                keeper.state.ledger.move(positions)
                keeper.changed(replayable=position is not None)
            keeper.keep_up(patient=False)
        return joined(results)

    def run(
        self,
        source: Any,
        *,
        on_alert: Subscriber | None = None,
        on_chunk: Callable[[Chunk, pa.Table], Any] | None = None,
        before_checkpoint: Callable[[], Any] | None = None,
        stop: threading.Event | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Consume files or a topic from the stored positions, until they end or `stop` is set. Returns `status()`.

        `options` are those of `birchstream_connectors.options.SourceOptions`. `on_chunk` gets each chunk with what
        `ingest` would return for it, and `before_checkpoint` is the moment to flush what it has written.
        """
        keeper = self._keeper
        source = source if hasattr(source, "committed") else open_source(source, parse(SourceOptions, options))
        with contextlib.closing(source), self._hooked(on_alert, before_checkpoint, source.committed):
            chunks = prefetched(source, dict(keeper.state.ledger.places), stop or threading.Event())
            try:
                with contextlib.closing(chunks):
                    for chunk in chunks:
                        self._run_chunk(chunk, source.replayable, on_chunk)
                self._check_outcome()
            except (DataError, OptionError):
                if source.replayable:
                    keeper.drop_doubted()
                raise
            finally:
                if keeper.state.whole and not self._closed:
                    self.checkpoint()
        return self.status()

    def subscribe(self, on_alert: Subscriber) -> None:
        """Call `on_alert` with each alert from now on. After a crash an alert may come again, under the same key."""
        self._keeper.subscribers.append(on_alert)

    @property
    def positions(self) -> Any:
        """Where the source stands after the rows so far; on opening a store, where to resume."""
        with self._lock:
            return self._keeper.state.ledger.positions

    def checkpoint(self) -> None:
        """Make everything so far durable, then publish the alerts that it holds."""
        with self._writing():
            self._keeper.checkpoint()

    def close(self) -> None:
        """Checkpoint, and let another writer have the store. Queries still work."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._keeper.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        with self._lock, uninterrupted():
            checkpoint = saving.view(self._keeper.state, *kinds)
            for part in checkpoint.of_kind(*kinds):
                part.hold()
        return question(checkpoint)

    def _consume(self, chunk: Chunk, on_doubt: Callable[[bool], None] | None = None) -> pa.Table:
        keeper, results = self._keeper, []
        with keeper.all_or_nothing(keeper.state.takes_steps(len(chunk.table))):
            for piece in keeper.state.pieces(chunk):
                keeper.make_room()
                results.append(keeper.state.consume(piece, on_doubt))
        return joined(results)

    def _run_chunk(self, chunk: Chunk, replayable: bool, on_chunk: Callable[[Chunk, pa.Table], Any] | None) -> None:
        keeper = self._keeper
        with self._writing(), uninterrupted():
            if warming_up := keeper.state.model is None:
                keeper.doubt(True)
            results = self._consume(chunk, None if warming_up else keeper.doubt)
            keeper.lag = keeper.lag if chunk.lag is None else chunk.lag
            if len(chunk.table) or len(chunk.rejected) or chunk.positions:
                keeper.changed(replayable=replayable)
            if warming_up and keeper.state.model:
                keeper.doubt(False)
            if on_chunk:
                with keeper.all_or_no_commit():
                    on_chunk(chunk, results)
            keeper.keep_up(patient=True)

    def _check_outcome(self) -> None:
        """A source that ended in warm-up can still be unusable."""
        status = self.status()
        if status["problem"]:
            raise DataError(status["problem"])
        if status["rows_read"] and not status["rows_accepted"] and self.options.max_rejected < 1:
            raise AllRejectedError(*too_many(self.rejected(), "Every row was rejected").args)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise BirchstreamError("The engine is closed.")
            if not self._keeper.state.whole:
                raise BirchstreamError("An earlier step failed halfway. Open the store again to resume.")
            yield

    @contextlib.contextmanager
    def _hooked(self, on_alert: Subscriber | None, before: Callable | None, after: Callable) -> Iterator[None]:
        keeper = self._keeper
        usual = keeper.before_commit, keeper.after_commit
        keeper.before_commit, keeper.after_commit = before or keeper.before_commit, after
        keeper.subscribers += [on_alert] if on_alert else []
        try:
            yield
        finally:
            keeper.before_commit, keeper.after_commit = usual
            if on_alert:
                keeper.subscribers.remove(on_alert)
