"""What the driver of a Dask run keeps at the top of the folder: the plan, the merged clusters' ids, and the alerts.

The rows are all in the shards. Readers merge those themselves, and take only names and history from here.
"""

import hashlib
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from birchstream.alerts import Feedback
from birchstream.anomaly.table import as_json, sendable
from birchstream.encoding import Encoder
from birchstream.errors import OptionError, StoreError
from birchstream.history.archive import Archive, snapshot_part
from birchstream.options import EngineOptions
from birchstream.shards.folder import shard_paths
from birchstream.shards.merge import Merged
from birchstream.store.checkpointer import Checkpointer
from birchstream.store.outbox import Alert
from birchstream.store.packing import pack
from birchstream.store.parts import Checkpoint, Part, joined
from birchstream.store.schema import ANNOUNCED
from birchstream.stream import record, settings
from birchstream.stream.state import State
from birchstream.units.times import SECOND, duration


class Record:
    """Holds the folder's lock from construction to `close`."""

    facts: dict[str, Any]

    def __init__(self, store: str | os.PathLike, given: EngineOptions, shards: int | None) -> None:
        self.checkpointer = Checkpointer(store, given.accept_loss)
        self.path, last = self.checkpointer.folder.path, self.checkpointer.resumed
        try:
            if last and "shards" not in last.facts:
                raise StoreError(
                    f"{self.path} is an ordinary store, and a Dask run writes a folder of shards. Use a new folder, "
                    "with --schema-from to query the two together"
                )
            learned = bool(last and last.facts["encoder"])
            if last and learned and shards not in (None, last.facts["shards"]):
                raise OptionError(f"shards: the folder was made with {last.facts['shards']}, not {shards}")
            self.options = settings.settled(given, last, learned=learned)
        except BaseException:
            self.checkpointer.folder.close()
            raise
        self._feedback = Feedback(self.path)
        self._parts = [part for part in last.parts if part.kind != "outbox"] if last else []
        if last and learned:
            self.facts = last.facts | {"options": settings.stored(self.options)}
            self.facts.pop("migrated", None)
            if self.facts["options"] != last.facts["options"] and self.facts["refreshed_rows"]:
                self.facts["refreshed_rows"] = -1  # The clusters that it keeps were made under other options.
        else:
            starts = last.facts["starts"] if last else []
            plan = {"shards": last.facts["shards"] if last and starts else shards, "starts": starts}
            self.facts = record.view(State(self.options)).facts | plan | {"snapshots_seen": 0, "refreshed_rows": 0}
        self.every = self.checkpointer.every = duration(self.options.checkpoint_every) / SECOND

    @property
    def shards(self) -> list[Path]:
        return shard_paths(self.path, self.facts["shards"])

    def commit(self, alerts: list[Alert] | None = None, **facts: Any) -> None:
        self.facts = self.facts | facts
        self.checkpointer.commit(Checkpoint(self.facts, self._parts), alerts or [])

    def agree_on(self, encoder: Encoder) -> None:
        """Keep the columns that the shards will take."""
        self._keep([Part("memory", pack(encoder.memory()))], "memory")
        self.commit(encoder=encoder.state())

    def refresh(self, merged: Merged) -> None:
        """Keep the merged clusters, so that their ids hold from now on, with a snapshot if a shard has taken one."""
        rows = merged.facts["status"]["rows_read"]
        if rows == self.facts["refreshed_rows"] or not (latest := merged.of_kind("latest")):
            return
        archive = Archive([_own(part) for part in merged.of_kind("snapshot", "changes")])
        if self.facts["refreshed_rows"] and merged.snapshots_taken != self.facts["snapshots_seen"] and merged.latest:
            number = max((part.facts["snapshot"] for part in archive.parts if part.kind == "snapshot"), default=0) + 1
            archive.add_snapshot(snapshot_part(merged.latest, number, merged.facts["clock"]))
        list(archive.tidy(0, None, merged.facts["kept_from"]))
        self._keep(archive.parts + latest + merged.of_kind("memory"), "snapshot", "changes", "latest", "memory")
        facts = {"next_id": merged.next_id, "refreshed_rows": rows, "snapshots_seen": merged.snapshots_taken}
        self.commit(encoder=merged.facts["encoder"], layouts={}, **facts)

    def announce(self, merged: Merged) -> None:
        """Commit an alert for each joined group that has opened or closed since the last call."""
        groups = merged.of_kind("anomalies")[0].table()
        before = joined((part for part in self._parts if part.kind == "announced"), ANNOUNCED).to_pydict()
        known = dict(zip(before["id"], before["closed"], strict=True))
        now, events, groups = {}, [], groups.filter(groups["alerted"])
        for place, (id, state) in enumerate(zip(groups["id"].to_pylist(), groups["state"].to_pylist(), strict=True)):
            now[id] = state != "open" or known.get(id, False)
            events += [(place, "opened")] * (id not in known) + [(place, "closed")] * (now[id] and not known.get(id))
        alerts = []
        if events:
            encoder = Encoder.from_state(merged.facts["encoder"])
            alerts = [self._alert(groups.slice(place, 1), event, encoder) for place, event in events]
        if (alerts := self._feedback.screen(alerts, lambda: groups)) or events:
            self._keep([Part("announced", pa.table([list(now), list(now.values())], schema=ANNOUNCED))], "announced")
            self.commit(alerts)

    def close(self, error: BaseException | None) -> None:
        try:
            if self.checkpointer.outbox.changed:
                self.commit()
        finally:
            self.checkpointer.close(error)

    def _keep(self, parts: list[Part], *kinds: str) -> None:
        self._parts = [part for part in self._parts if part.kind not in kinds] + parts

    def _alert(self, table: pa.Table, event: str, encoder: Encoder) -> Alert:
        group = sendable(as_json(table)[0], encoder)
        identity = f"{self.checkpointer.store_id}:{group['id']}" + ":closed" * (event == "closed")
        return {"key": hashlib.sha256(identity.encode()).hexdigest()[:24], "event": event} | group


def _own(part: Part) -> Part:
    """The part as it is if it is stored in today's layout, or else a copy that is."""
    facts = {name: value for name, value in part.facts.items() if name != "layout"}
    return part if part.path and facts == part.facts else Part(part.kind, part.table(), **facts)
