"""The Engine: tables in; judged rows, alerts and checkpoints out.

Every row takes the same seven steps, which are numbered below: encode, judge, absorb, record, refresh, checkpoint and
publish. `stream/` has the state that they change, `store/` makes it durable, and `query/` answers from it.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, Self

import pyarrow as pa

from birchstream._kernels.threads import shares, thread_count, together
from birchstream.encoding import event_times
from birchstream.encoding.batch import Batch
from birchstream.errors import AllRejectedError, BirchstreamError, DataError, OptionError
from birchstream.history.results import Results, joined, unjudged
from birchstream.options import EngineOptions, parse
from birchstream.query.queries import Queries
from birchstream.store.checkpointer import Checkpointer
from birchstream.store.outbox import EVENTS, Subscriber
from birchstream.store.parts import Checkpoint
from birchstream.stream import record
from birchstream.stream.accounts import too_many
from birchstream.stream.clock import Readings
from birchstream.stream.commits import Commits
from birchstream.stream.feed import chunks_of, keeping_text, prefetched
from birchstream.stream.interrupts import uninterrupted
from birchstream.stream.model import Model
from birchstream.stream.opening import opened
from birchstream.stream.positions import entries_of
from birchstream.stream.silence import Silence
from birchstream.stream.state import State, arrival
from birchstream.stream.transaction import Transactions
from birchstream_connectors import open_source
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, Source, advance


class Engine(Queries):
    """Clusters a stream of tables, in a store's folder or, without one, in memory. Threads may share it.

    The options are those of `birchstream.options.EngineOptions`. Opening a store resumes it with its own options, and
    any that is given applies from there on. `on_alert` is called with each new anomaly group, after the checkpoint that
    holds it.
    """

    def __init__(
        self, store: str | os.PathLike | None = None, *, on_alert: Subscriber | None = None, **options: Any
    ) -> None:
        given = parse(EngineOptions, options)
        self._lock, self._closed = threading.RLock(), False
        self._error: Exception | None = None
        self._checkpointer = Checkpointer(store, given.accept_loss)
        self.path, self.outbox = self._checkpointer.path, self._checkpointer.outbox
        try:
            state, changed = opened(self._checkpointer, given)
            self._transaction, self.options = Transactions(state), state.options
            self._threads = thread_count(self.options.n_jobs)
            self._commits = Commits(self._checkpointer, self._transaction, self._threads)
            if changed:
                self._commits.changed()
            self._commits.checkpoint("full" if changed else "quick")
        except BaseException:
            self._checkpointer.folder.close()
            raise
        if on_alert:
            self.subscribe(on_alert)

    def ingest(self, batch: Any, *, position: Any = None) -> pa.Table:
        """Judge each row, then learn it. Returns its `cluster`, `score` and anomaly `group`.

        `position`, any JSON value, is checkpointed with the batch; a mapping updates the keys that it has. A batch
        is learned whole, with its position, or not at all.
        """
        entries = entries_of(position)
        with self._writing():
            chunks, several = chunks_of(batch, self._state.accounts.rows_read)
            # Ctrl-C waits for a short batch, and undoes a long one.
            with contextlib.nullcontext() if several else uninterrupted(), self._transaction():
                if several:
                    self._transaction.save()
                results = [self._consume(chunk) for chunk in chunks]
                self._state.positions.entries.update(entries)
                self._commits.changed(replayable=position is not None)
            self._keep_up(patient=False)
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
        if not hasattr(source, "committed"):
            reading = keeping_text(parse(SourceOptions, options), self.options.roles, self.status()["columns"])
            source = open_source(source, reading)
        state, silence = self._state, Silence()
        times = event_times(self.options, state.model.encoder if state.model else None)
        chunks = prefetched(source, dict(state.positions.entries), times, stop or threading.Event())
        with contextlib.closing(source), self._commits.reading(source, before_checkpoint), self._running(on_alert):
            with contextlib.closing(chunks):
                for chunk in chunks:
                    self._follow(chunk, source, silence, on_chunk)
            self._check_outcome()
        return self.status()

    def subscribe(self, on_alert: Subscriber, events: Collection[str] = ("opened",)) -> None:
        """Call `on_alert` with each alert from now on; with `events=("opened", "closed")`, at a group's end too.

        If it raises, or after a crash, an alert comes again under the same key.
        """
        if not set(events) <= set(EVENTS):
            raise OptionError(f"events: must be a list of {' and '.join(EVENTS)}")
        self.outbox.subscribe(on_alert, events)

    @property
    def positions(self) -> Any:
        """Where the source stands after the rows so far; on opening a store, where to resume."""
        with self._lock:
            return self._state.positions.shown

    def checkpoint(self) -> None:
        """Make everything so far durable, then publish the alerts that it holds."""
        with self._writing():
            self._commits.checkpoint("full")
            self.outbox.publish(patient=False)
            self._commits.checkpoint("full")  # Of what was delivered.

    def close(self) -> None:
        """Checkpoint, and let another writer have the store. Queries still work."""
        with self._lock:
            try:
                if not (self._closed or self._transaction.failed):
                    self.checkpoint()
            finally:
                if not self._closed:
                    self._closed = True
                    self._checkpointer.close(self._error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The pipeline

    def _consume(self, chunk: Chunk, *, replayable: bool = False) -> pa.Table:
        """Take a chunk through steps 1 to 5. If it is `replayable`, doubtful rows can be undone by a later refusal."""
        results, clean = [], False
        for number, piece in enumerate(self._state.pieces(chunk)):
            # A later piece may be refused, unless all that follows the first is known to be clean.
            if number == 0 and piece is not chunk and not (clean := self._state.is_clean(chunk, len(piece.table))):
                self._transaction.save()
            learning, refusable = self._state.model and len(piece.table), number == 0 or not clean
            results.append(self._learn(piece, replayable, refusable) if learning else self._wait(piece, replayable))
            self._state.review_columns()
            self._commits.make_room()
        self._state.accounts.tombstones += chunk.tombstones
        return joined(results)

    def _wait(self, chunk: Chunk, replayable: bool) -> pa.Table:
        """The first rows wait in warm-up until they show the columns' roles. They are learned, but not judged."""
        state, count = self._state, len(chunk.table)
        if count or len(chunk.rejected):
            self._transaction.save()
            self._transaction.hold(replayable)
            state.count(count + len(chunk.rejected), state.rejections(chunk))
        if count:
            state.warm_up = state.warm_up.with_rows(chunk, state.options, arrival())
            if state.warm_up.over(state.options) and (first := state.end_warm_up()) and state.model:
                state.take_snapshot(state.model.summary(state.model.leaves.settle()), first)
                self._transaction.hold(False)
        return unjudged(count)

    def _learn(self, chunk: Chunk, replayable: bool, refusable: bool) -> pa.Table:
        state, model, count = self._state, self._state.model, len(chunk.table) + len(chunk.rejected)
        assert model is not None
        # 1. Encode the rows, and set the bad ones aside. Too many of those refuse the chunk.
        encoded = model.encoder.encode(chunk.table, threads=self._threads)
        rejected = state.rejections(chunk, encoded, refuse=refusable)
        bad = len(rejected.places) if rejected else 0
        self._transaction.hold(replayable and refusable and bad > self.options.max_rejected * count)
        self._transaction.begin_change()
        state.count(count, rejected)
        batch = state.batch_of(chunk, encoded)
        encoded.commit(batch.times)

        results, readings, start = Results.of(len(batch)), model.read_clock(batch), 0
        while start < len(batch):
            rows, refresh = model.stretch(readings.now[start:])
            if rows:
                span = start, start + rows
                self._advance(model, batch.between(*span), readings.between(*span), results.between(*span))
            self._refresh(model, refresh, calibrate=not model.monitor.horizon() and model.monitor.due())
            start += rows
        state.keep_records()
        return results.table(encoded.kept, len(chunk.table))

    def _advance(self, model: Model, batch: Batch, readings: Readings, results: Results) -> None:
        threads = self._threads if len(shares(len(batch), 2 * model.encoder.width, self._threads)) > 1 else 1

        def judge_and_record() -> None:
            # 2. Judge each row against the frozen baseline, and label it by the last refresh.
            verdict = model.judge(batch, results.cluster, threads)
            results.score[:], results.group[:] = verdict.score, verdict.group
            self._state.alerts = self._state.alerts + verdict.alerts
            # 4. Record it in the frame of its event time.
            self._state.keep_frames(model.record(batch, verdict.cell))

        # 3. Absorb it into the tree, on another thread.
        together([judge_and_record, partial(model.absorb, batch, readings)], threads)

    def _refresh(self, model: Model, snapshot: bool, calibrate: bool) -> None:
        # 5. On schedule, refresh the clusters and keep a snapshot; and renew the scales and the baseline.
        if snapshot or calibrate:
            entries = model.leaves.settle()
            if snapshot:
                self._state.take_snapshot(model.summary(entries))
            if calibrate:
                model.calibrate(entries)

    def _keep_up(self, *, patient: bool) -> None:
        # 6. Checkpoint, if it is time or an alert waits for it.
        if self._checkpointer.due(self._state.alerts, patient=patient):
            self._commits.checkpoint("quick")
        elif self._state.alerts and not self.outbox.wanted(self._state.alerts):
            self._state.alerts = []
        # 7. Publish the alerts that are durable.
        self.outbox.publish()

    # Around the pipeline

    @property
    def _state(self) -> State:
        return self._transaction.state

    def _follow(self, chunk: Chunk | None, source: Source, silence: Silence, on_chunk: Callable | None) -> None:
        """One turn of `run`. Without a chunk, time has only passed."""
        with self._writing(), uninterrupted():
            results = unjudged(0)
            if chunk is not None:
                self._checkpointer.hear(chunk.lag, chunk.trouble)
                with self._transaction(continued=True):
                    results = self._consume(chunk, replayable=source.replayable)
                    advance(self._state.positions.entries, chunk.positions)
                if len(chunk.table) or len(chunk.rejected) or chunk.positions:
                    self._commits.changed(replayable=source.replayable)
                if (model := self._state.model) and (until := silence.until(chunk, model)):
                    self._idle(model, until)
            if on_chunk:
                with self._transaction(continued=True):
                    self._transaction.begin_change()  # If this fails, the caller has lost what belongs with the rows.
                    on_chunk(chunk or Chunk(pa.table({})), results)
            self._keep_up(patient=True)

    def _idle(self, model: Model, until: int) -> None:
        with self._transaction(continued=True):
            self._transaction.begin_change()
            if alerts := model.monitor.idle(until):
                self._state.alerts = self._state.alerts + alerts
                self._commits.changed()
            self._state.keep_records()

    def _check_outcome(self) -> None:
        """A source that ended in warm-up can still be unusable."""
        with self._writing(), self._transaction(continued=True):
            status = self.status()
            if status["problem"]:
                raise DataError(status["problem"])
            if status["rows_read"] and not status["rows_accepted"] and self.options.max_rejected < 1:
                raise AllRejectedError(*too_many(self.rejected(), "Every row was rejected").args)

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        with self._lock, uninterrupted():
            checkpoint = record.view(self._state, *kinds)
            checkpoint.facts["status"]["trouble"] = self._checkpointer.trouble
            for part in checkpoint.of_kind(*kinds):
                part.hold()
        return question(checkpoint)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise BirchstreamError("The engine is closed.")
            self._transaction.check()
            yield

    @contextlib.contextmanager
    def _running(self, on_alert: Subscriber | None) -> Iterator[None]:
        """However a run ends, its rows are checkpointed if they are whole."""
        subscriber, self._error = self.outbox.subscribe(on_alert) if on_alert else "", None
        try:
            yield
        except Exception as error:
            self._error = error
            raise
        finally:
            try:
                if not (self._closed or self._transaction.failed):
                    self.checkpoint()
            finally:
                self.outbox.detach(subscriber)
