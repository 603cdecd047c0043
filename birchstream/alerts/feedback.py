"""What the people on call have told a store: its mutes and the names of its clusters.

These live in one small file beside the checkpoints, which any process may change under a lock while a writer runs.
"""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import filelock
import pyarrow as pa
from pydantic import BaseModel, ValidationError

from birchstream.alerts.mutes import Group, Like, Mute, silences
from birchstream.anomaly.table import KINDS, as_json
from birchstream.errors import OptionError, StoreError
from birchstream.store import durable
from birchstream.store.manifest import CURRENT
from birchstream.store.outbox import Alert
from birchstream.units import times

FILE = "feedback.json"
MOST_MUTES = 1000
MOST_NAMES = MOST_MARKS = 10_000
LONGEST_TEXT, LONGEST_NAME = 1000, 100
_FORMAT = 1
_LOCK_SECONDS = 5

log = logging.getLogger("birchstream")


class _Saved(BaseModel):
    format: int = _FORMAT
    next_id: int = 1
    mutes: list[Mute] = []
    names: dict[int, str] = {}
    silenced: list[int] = []
    """The groups whose alerts a mute kept back, oldest first."""
    held: dict[int, str] = {}
    """For those of them that are still open, the key of the alert."""

    def in_force(self) -> list[Mute]:
        now = datetime.now(UTC)
        return [mute for mute in self.mutes if mute.in_force(now)]


