"""The checkpointer: when to commit, the alerts that wait for a commit, and the writer's signs of life."""

import contextlib
import os
import time
import uuid
from collections.abc import Iterator
from typing import Any

from birchstream.errors import StoreError
from birchstream.store.folder import Folder, SpillFolder
from birchstream.store.outbox import Alert, Outbox
from birchstream.store.parts import Checkpoint
from birchstream.units.times import as_datetime, iso


class Checkpointer:
    """Owns a store's folder and its outbox, from construction to `close`. Without a store it writes nothing."""

    def __init__(self, store: str | os.PathLike | None, accept_loss: bool) -> None:
        self.every = 0.0
        """Seconds between checkpoints."""
        self.lag: int | None = None
        self.trouble: str | None = None
        """Why the source cannot be read just now."""
        self._ended_at, self._took = time.monotonic(), 0.0
        self._id = uuid.uuid4().hex
        self.folder = SpillFolder() if store is None else Folder(store)
        self.path = None if store is None else self.folder.path
        try:
            self.resumed = self.folder.resume(accept_loss)
            self.outbox = Outbox(self.resumed.of_kind("outbox") if self.resumed else [])
        except BaseException:
            self.folder.close()
            raise
        self.store_id: str | None = self.resumed.facts.get("store_id") if self.resumed else None

    def hear(self, lag: int | None, trouble: str | None) -> None:
        """Note how the source is. Readers are told at once when its trouble begins or ends."""
        self.lag = None if trouble and lag is None else self.lag if lag is None else lag
        news, self.trouble = (trouble is None) != (self.trouble is None), trouble
        if news:
            self.show()

    def due(self, alerts: list[Alert], *, patient: bool) -> bool:
        """Whether it is time for a checkpoint, or one of these alerts waits for one. A patient caller is back soon."""
        waited = time.monotonic() - self._ended_at
        # A flood of alerts may spend a sixth of the time on checkpoints, or half if they are slow.
        pause = min(5 * self._took, max(self._took, 0.25)) if patient and self.path else 0.0
        return waited >= self.every or (bool(alerts) and waited >= pause and self.outbox.wanted(alerts))

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Around all the work of a checkpoint."""
        started = time.monotonic()
        try:
            yield
        finally:
            self._ended_at = time.monotonic()
            self._took = self._ended_at - started

    def commit(self, checkpoint: Checkpoint, alerts: list[Alert], replayable: bool = True, threads: int = 1) -> None:
        """Make a checkpoint durable together with its new alerts, and only then put those in the outbox.

        `replayable` says whether the rows since the last checkpoint could be read again.
        """
        if self.path:
            if checkpoint.facts["status"]["rows_read"] or "shards" in checkpoint.facts:
                self.store_id = self.store_id or uuid.uuid4().hex  # Copies of a store are known by this.
            facts = checkpoint.facts | {"store_id": self.store_id} | self._signs_of_life(checkpoint, "running", None)
            parts = checkpoint.parts + self.outbox.parts_with(alerts)
            with storage_errors():
                self.folder.commit(Checkpoint(facts, parts), replayable, threads)
        self.outbox.add(alerts)

    def show(self, state: str = "running", error: BaseException | None = None) -> None:
        """Tell readers how the writer is, without a new checkpoint: `running`, `closed` or `failed`."""
        if self.folder.last:
            with storage_errors():
                self.folder.amend(self._signs_of_life(self.folder.last, state, error))

    def beat(self) -> None:
        """In place of a checkpoint that is due but would hold nothing new."""
        self.show()
        self._ended_at = time.monotonic()

    def close(self, error: BaseException | None = None) -> None:
        """Release the store, leaving word of the error that ended the writer, if one did."""
        try:
            with contextlib.suppress(*[StoreError] if error else []):
                self.show("failed" if error else "closed", error)
        finally:
            self.folder.close()

    def _signs_of_life(self, checkpoint: Checkpoint, state: str, error: BaseException | None) -> dict[str, Any]:
        writer = {
            "id": self._id,
            "state": state,
            "error": error and _explained(error),
            "checkpoint_time": iso(as_datetime(time.time_ns() // 1000)),
            "checkpoint_every": self.every,
            "lag": self.lag,
        }
        return {"writer": writer, "status": checkpoint.facts["status"] | {"trouble": self.trouble}}


@contextlib.contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot write the store: {error}. Its last checkpoint is intact") from error


def _explained(error: BaseException) -> str:
    """Our own messages are written to be shown. Any other could hold a secret, so only its kind is kept."""
    return str(error)[:1000] if type(error).__module__.startswith("birchstream") else type(error).__name__
