"""The Engine: tables in; judged rows, alerts and checkpoints out.

The flow of a chunk is in `stream/`: `state.py` encodes it and keeps the accounts, and `model.py` judges its rows,
adds them to the tree and to frames, and takes snapshots. `history/` holds the results and answers the queries.
"""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import pyarrow as pa

from birchstream.errors import BirchstreamError, DataError, OptionError, StoreError
from birchstream.history.folder import Folder, SpillFolder
from birchstream.history.parts import Checkpoint
from birchstream.history.queries import Queries
from birchstream.options import EngineOptions, parse, resumed
from birchstream.results import unjudged
from birchstream.stream import saving
from birchstream.stream.feed import chunks_of, prefetched
from birchstream.stream.interrupts import uninterrupted
from birchstream.stream.ledger import as_positions, too_many
from birchstream.stream.saving import Savepoint
from birchstream.stream.state import State
from birchstream.times import HOUR, SECOND, as_datetime, duration, iso
from birchstream_connectors import open_source
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk

Subscriber = Callable[[dict[str, Any]], Any]


class Engine(Queries):
    """Clusters a stream of tables, in a store's folder or, without one, in memory. Threads may share it.

    The options are those of `birchstream.options.EngineOptions`. Opening a store resumes it with the options that it
    was made with. `on_alert` is called with each new anomaly group, after the checkpoint that holds it.
    """

    def __init__(
        self, store: str | os.PathLike | None = None, *, on_alert: Subscriber | None = None, **options: Any
    ) -> None:
        self.options = parse(EngineOptions, options)
        self._lock = threading.RLock()
        self._subscribers = [on_alert] if on_alert else []
        self._before_commit: Callable[[], Any] = lambda: None
        self._after_commit: Callable[[Any], Any] = lambda positions: None
        self._savepoint: Savepoint | None = None
        self._changed, self._replayable, self._closed = False, True, False
        self._saved_at, self._saving_took = time.monotonic(), 0.0
        self._durable = store is not None
        self._lag: int | None = None
        self._folder = SpillFolder() if store is None else Folder(store)
        try:
            self._resume(self._folder.resume(self.options.accept_loss) if self._durable else None)
        except BaseException:
            self._folder.close()
            raise

    def ingest(self, batch: Any, *, position: Any = None) -> pa.Table:
        """Judge each row, then learn it. Returns its `cluster`, `score` and anomaly `group`.

        `position`, any JSON value, is checkpointed with the batch; a mapping updates the keys that it has. A batch
        that raises an error leaves the model as it was.
        """
        positions = as_positions(position)
        with self._writing():
            chunks, several = chunks_of(batch, self._state.ledger.rows_read)
            with self._all_or_nothing(several), contextlib.nullcontext() if several else uninterrupted():
                results = [self._consume(chunk) for chunk in chunks]
                self._state.ledger.move(positions)
                self._changed, self._replayable = True, self._replayable and position is not None
            self._keep_up(patient=False)
        return results[0] if len(results) == 1 else pa.concat_tables(results or [unjudged(0)])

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
        source = source if hasattr(source, "committed") else open_source(source, parse(SourceOptions, options))
        with contextlib.closing(source), self._hooked(on_alert, before_checkpoint, source.committed):
            chunks = prefetched(source, dict(self._state.ledger.places), stop or threading.Event())
            try:
                with contextlib.closing(chunks):
                    for chunk in chunks:
                        self._run_chunk(chunk, source.replayable, on_chunk)
                self._check_outcome()
            except (DataError, OptionError):
                if self._savepoint and source.replayable:
                    self._state = self._savepoint.state()
                raise
            finally:
                if self._state.whole and not self._closed:
                    self.checkpoint()
        return self.status()

    def subscribe(self, on_alert: Subscriber) -> None:
        """Call `on_alert` with each alert from now on. After a crash an alert may come again, under the same key."""
        self._subscribers.append(on_alert)

    @property
    def positions(self) -> Any:
        """Where the source stands after the rows so far; on opening a store, where to resume."""
        with self._lock:
            return self._state.ledger.positions

    def checkpoint(self) -> None:
        """Make everything so far durable, then publish the alerts that it holds."""
        with self._writing():
            self._commit()
            if self._publish():
                self._commit()

    def close(self) -> None:
        """Checkpoint, and let another writer have the store. Queries still work."""
        with self._lock:
            try:
                if not self._closed and self._state.whole:
                    self.checkpoint()
                    self._show("closed")
            finally:
                self._closed = True
                self._folder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        with self._lock, uninterrupted():
            checkpoint = saving.view(self._state, *kinds)
            for part in checkpoint.of_kind(*kinds):
                part.hold()
        return question(checkpoint)

    def _resume(self, checkpoint: Checkpoint | None) -> None:
        status = checkpoint.facts["status"] if checkpoint else {}
        if checkpoint and status["rows_read"] and not status["problem"]:
            time_column = next((column["name"] for column in status["columns"] if column["role"] == "time"), None)
            self.options = resumed(checkpoint.facts["options"], self.options, time_column)
        elif checkpoint:
            # Nothing has been learned under the old options, so they can still be corrected.
            self.options = parse(
                EngineOptions, checkpoint.facts["options"] | self.options.model_dump(exclude_unset=True)
            )
        self._state = saving.restored(checkpoint, self.options) if checkpoint else State(self.options)
        self._every = duration(self.options.checkpoint_every) / SECOND
        self._changed = checkpoint is None or saving.stored_options(self.options) != checkpoint.facts["options"]
        self._commit()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise BirchstreamError("The engine is closed.")
            if not self._state.whole:
                raise BirchstreamError("An earlier batch failed halfway. Open the store again to resume.")
            yield

    @contextlib.contextmanager
    def _all_or_nothing(self, needed: bool) -> Iterator[None]:
        """Undo the block if it fails."""
        if not needed:
            yield
            return
        outer, savepoint = self._savepoint, Savepoint(self._state)
        self._savepoint = outer or savepoint
        try:
            yield
        except BaseException:
            self._state = savepoint.state()
            raise
        finally:
            self._savepoint = outer

    @contextlib.contextmanager
    def _hooked(self, on_alert: Subscriber | None, before: Callable | None, after: Callable) -> Iterator[None]:
        usual = self._subscribers, self._before_commit, self._after_commit
        self._subscribers = self._subscribers + ([on_alert] if on_alert else [])
        self._before_commit, self._after_commit = before or self._before_commit, after
        try:
            yield
        finally:
            self._subscribers, self._before_commit, self._after_commit = usual

    def _on_doubt(self, doubt: bool) -> None:
        """Keep a way back to before warm-up or a stretch of bad rows, so that a run that fails there commits neither."""
        self._savepoint = (self._savepoint or Savepoint(self._state)) if doubt else None

    def _consume(self, chunk: Chunk, on_doubt: Callable[[bool], None] | None = None) -> pa.Table:
        with self._all_or_nothing(self._state.ends_warm_up(len(chunk.table))):
            results = self._state.consume(chunk, on_doubt)
        if self._state.archive.full:
            self._tidy()
        return results

    def _run_chunk(self, chunk: Chunk, replayable: bool, on_chunk: Callable[[Chunk, pa.Table], Any] | None) -> None:
        with self._writing(), uninterrupted():
            if self._state.model is None:
                self._on_doubt(True)
            results = self._consume(chunk, self._on_doubt if self._state.model else None)
            self._lag = self._lag if chunk.lag is None else chunk.lag
            if len(chunk.table) or len(chunk.rejected) or chunk.positions:
                self._changed, self._replayable = True, self._replayable and replayable
            if on_chunk:
                # Rows that the caller may not have written must not be checkpointed.
                self._state.whole = False
                on_chunk(chunk, results)
                self._state.whole = True
            self._keep_up(patient=True)

    def _check_outcome(self) -> None:
        """A source that ended in warm-up can still be unusable."""
        status = self.status()
        if status["problem"]:
            raise DataError(status["problem"])
        if status["rows_read"] and not status["rows_accepted"] and self.options.max_rejected < 1:
            raise too_many(self.rejected(), "Every row was rejected")

    def _keep_up(self, *, patient: bool) -> None:
        """Checkpoint if one is due, or an alert waits for one. A patient caller will be back soon."""
        waited, alerts = time.monotonic() - self._saved_at, self._state.ledger.alerts
        if not self._subscribers:
            self._state.ledger.alerts = []
        elif alerts and not (patient and self._durable and waited < 5 * self._saving_took):
            waited = self._every
        if waited >= self._every:
            if not self._changed:
                self._show("running")
            self._commit()
            self._publish()

    def _publish(self) -> bool:
        ledger, published = self._state.ledger, False
        while self._subscribers and ledger.alerts:
            for subscriber in self._subscribers:
                subscriber(ledger.alerts[0])
            ledger.alerts = ledger.alerts[1:]
            self._changed = published = True
        return published

    def _tidy(self) -> None:
        """Compact the history, and move to disk what memory should not hold."""
        state, model = self._state, self._state.model
        with self._storage_errors():
            for _ in state.archive.tidy(model.now if model else 0, model.tree.scale if model else None):
                self._spill()
            self._spill()
            if model and self.options.retention:
                horizon = model.whole_frames_before(model.now - duration(self.options.retention))
                if state.ledger.kept_from is None or horizon > state.ledger.kept_from:
                    state.archive.drop_before(horizon)
                    state.ledger.kept_from = horizon

    def _spill(self) -> None:
        if self._state.archive.full:
            self._state.archive.spill(self._folder.data)
            self._folder.sweep(self._state.archive.parts + (self._savepoint.parts if self._savepoint else []))

    def _commit(self) -> None:
        started = time.monotonic()
        if self._changed:
            self._before_commit()
            self._savepoint = None
            with uninterrupted():
                if self._durable or self.options.retention:
                    if self._state.model:
                        self._state.model.close_frames()
                    self._tidy()
                if self._durable:
                    checkpoint = saving.view(self._state, *saving.EVERYTHING)
                    checkpoint.facts["writer"] = self._signs_of_life("running")
                    with self._storage_errors():
                        self._folder.commit(checkpoint, self._replayable)
                    self._after_commit(dict(self._state.ledger.places))
                self._changed, self._replayable = False, True
            self._saving_took = time.monotonic() - started
        self._saved_at = time.monotonic()

    def _signs_of_life(self, state: str) -> dict[str, Any]:
        now = iso(as_datetime(time.time_ns() // 1000))
        return {"state": state, "checkpoint_time": now, "checkpoint_every": self._every, "lag": self._lag}

    def _show(self, state: str) -> None:
        """Tell readers how the writer is, without a new checkpoint."""
        with self._storage_errors():
            self._folder.amend({"writer": self._signs_of_life(state)})

    @contextlib.contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"cannot write the store: {error}. Its last checkpoint is intact") from error