class Feedback:
    """The mutes and names of the store in a folder. Without a folder there are none."""

    def __init__(self, store: str | os.PathLike | None) -> None:
        self._path = None if store is None else Path(store).expanduser().absolute() / FILE
        self._let_through: set[int] = set()
        self._problem = ""

    def mutes(self) -> list[Mute]:
        """The mutes in force, oldest first."""
        return self._read().in_force()

    def mute(
        self,
        where: Mapping[str, str] | None = None,
        *,
        column: str | None = None,
        kind: str | None = None,
        duration: str | timedelta | None = None,
        note: str = "",
    ) -> Mute:
        """Silence the incidents in rows with these key values, about this column, and of this kind."""
        if not (where or column or kind):
            raise OptionError("a mute needs a key value, a column or a kind")
        if kind and kind not in KINDS:
            raise OptionError(f"kind: write one of {', '.join(KINDS)}")
        return self._add(duration, where=dict(where or {}), column=column or None, kind=kind or None, note=note)

    def expect(self, group: Group, *, duration: str | timedelta | None = None, note: str = "") -> Mute:
        """Mark a group, given as a row of `anomalies()`, as expected, so that its like raises no more alerts."""
        return self._add(duration, kind=group["kind"], like=Like.of(group), note=note)

    def unmute(self, id: int) -> None:
        with self._changing() as saved:
            if all(mute.id != id for mute in saved.mutes):
                raise OptionError(f"there is no mute {id}")
            saved.mutes = [mute for mute in saved.mutes if mute.id != id]

    def names(self) -> dict[int, str]:
        """The names that people have given, by cluster id."""
        return self._read().names

    def name(self, cluster: int, name: str | None) -> None:
        """Name a cluster. None, or an empty name, gives it its automatic name back."""
        name = " ".join((name or "").split())
        if len(name) > LONGEST_NAME or not name.isprintable():
            raise OptionError(f"a name may have up to {LONGEST_NAME} printable characters")
        with self._changing() as saved:
            saved.names.pop(cluster, None)
            if name and len(saved.names) >= MOST_NAMES:
                raise OptionError(f"a store keeps at most {MOST_NAMES:,} names; remove some first")
            saved.names |= {int(cluster): name} if name else {}

    def marked(self, groups: pa.Table) -> pa.Table:
        """The groups with a column `muted`: their alert was kept back, they are expected, or a mute covers them now."""
        saved = self._read()
        mutes = saved.in_force()
        muted = set(saved.silenced) | {mute.like.group for mute in mutes if mute.like}
        if mutes:
            muted |= {id for id, group in open_groups(groups).items() if silences(mutes, group)}
        return groups.append_column("muted", pa.array([id in muted for id in groups["id"].to_pylist()], pa.bool_()))

    def screen(self, alerts: list[Alert], groups: Callable[[], pa.Table]) -> list[Alert]:
        """For the writer, before each checkpoint: the alerts that no mute silences.

        To these it adds the openings of silenced incidents that have outlasted or outgrown their mute. If the file
        cannot be used, nothing is silenced.
        """
        try:
            saved = self._read()
            if not saved.mutes and not saved.held:
                return alerts
            before = saved.model_copy(deep=True)
            passed, let_through = self._screened(saved, alerts, groups)
            if saved != before:
                with self._changing() as latest:  # Only the writer changes these two.
                    latest.held, latest.silenced = saved.held, saved.silenced[-MOST_MARKS:]
        except StoreError as error:
            if str(error) != self._problem:
                log.warning(f"No alert is muted: {error}")
            self._problem = str(error)
            return alerts
        self._let_through, self._problem = let_through, ""
        return passed

    def _screened(
        self, saved: _Saved, alerts: list[Alert], groups: Callable[[], pa.Table]
    ) -> tuple[list[Alert], set[int]]:
        """An opening that is let through stays held until the next call, when its checkpoint is known to be durable."""
        mutes, passed, let_through = saved.in_force(), [], set()
        saved.held = {id: key for id, key in saved.held.items() if id not in self._let_through}
        silenced = dict.fromkeys(id for id in saved.silenced if id not in self._let_through)
        for alert in alerts:
            id = alert["id"]
            if alert["event"] == "closed":
                if id in saved.held and not silences(mutes, alert):
                    passed += [late_opening(alert, saved.held[id]), alert]
                    let_through.add(id)
                elif id not in silenced:
                    passed.append(alert)
            elif silences(mutes, alert):
                saved.held[id], silenced[id] = alert["key"], None
            else:
                saved.held.pop(id, None)
                silenced.pop(id, None)
                passed.append(alert)
        still_open = open_groups(groups(), saved.held) if saved.held else {}
        for id, group in still_open.items():
            if not silences(mutes, group):
                passed.append(late_opening(group, saved.held[id]))
                let_through.add(id)
        saved.held = {id: key for id, key in saved.held.items() if id in still_open or id in let_through}
        saved.silenced = list(silenced)
        return passed, let_through

    def _add(self, duration: str | timedelta | None, **conditions: Any) -> Mute:
        now = time.time_ns() // 1000
        length = None if duration is None else times.duration(duration)
        if length is not None and length <= 0:
            raise OptionError("a mute must last longer than 0")
        conditions |= {"since": times.as_datetime(now), "until": times.as_datetime(length and now + length)}
        try:
            mute = Mute(id=0, **conditions)
            texts = [mute.note, mute.column or "", *mute.where, *mute.where.values()]
            if len(mute.where) > 5 or any(len(text.encode()) > LONGEST_TEXT for text in texts):
                raise ValueError
        except ValueError:
            raise OptionError(f"a mute takes up to 5 key values, and texts of up to {LONGEST_TEXT:,} bytes") from None
        with self._changing() as saved:
            if len(saved.mutes) >= MOST_MUTES:
                raise OptionError(f"a store keeps at most {MOST_MUTES:,} mutes; undo some first")
            saved.mutes.append(mute := mute.model_copy(update={"id": saved.next_id}))
            saved.next_id += 1
        return mute

    def _read(self) -> _Saved:
        try:
            saved = _Saved.model_validate_json(self._path.read_bytes()) if self._path else _Saved()
        except (FileNotFoundError, NotADirectoryError):
            return _Saved()
        except OSError as error:
            raise StoreError(f"cannot read {self._path}: {error.strerror}") from None
        except ValidationError:
            raise StoreError(f"{self._path} is damaged. Restore it, or delete it to drop all mutes and names") from None
        if saved.format != _FORMAT:
            raise StoreError(f"{self._path} was written by a newer birchstream")
        return saved

    @contextlib.contextmanager
    def _changing(self) -> Iterator[_Saved]:
        if self._path is None or not self._path.with_name(CURRENT).exists():
            raise StoreError(
                f"there is no store in {self._path.parent}" if self._path else "this needs a store's folder"
            )
        try:
            with filelock.FileLock(self._path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
                saved = self._read()
                saved.mutes = saved.in_force()
                yield saved
                durable.replace(self._path, saved.model_dump_json().encode())
        except filelock.Timeout:
            raise StoreError(f"another process has held {self._path} for {_LOCK_SECONDS} s") from None
        except OSError as error:
            raise StoreError(f"cannot write {self._path}: {error.strerror}") from None


def late_opening(group: Group, key: str) -> Alert:
    """The opening of an incident that was held back, with what is known of it by now.

    A stored group's examples hold context columns, which must not leave, so they are left out.
    """
    told = {name: value for name, value in group.items() if name != "muted"}
    return told | {"key": key, "event": "opened", "state": "open", "closed_at": None, "examples": []}


def open_groups(groups: pa.Table, ids: Collection[int] | None = None) -> dict[int, Group]:
    """The open groups as JSON values, by id: all, or those among `ids`."""
    rows = zip(groups["id"].to_pylist(), groups["state"].to_pylist(), strict=True)
    wanted = pa.array([state == "open" and (ids is None or id in ids) for id, state in rows], pa.bool_())
    return {group["id"]: group for group in as_json(groups.filter(wanted))}
