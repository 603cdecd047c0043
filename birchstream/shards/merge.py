"""Several stores as one. Every query is a function of a checkpoint, so the merge is a checkpoint too."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly.table import GROUPS, join_groups, joined_ids
from birchstream.history.identity import carry_ids
from birchstream.history.summary import Summary
from birchstream.shards.combinable import origins, refuse_unlike_options
from birchstream.shards.members import aligned
from birchstream.shards.reduction import aged, reduced
from birchstream.shards.replay import Source, moments, replayed
from birchstream.store.packing import pack
from birchstream.store.parts import Checkpoint, Part, joined
from birchstream.store.schema import ANNOUNCED, HISTORY
from birchstream.units.times import duration

_ADDED = ("rows_read", "rows_accepted", "rows_rejected", "tombstones", "leaves", "open_groups")
_ROWS_FOR_A_CLOCK = 200


class Merged(Checkpoint):
    """The checkpoint of the named stores together. Each kind of part is worked out when it is first asked for.

    `record` is what a Dask run keeps beside its shards: the last merged clusters, and their history.
    """

    def __init__(self, stores: Mapping[str, Checkpoint], record: Checkpoint | None = None) -> None:
        refuse_unlike_options(stores)
        checkpoints = list(stores.values())
        self._encoder, members = aligned(checkpoints, record)
        self._record, self._members = members[-1] if record else None, members[: len(checkpoints)]
        self._lock = threading.RLock()
        self._made: dict[str, list[Part]] = {}
        started = [checkpoint.facts for checkpoint in checkpoints if checkpoint.facts["encoder"]]
        options = record.facts["options"] if record else (started or [checkpoints[0].facts])[0]["options"]
        leader = max(checkpoints, key=_standing)
        self.facts = {
            "options": options | {"max_leaves": max(facts["options"]["max_leaves"] for facts in started)}
            if started
            else options,
            "encoder": self._encoder and self._encoder.state(),
            "layouts": {},
            "clock": leader.facts["clock"],
            "kept_from": max((facts["kept_from"] for facts in started if facts["kept_from"] is not None), default=None),
            "writer": _writer([checkpoint.facts["writer"] for checkpoint in checkpoints]),
            "status": leader.facts["status"]
            | _totals(stores)
            | {"columns": self._encoder.report() if self._encoder else []},
        }

    @cached_property
    def origins(self) -> list[dict[str, Any]]:
        return [origin for member in self._members for origin in origins(member.checkpoint)]

    @property
    def parts(self) -> list[Part]:  # type: ignore[override]
        return self.of_kind("latest", "memory", *HISTORY)

    def of_kind(self, *kinds: str) -> list[Part]:
        with self._lock:
            for kind in kinds:
                if kind not in self._made:
                    self._made[kind] = self._make(kind)
            return [part for kind in kinds for part in self._made[kind]]

    @property
    def latest(self) -> Summary | None:
        return self._refresh[0]

    @property
    def next_id(self) -> int:
        """The first cluster id that neither the latest clusters nor their history use."""
        return self._history[1]

    @property
    def snapshots_taken(self) -> int:
        """How many snapshots the stores have ever taken between them."""
        each = (member.checkpoint.of_kind("snapshot") for member in self._members)
        return sum(max((part.facts["snapshot"] for part in parts), default=0) for parts in each)

    def _make(self, kind: str) -> list[Part]:
        members = self._members
        match kind:
            case "frames":
                return [part for number, member in enumerate(members) for part in member.frames(number, len(members))]
            case "rejected" | "series":
                return [part for member in members for part in member.checkpoint.of_kind(kind)]
            case "anomalies":
                return [Part(kind, join_groups(*self._groups))]
            case "anomaly_rows":
                return self._group_rows()
            case "snapshot" | "changes":
                return [part for part in self._history[0] if part.kind == kind]
            case "latest" if self.latest:
                return [self.latest.part(kind)]
            case "memory" if self._encoder:
                return [Part(kind, pack(self._encoder.memory()))]
        return []

    @cached_property
    def _groups(self) -> tuple[list[pa.Table], frozenset[int]]:
        """Each store's groups, and the ids that a Dask run has announced joined groups under."""
        announced = joined(self._record.checkpoint.of_kind("announced") if self._record else [], ANNOUNCED)
        tables = [joined(member.checkpoint.of_kind("anomalies", "open"), GROUPS) for member in self._members]
        return tables, frozenset(announced["id"].to_pylist())

    def _group_rows(self) -> list[Part]:
        """The rows of each store's groups, under the ids of the joined groups."""
        ids, count = joined_ids(*self._groups), len(self._members)
        own, reported = pa.array(ids.keys(), pa.int64()), pa.array(ids.values(), pa.int64())

        def renumbered(number: int, part: Part) -> pa.Table:
            table = part.table()
            places = pc.index_in(pc.add(pc.multiply(table["group"], count), number), own)
            return table.set_column(0, "group", reported.take(places))

        return [
            Part.made_from(part, partial(renumbered, number))
            for number, member in enumerate(self._members)
            for part in member.checkpoint.of_kind("anomaly_rows")
        ]

    @cached_property
    def _recorded(self) -> Summary | None:
        parts = self._record.held("latest") if self._record else []
        return self._record.summary(parts[0]) if self._record and parts else None

    @cached_property
    def _refresh(self) -> tuple[Summary | None, int, list[Part]]:
        """The latest clusters, the next unused id, and the changes since the record.

        Ids carry on from the record or, without one, from the first store.
        """
        sources = [
            Source(member, part, member.checkpoint.facts["clock"])
            for member in self._members
            for part in member.held("latest")
        ]
        if not sources:
            return None, 0, []
        if self._record and self._recorded:
            old, facts = self._recorded, self._record.checkpoint.facts
            if facts["refreshed_rows"] == self.facts["status"]["rows_read"]:
                return old, facts["next_id"], []
            next_id = facts["next_id"]
        else:
            old = sources[0].member.summary(sources[0].part)
            next_id = int(old.ids.max(initial=-1)) + 1
        clustered = self._clustered(sources, self.facts["clock"], "full", self._recorded)
        latest, next_id, changes = carry_ids(old, clustered, next_id, self.facts["clock"])
        return latest, next_id, [] if changes is None else [Part("changes", changes)]

    @cached_property
    def _history(self) -> tuple[list[Part], int]:
        latest, next_id, changes = self._refresh
        if latest is None:
            return [], next_id
        if self._record and self._recorded:
            return self._record.snapshots() + self._record.checkpoint.of_kind("changes") + changes, next_id
        steps, summary = [], None
        for moment in moments(self._members):
            summary = self._clustered(moment.sources, moment.time, "quick", summary)
            steps.append((moment, summary))
        return replayed(steps, latest, self.facts["clock"], next_id)

    def _clustered(
        self, sources: list[Source], time: int, effort: Literal["full", "quick"], before: Summary | None
    ) -> Summary:
        """The sources' entries as they weigh at `time`, in clusters numbered from zero."""
        assert self._encoder is not None
        options = self.facts["options"]
        # A half-life in rows runs on each store's own count, so there is no common clock to bring them to.
        rate = 1 / duration(options["half_life"]) if isinstance(options["half_life"], str) else 0
        summaries = (aged(member.summary(part), max(0, time - then) * rate) for member, part, then in sources)
        leaves = replace(reduced(summaries, self._encoder, options["max_leaves"]), method=options["method"])
        wanted = options["n_clusters"]
        wanted = wanted if isinstance(wanted, str) else min(wanted, max(1, len(leaves.features)))
        return leaves.clustered(wanted, (len(before.ids) or None) if before else None, effort, before)


