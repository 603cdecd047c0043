"""What the driver of a Dask run keeps at the top of the folder: the plan, the merged clusters' ids, and the alerts.

The rows are all in the shards. Readers merge those themselves, and take only names and history from here.
"""

import hashlib
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly import as_json
from birchstream.errors import OptionError, StoreError
from birchstream.history.archive import Archive
from birchstream.options import EngineOptions, parse, resumed
from birchstream.shards.folder import shard_paths
from birchstream.shards.merge import Merged
from birchstream.shards.replay import snapshot_part
from birchstream.store.folder import Folder
from birchstream.store.parts import Checkpoint, Part
from birchstream.stream import saving
from birchstream.stream.schema import with_adopted_columns
from birchstream.stream.state import State
from birchstream.units.times import SECOND, as_datetime, duration, iso


class Record:
    """Holds the folder's lock from construction to `close`."""

    facts: dict[str, Any]

    def __init__(self, store: str | os.PathLike, given: EngineOptions, shards: int | None) -> None:
        self._folder = Folder(store)
        self.path = self._folder.path
        try:
            last = self._folder.resume(given.accept_loss)
            if last and "shards" not in last.facts:
                raise StoreError(
                    f"{self.path} is an ordinary store, and a Dask run writes a folder of shards. Use a new folder, "
                    "with --schema-from to query the two together"
                )
            self._parts = last.parts if last else []
            if last and last.facts["encoder"]:
                if shards not in (None, last.facts["shards"]):
                    raise OptionError(f"shards: the folder was made with {last.facts['shards']}, not {shards}")
                columns = {column["role"]: column["name"] for column in last.facts["encoder"]["columns"]}
                self.options = resumed(last.facts["options"], given, columns.get("time"))
                self.facts = last.facts | {"options": saving.stored_options(self.options)}
            else:
                # Nothing has been learned under the old options, so they can still be corrected.
                old: dict[str, Any] = last.facts if last else {"options": {}, "shards": None, "starts": []}
                self.options = with_adopted_columns(
                    parse(EngineOptions, old["options"] | given.model_dump(exclude_unset=True))
                )
                self.facts = saving.view(State(self.options)).facts | {
                    "shards": old["shards"] if old["starts"] else shards,
                    "starts": old["starts"],
                    "store_id": uuid.uuid4().hex,
                    "announced": [],
                    "alerts": [],
                    "snapshots_seen": 0,
                    "refreshed_rows": 0,
                }
        except BaseException:
            self._folder.close()
            raise
        self.every = duration(self.options.checkpoint_every) / SECOND

    @property
    def shards(self) -> list[Path]:
        return shard_paths(self.path, self.facts["shards"])

    def commit(self, state: str = "running", **facts: Any) -> None:
        now = iso(as_datetime(time.time_ns() // 1000))
        writer = {"state": state, "checkpoint_time": now, "checkpoint_every": self.every, "lag": None}
        self.facts = self.facts | facts | {"writer": writer}
        try:
            self._folder.commit(Checkpoint(self.facts, self._parts), replayable=True)
        except OSError as error:
            raise StoreError(f"cannot write {self.path}: {error}. Its last checkpoint is intact") from error

    def refresh(self, merged: Merged) -> None:
        """Keep the merged clusters, so that their ids hold from now on, with a snapshot if a shard has taken one."""
        rows = merged.facts["status"]["rows_read"]
        if rows == self.facts["refreshed_rows"] or not (latest := merged.of_kind("latest")):
            return
        archive = Archive([_own(part) for part in merged.of_kind("snapshot", "changes")])
        if self.facts["refreshed_rows"] and merged.snapshots_taken != self.facts["snapshots_seen"] and merged.latest:
            number = max((part.facts["snapshot"] for part in archive.parts if part.kind == "snapshot"), default=0) + 1
            archive.add_snapshot(snapshot_part(merged.latest, number, merged.facts["clock"]))
        if merged.facts["kept_from"] is not None:
            archive.drop_before(merged.facts["kept_from"])
        list(archive.tidy(0, None))
        self._parts = archive.parts + latest
        facts = {"next_id": merged.next_id, "refreshed_rows": rows, "snapshots_seen": merged.snapshots_taken}
        self.commit(encoder=merged.facts["encoder"], **facts)

    def announce(self, merged: Merged, on_alert: Callable[[dict[str, Any]], Any] | None) -> None:
        """Record the groups that are new, then publish them. A crash may repeat an alert, under the same key."""
        groups = merged.of_kind("anomalies")[0].table()
        groups = groups.filter(pc.invert(pc.is_in(groups["id"], pa.array(self.facts["announced"], pa.int64()))))
        if new := as_json(groups):
            alerts = [{"key": self._key(group["id"]), "event": "opened"} | group for group in new] if on_alert else []
            announced = self.facts["announced"] + [group["id"] for group in new]
            self.commit(announced=announced, alerts=self.facts["alerts"] + alerts)
        if on_alert and self.facts["alerts"]:
            for alert in self.facts["alerts"]:
                on_alert(alert)
                self.facts = self.facts | {"alerts": self.facts["alerts"][1:]}
            self.commit()

    def close(self) -> None:
        try:
            if "writer" in self.facts:
                self.commit("closed")
        finally:
            self._folder.close()

    def _key(self, group: int) -> str:
        return hashlib.sha256(f"{self.facts['store_id']}:{group}".encode()).hexdigest()[:24]


def _own(part: Part) -> Part:
    return part if part.path else Part(part.kind, part.table(), **part.facts)
