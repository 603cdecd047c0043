"""Committing a stream's state: the order of a checkpoint's steps, and keeping history within memory between two."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from birchstream.alerts import Feedback
from birchstream.anomaly import GROUPS
from birchstream.store.checkpointer import Checkpointer, storage_errors
from birchstream.store.parts import Checkpoint, joined
from birchstream.stream import record
from birchstream.stream.interrupts import uninterrupted
from birchstream.stream.lineage import Effort
from birchstream.stream.transaction import Transactions
from birchstream.units.times import instant
from birchstream_connectors.source import Source


class Commits:
    """Knows whether the state differs from the last checkpoint, and makes the next."""

    def __init__(self, checkpointer: Checkpointer, transaction: Transactions, threads: int) -> None:
        self._checkpointer, self._transaction, self._threads = checkpointer, transaction, threads
        self._feedback = Feedback(checkpointer.path)
        self._changed, self._replayable, self._busy = False, True, False
        self._effort: Effort = "full"
        self._source: Source | None = None
        self._before: Callable[[], Any] | None = None

    def changed(self, *, replayable: bool = True) -> None:
        """Note that the state has changed, and whether the rows that did it could be read again."""
        self._changed, self._replayable = True, self._replayable and replayable

    @contextlib.contextmanager
    def reading(self, source: Source, before_checkpoint: Callable[[], Any] | None) -> Iterator[None]:
        self._source, self._before = source, before_checkpoint
        try:
            yield
        finally:
            self._source = self._before = None

    def checkpoint(self, effort: Effort) -> None:
        """Commit, unless there is nothing new. The clusters that are stored get a `full` effort when the user asks."""
        if self._busy:  # The caller's own hook has asked.
            return
        if self._changed or self._checkpointer.outbox.changed or (effort, self._effort) == ("full", "quick"):
            self._busy = True
            try:
                with self._checkpointer.timed():
                    self._commit(effort)
            finally:
                self._busy = False
        elif effort == "quick":
            self._checkpointer.beat()

    def make_room(self) -> None:
        """Move history to disk if memory holds too much of it."""
        if self._transaction.state.archive.full:
            self._tidy()

    def _commit(self, effort: Effort) -> None:
        # 1. Let the caller flush what it has written for these rows. If that fails, they must never be committed.
        with self._transaction():
            if self._before:
                self._transaction.begin_change()
                self._before()
        state, checkpointer = self._transaction.state, self._checkpointer
        with uninterrupted():
            # 2. Compact the history, and drop what is past retention.
            if state.model and (checkpointer.path or state.options.retention):
                state.keep_frames(state.model.frames.take())
                self._tidy()
            # 3. Write the state, with the alerts that no mute silences. They then enter the outbox.
            checkpoint = record.write(state, effort) if checkpointer.path else Checkpoint({})
            alerts = self._feedback.screen(state.alerts, lambda: joined(checkpoint.of_kind("open"), GROUPS))
            checkpointer.commit(checkpoint, alerts, self._replayable, self._threads)
            state.alerts, self._changed, self._replayable, self._effort = [], False, True, effort
            # 4. Tell the source.
            if self._source and checkpointer.path:
                self._source.committed(dict(state.positions.entries))

    def _tidy(self) -> None:
        state, folder, savepoint = self._transaction.state, self._checkpointer.folder, self._transaction.savepoint
        with storage_errors():
            for _ in itertools.chain(state.tidy(), [None]):
                if state.archive.full:
                    state.archive.spill(folder.data, self._threads)
                    folder.sweep(state.archive.parts + (savepoint.parts if savepoint else []))
        if (horizon := state.kept_from) is not None:
            self._checkpointer.outbox.forget(lambda alert: instant(alert["last_seen"], 0) < horizon)