def _standing(checkpoint: Checkpoint) -> tuple[bool, bool, int]:
    """The latest clock leads, but as in one stream, a few rows with a stray time move nothing."""
    clock = checkpoint.facts["clock"]
    return clock is not None, checkpoint.facts["status"]["rows_accepted"] >= _ROWS_FOR_A_CLOCK, clock or 0


def _totals(stores: Mapping[str, Checkpoint]) -> dict[str, Any]:
    each = {name: checkpoint.facts["status"] for name, checkpoint in stores.items()}
    return {key: sum(status[key] for status in each.values()) for key in _ADDED} | {
        "positions": _positions({name: status["positions"] for name, status in each.items()}),
        "warming_up": all(status["warming_up"] for status in each.values()),
        "problem": next((f"{name}: {status['problem']}" for name, status in each.items() if status["problem"]), None),
        "trouble": next((status["trouble"] for status in each.values() if status["trouble"]), None),
        "lost": [entry for status in each.values() for entry in status["lost"]],
        "shards": sum(status.get("shards", 1) for status in each.values()),
    }


def _writer(writers: list[dict[str, Any]]) -> dict[str, Any]:
    """A writer that has failed; or else the running one that has been silent longest; or the last to close."""
    writers = sorted(writers, key=lambda writer: datetime.fromisoformat(writer["checkpoint_time"]))
    lags = [writer["lag"] for writer in writers if writer["lag"] is not None]
    shown = next((each for state in ("failed", "running") for each in writers if each["state"] == state), writers[-1])
    return shown | {"lag": sum(lags) if lags else None}


def _positions(each: dict[str, Any]) -> dict[Any, Any]:
    """All in one mapping or, if that would hide some, each store's under its name."""
    if all(isinstance(positions, dict) for positions in each.values()):
        together = {key: position for positions in each.values() for key, position in positions.items()}
        if len(together) == sum(map(len, each.values())):
            return together
    return each
