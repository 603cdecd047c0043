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

from birchstream._kernels.threads import together
from birchstream.errors import StoreError
from birchstream.store import durable, manifest
from birchstream.store.lock import locked
from birchstream.store.manifest import CURRENT, DATA, PREVIOUS
from birchstream.store.parts import Checkpoint, DamageError, Part, write_all
from birchstream.store.schema import HISTORY

_OURS = re.compile(r"[a-z_]+-[0-9a-f]{16}\.(arrow|parquet)")


class Folder:
    """Holds the writer's lock from construction to `close`."""

    def __init__(self, path: str | os.PathLike) -> None:
        if "://" in os.fspath(path):
            raise StoreError("a store must be a folder on a file system, not a URL")
        self.path = Path(path).expanduser().absolute()
        self.data = self.path / DATA
        self.last: Checkpoint | None = None
        self.damaged: list[DamageError] = []
        """What `resume` found of old history that cannot be read."""
        self._before: list[Part] = []
        try:
            self.data.mkdir(parents=True, exist_ok=True)
            self._lock = locked(self.path)
            self._manifest = self._manifest_on_disk()
        except OSError as error:
            raise StoreError(f"cannot write to {self.path}: {error.strerror}") from None

    def resume(self, accept_loss: bool) -> Checkpoint | None:
        """The newest whole checkpoint, or None for a new store."""
        if not (self.path / CURRENT).exists() and not (self.path / PREVIOUS).exists():
            # Format 1 wrote a state file in its very first commit, which holds no rows.
            if any(_OURS.fullmatch(name) and not name.startswith("state") for name in os.listdir(self.data)):
                raise StoreError(f"{self.path} holds a store's files but no {CURRENT}; restore it or use a new folder")
            return None
        previous = None
        with contextlib.suppress(StoreError):
            previous = manifest.read(self.path / PREVIOUS)
        self._before = previous.parts if previous else []
        try:
            self.last = self._verified(manifest.read(self.path / CURRENT))
        except DamageError as damage:
            if previous is None:
                raise StoreError(f"{damage}, and there is no earlier checkpoint") from None
            lost = previous.facts.pop("followed_by")
            if not lost["replayable"] and not accept_loss:
                raise StoreError(
                    f"{damage}. Going back to the previous checkpoint would lose {lost['rows']} rows that cannot be "
                    "read again. Restore the file, or set accept_loss (--accept-loss)"
                ) from None
            self.last = self._verified(previous)
            fate = "will be read again" if lost["replayable"] else "are lost"
            warnings.warn(f"{damage}. Resuming from the previous checkpoint: {lost['rows']} rows {fate}", stacklevel=2)
        return self.last

    def commit(self, checkpoint: Checkpoint, replayable: bool, threads: int = 1) -> None:
        """Make a checkpoint durable. Until step 4 the store is as it was, and after it the checkpoint is whole."""
        self._check_sole_writer()
        last = self.last.parts if self.last else []  # After a migration, some of these are only in memory.
        flushed = {part.path for part in last}
        # 1. Write the tables that are only in memory.
        write_all({*checkpoint.parts, *last}, self.data, threads)
        # 2. Flush the new files, and their names.
        fresh = {part.path for part in (*checkpoint.parts, *last)} - flushed
        together([partial(durable.sync, path) for path in (*fresh, self.data) if path], threads)
        # 3. Keep the last manifest, with what it would cost to go back to it.
        if self.last:
            rows = checkpoint.facts["status"]["rows_read"] - self.last.facts["status"]["rows_read"]
            cost = {"followed_by": {"rows": rows, "replayable": replayable or rows == 0}}
            durable.replace(self.path / PREVIOUS, manifest.encode(Checkpoint(self.last.facts | cost, last)))
            self._before = last
        # 4. Replace the manifest.
        self._replace_manifest(checkpoint)
        # 5. Delete the files that neither manifest names.
        self.sweep([])

    def amend(self, facts: dict[str, Any]) -> None:
        """Change facts of the last checkpoint that no result depends on."""
        if self.last and all(part.path for part in self.last.parts):
            self._replace_manifest(Checkpoint(self.last.facts | facts, self.last.parts))

    def sweep(self, wanted: Iterable[Part]) -> None:
        """Delete the files that are neither committed nor `wanted`."""
        self._check_sole_writer()
        parts = [*wanted, *self._before, *(self.last.parts if self.last else [])]
        for name in set(os.listdir(self.data)) - {part.path.name for part in parts if part.path}:
            if _OURS.fullmatch(name):
                with contextlib.suppress(OSError):
                    (self.data / name).unlink()

    def close(self) -> None:
        self._lock.close()

    def _verified(self, checkpoint: Checkpoint) -> Checkpoint:
        """Going back one checkpoint cannot repair history that it shares, so such damage is only noted."""
        shared, self.damaged = {part.origin for part in self._before}, []
        for part in checkpoint.parts:
            try:
                part.verify()
            except DamageError as damage:
                if part.kind not in HISTORY or part.origin not in shared:
                    raise
                self.damaged.append(damage)
        return checkpoint

    def _replace_manifest(self, checkpoint: Checkpoint) -> None:
        self._check_sole_writer()
        content = manifest.encode(checkpoint)
        try:
            durable.replace(self.path / CURRENT, content)
        except BaseException:
            if self._manifest_on_disk() == content:
                self._manifest, self.last = content, checkpoint
            raise
        self._manifest, self.last = content, checkpoint

    def _check_sole_writer(self) -> None:
        """Some file systems grant a lock to two machines. Each writer replaces the manifest as soon as it starts."""
        if self._manifest_on_disk() not in (self._manifest, None):
            raise StoreError(
                f"another writer has taken over {self.path}, so this one stops without its latest rows. "
                "A store needs a file system whose locks work across machines"
            )

    def _manifest_on_disk(self) -> bytes | None:
        try:
            return (self.path / CURRENT).read_bytes()
        except FileNotFoundError:
            return None


class SpillFolder(Folder):
    """Where an Engine without a store puts the history that outgrows memory: private, made on need, then deleted."""

    def __init__(self) -> None:
        self.last, self._before, self.damaged = None, [], []
        self._temporary: tempfile.TemporaryDirectory | None = None

    @property
    def data(self) -> Path:  # type: ignore[override]
        self._temporary = self._temporary or tempfile.TemporaryDirectory(prefix="birchstream-")
        return Path(self._temporary.name)

    def resume(self, accept_loss: bool) -> None:
        return None

    def sweep(self, wanted: Iterable[Part]) -> None:
        if self._temporary:
            super().sweep(wanted)

    def close(self) -> None:
        """The files outlive this call, since a closed Engine still answers queries. They go with the object."""

    def _check_sole_writer(self) -> None:
        """Nobody else knows this folder."""
