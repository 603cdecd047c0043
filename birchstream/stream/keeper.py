"""Keeping a state safe: resuming it, undoing a failed step, checkpointing it, and publishing alerts after that."""

import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from birchstream.errors import StoreError
from birchstream.options import EngineOptions, parse, resumed
from birchstream.shards.folder import refuse_engine
from birchstream.store.folder import Folder, SpillFolder
from birchstream.store.parts import Checkpoint
from birchstream.stream import saving
from birchstream.stream.interrupts import uninterrupted
from birchstream.stream.saving import Savepoint
from birchstream.stream.schema import with_adopted_columns
from birchstream.stream.state import State
from birchstream.units.times import SECOND, as_datetime, duration, iso

Subscriber = Callable[[dict[str, Any]], Any]


class Keeper:
    """Owns the state and the store's folder. It is not thread-safe."""

    def __init__(self, store: str | os.PathLike | None, options: EngineOptions) -> None:
        self.subscribers: list[Subscriber] = []
        self.before_commit: Callable[[], Any] = lambda: None
        self.after_commit: Callable[[Any], Any] = lambda positions: None
        self.lag: int | None = None
        self._durable, self._replayable = store is not None, True
        self._doubted: Savepoint | None = None
        self._undoable: Savepoint | None = None
        self._saved_at, self._saving_took = time.monotonic(), 0.0
        self._folder = SpillFolder() if store is None else Folder(store)
        try:
            last = self._folder.resume(options.accept_loss) if self._durable else None
            options = self._settled(options, last)
            self.state: State = saving.restored(last, options) if last else State(options)
            self._store_id = last and last.facts.get("store_id")
            self._every = duration(options.checkpoint_every) / SECOND
            self._changed = last is None or saving.stored_options(options) != last.facts["options"]
            self._commit()
        except BaseException:
            self._folder.close()
            raise

    def changed(self, *, replayable: bool) -> None:
        """Note that the state has taken rows, and whether their source could give them again."""
        self._changed, self._replayable = True, self._replayable and replayable

    @contextlib.contextmanager
    def all_or_nothing(self, needed: bool) -> Iterator[None]:
        """Undo the block if it fails. Inside another such block, that one does."""
        if not needed or self._undoable:
            yield
            return
        saved = self._undoable = Savepoint(self.state)
        try:
            yield
        except BaseException:
            self.state = saved.state()
            raise
        finally:
            self._undoable = None

    @contextlib.contextmanager
    def all_or_no_commit(self) -> Iterator[None]:
        """If the block fails, the state is never checkpointed: the caller has lost something that belongs with it."""
        self.state.whole = False
        yield
        self.state.whole = True

    def doubt(self, doubtful: bool) -> None:
        """Keep a way back to before warm-up or a stretch of bad rows, until the doubt ends or the next commit."""
        # In the middle of a chunk, the way back leads to its start, where the source's positions stand.
        self._doubted = (self._doubted or self._undoable or Savepoint(self.state)) if doubtful else None

    def drop_doubted(self) -> None:
        if self._doubted:
            self.state = self._doubted.state()

    def make_room(self) -> None:
        """Move history to disk if memory holds too much of it."""
        if self.state.archive.full:
            self._tidy()

    def keep_up(self, *, patient: bool) -> None:
        """Checkpoint if one is due, or an alert waits for one. A patient caller will be back soon."""
        self.make_room()
        waited, ledger = time.monotonic() - self._saved_at, self.state.ledger
        if not self.subscribers:
            ledger.alerts = []
        # A flood of alerts may spend a sixth of the time on checkpoints, or half if they are slow.
        pause = min(5 * self._saving_took, max(self._saving_took, 0.25))
        hurried = ledger.alerts and not (patient and self._durable and waited < pause)
        if hurried or waited >= self._every:
            if not self._changed:
                self._show("running")
            self._commit()
            self._publish()

    def checkpoint(self) -> None:
        self._commit()
        if self._publish():
            self._commit()

    def close(self) -> None:
        try:
            if self.state.whole:
                self.checkpoint()
                self._show("closed")
        finally:
            self._folder.close()

    def _settled(self, given: EngineOptions, last: Checkpoint | None) -> EngineOptions:
        """The options to run with."""
        if last:
            refuse_engine(self._folder.path, last)
            status = last.facts["status"]
            if status["rows_read"] and not status["problem"]:
                time_column = next((column["name"] for column in status["columns"] if column["role"] == "time"), None)
                return resumed(last.facts["options"], given, time_column)
        # Nothing has been learned under the old options, so they can still be corrected.
        old = last.facts["options"] if last else {}
        return with_adopted_columns(parse(EngineOptions, old | given.model_dump(exclude_unset=True)))

    def _commit(self) -> None:
        started, state = time.monotonic(), self.state
        if self._changed:
            # 1. Let the caller flush what it has written for these rows.
            with self.all_or_no_commit():
                self.before_commit()
            self._doubted = None
            with uninterrupted():
                # 2. Compact the history.
                if state.model and (self._durable or state.options.retention):
                    state.model.close_frames()
                    self._tidy()
                if self._durable:
                    # 3. Refresh the clusters and write the checkpoint, with the alerts that wait for it.
                    checkpoint = saving.view(state, *saving.EVERYTHING)
                    if state.ledger.rows_read:  # Copies of a store are known by this, once they share rows.
                        checkpoint.facts["store_id"] = self._store_id = self._store_id or uuid.uuid4().hex
                    checkpoint.facts["writer"] = self._signs_of_life("running")
                    with _storage_errors():
                        self._folder.commit(checkpoint, self._replayable, state.threads)
                    # 4. Tell the source.
                    self.after_commit(dict(state.ledger.places))
                self._changed, self._replayable = False, True
            self._saving_took = time.monotonic() - started
        self._saved_at = time.monotonic()

    def _publish(self) -> bool:
        ledger, published = self.state.ledger, False
        while self.subscribers and ledger.alerts:
            for subscriber in self.subscribers:
                subscriber(ledger.alerts[0])
            ledger.alerts = ledger.alerts[1:]
            self._changed = published = True
        return published

    def _tidy(self) -> None:
        state, model = self.state, self.state.model
        with _storage_errors():
            for _ in state.archive.tidy(model.now if model else 0, model.tree.scale if model else None):
                self._spill()
            self._spill()
            if model and state.options.retention:
                horizon = model.whole_frames_before(model.now - duration(state.options.retention))
                if state.ledger.kept_from is None or horizon > state.ledger.kept_from:
                    state.archive.drop_before(horizon)
                    state.ledger.kept_from = horizon

    def _spill(self) -> None:
        if self.state.archive.full:
            self.state.archive.spill(self._folder.data, self.state.threads)
            earlier = [part for saved in (self._undoable, self._doubted) if saved for part in saved.parts]
            self._folder.sweep(self.state.archive.parts + earlier)

    def _signs_of_life(self, state: str) -> dict[str, Any]:
        now = iso(as_datetime(time.time_ns() // 1000))
        return {"state": state, "checkpoint_time": now, "checkpoint_every": self._every, "lag": self.lag}

    def _show(self, state: str) -> None:
        """Tell readers how the writer is, without a new checkpoint."""
        with _storage_errors():
            self._folder.amend({"writer": self._signs_of_life(state)})


@contextlib.contextmanager
def _storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write the store: {error}. Its last checkpoint is intact") from error
