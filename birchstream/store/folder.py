"""A store's folder, as its one writer uses it."""

import contextlib
import os
import re
import tempfile
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import filelock

from birchstream._kernels.threads import together
from birchstream.errors import StoreError
from birchstream.store import manifest
from birchstream.store.manifest import CURRENT, DATA, PREVIOUS
from birchstream.store.parts import Checkpoint, DamageError, Part, write_all

_LOCK = "writer.lock"
_OURS = re.compile(r"[a-z]+-[0-9a-f]{16}\.(arrow|parquet)")


class Folder:
    """Holds the writer's lock from construction to `close`."""

    def __init__(self, path: str | os.PathLike) -> None:
        if "://" in os.fspath(path):
            raise StoreError("a store must be a folder on a file system, not a URL")
        self.path = Path(path).expanduser().absolute()
        self.data = self.path / DATA
        self.last: Checkpoint | None = None
        self._before: list[Part] = []
        self._lock = filelock.FileLock(self.path / _LOCK, thread_local=False)
        try:
            self.data.mkdir(parents=True, exist_ok=True)
            self._lock.acquire(blocking=False)
        except filelock.Timeout:
            raise StoreError(f"{self.path} is locked by another writer; a store takes one at a time") from None
        except OSError as error:
            raise StoreError(f"cannot write to {self.path}: {error.strerror}") from None

    def resume(self, accept_loss: bool) -> Checkpoint | None:
        """The newest whole checkpoint, or None for a new store."""
        if not (self.path / CURRENT).exists() and not (self.path / PREVIOUS).exists():
            # A state alone is left by a crash in the very first commit, which holds no rows.
            if any(_OURS.fullmatch(name) and not name.startswith("state") for name in os.listdir(self.data)):
                raise StoreError(f"{self.path} holds a store's files but no {CURRENT}; restore it or use a new folder")
            return None
        previous = None
        with contextlib.suppress(StoreError):
            previous = manifest.read(self.path / PREVIOUS)
        self._before = previous.parts if previous else []
        try:
            self.last = _verified(manifest.read(self.path / CURRENT), {part.path for part in self._before})
        except DamageError as damage:
            if previous is None:
                raise StoreError(f"{damage}, and there is no earlier checkpoint") from None
            lost = previous.facts.pop("followed_by")
            if not lost["replayable"] and not accept_loss:
                raise StoreError(
                    f"{damage}. Going back to the previous checkpoint would lose {lost['rows']} rows that cannot be "
                    "read again. Restore the file, or set accept_loss (--accept-loss)"
                ) from None
            self.last = _verified(previous, set())
            self._replace(CURRENT, self.last)
            fate = "will be read again" if lost["replayable"] else "are lost"
            warnings.warn(f"{damage}. Resuming from the previous checkpoint: {lost['rows']} rows {fate}", stacklevel=2)
        return self.last

    def commit(self, checkpoint: Checkpoint, replayable: bool, threads: int = 1) -> None:
        """Make a checkpoint durable. Until step 4 the store is as it was, and after it the checkpoint is whole."""
        durable = {part.path for part in self.last.parts} if self.last else set()
        # 1. Write the tables that are only in memory.
        write_all(checkpoint.parts, self.data, threads)
        # 2. Flush the new files, and their names.
        fresh = [*({part.path for part in checkpoint.parts} - durable), self.data]
        together([partial(_sync, path) for path in fresh], threads)
        # 3. Keep the last manifest, with what it would cost to go back to it.
        if self.last:
            rows = checkpoint.facts["status"]["rows_read"] - self.last.facts["status"]["rows_read"]
            cost = {"followed_by": {"rows": rows, "replayable": replayable or rows == 0}}
            self._replace(PREVIOUS, Checkpoint(self.last.facts | cost, self.last.parts))
            self._before = self.last.parts
        # 4. Replace the manifest.
        self._replace(CURRENT, checkpoint)
        self.last = checkpoint
        # 5. Delete the files that neither manifest names.
        self.sweep([])

    def amend(self, facts: dict[str, Any]) -> None:
        """Change facts of the last checkpoint that no result depends on."""
        if self.last:
            self.last = Checkpoint(self.last.facts | facts, self.last.parts)
            self._replace(CURRENT, self.last)

    def sweep(self, wanted: Iterable[Part]) -> None:
        """Delete the files that are neither committed nor `wanted`."""
        parts = [*wanted, *self._before, *(self.last.parts if self.last else [])]
        for name in set(os.listdir(self.data)) - {part.path.name for part in parts if part.path}:
            if _OURS.fullmatch(name):
                with contextlib.suppress(OSError):
                    (self.data / name).unlink()

    def close(self) -> None:
        self._lock.release()

    def _replace(self, name: str, checkpoint: Checkpoint) -> None:
        draft = self.path / "manifest.draft"
        draft.write_bytes(manifest.encode(checkpoint))
        _sync(draft)
        os.replace(draft, self.path / name)
        _sync(self.path)


class SpillFolder(Folder):
    """Where an Engine without a store puts the history that outgrows memory: private, made on need, then deleted."""

    def __init__(self) -> None:
        self.last, self._before = None, []
        self._temporary: tempfile.TemporaryDirectory | None = None

    @property
    def data(self) -> Path:  # type: ignore[override]
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="birchstream-")
        return Path(self._temporary.name)

    def sweep(self, wanted: Iterable[Part]) -> None:
        if self._temporary:
            super().sweep(wanted)

    def close(self) -> None:
        """The files outlive this call, since a closed Engine still answers queries. They go with the object."""


def _verified(checkpoint: Checkpoint, trusted: set[Path | None]) -> Checkpoint:
    for part in checkpoint.parts:
        if part.path not in trusted:
            part.content()
    return checkpoint


def _sync(path: Path | None) -> None:
    assert path is not None
    if os.name == "nt" and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
