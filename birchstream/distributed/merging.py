"""Writing several stores as one."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from birchstream.errors import StoreError
from birchstream.history.archive import Archive
from birchstream.history.summary import Summary
from birchstream.query.reader import Store
from birchstream.shards.combinable import origins
from birchstream.store import manifest
from birchstream.store.folder import Folder
from birchstream.store.parts import Checkpoint, Part
from birchstream.store.schema import HISTORY


def merge_stores(dirs: Sequence[str | os.PathLike], out: str | os.PathLike) -> dict[str, Any]:
    """Write what the stores hold as one new store, and return its status. It can be queried, but not resumed."""
    merged = Store(*dirs).newest("latest", "memory", "open", *HISTORY)
    if problem := merged.facts["status"]["problem"]:
        raise StoreError(f"The stores cannot be combined: {problem}")
    place = Path(out).expanduser()
    if (place / manifest.CURRENT).exists() or any((place / manifest.DATA).glob("*")):
        raise StoreError(f"{out} already holds a store; merge into a new folder")
    latest = merged.of_kind("latest")
    summary = Summary.of(latest[0]) if latest else None
    facts: dict[str, Any] = {name: fact for name, fact in merged.facts.items() if name != "stream"} | {
        "origins": origins(merged),
        "layouts": {},
        "writer": merged.facts["writer"] | {"state": "closed", "lag": None},
        "status": merged.facts["status"] | {"leaves": len(summary.features) if summary else 0},
    }
    with contextlib.closing(Folder(out)) as folder:
        try:
            archive = Archive([])
            parts = merged.of_kind(*HISTORY)
            for part in parts:
                archive.add(_copied(part))
                if archive.full or part is parts[-1]:
                    for _ in archive.tidy(facts["clock"] or 0, summary.scale if summary else None):
                        if archive.full:
                            archive.spill(folder.data)
                    archive.spill(folder.data)
                    folder.sweep(archive.parts)
            rest = [_copied(part) for part in merged.of_kind("latest", "memory", "open")]
            folder.commit(Checkpoint(facts, archive.parts + rest), replayable=True)
        except OSError as error:
            raise StoreError(f"cannot write {out}: {error}") from error
    return facts["status"]


def _copied(part: Part) -> Part:
    """In memory, and with frames open to compaction again, since other stores have frames of the same times."""
    facts = {name: value for name, value in part.facts.items() if name not in ("compact", "layout", "unfinished")}
    return Part(part.kind, part.table(), **facts)
