"""The open groups: new signals join one or open one, and a group closes when its last signal has ended."""

import dataclasses
import hashlib
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import arrays as at
from birchstream.anomaly.flags import Flags
from birchstream.anomaly.groups import MOST_ROWS, Group, examples
from birchstream.anomaly.habits import Habits
from birchstream.anomaly.recent import Piece, Recent
from birchstream.anomaly.rules import Rules
from birchstream.anomaly.signals import Signal, new_signal, refreshed
from birchstream.anomaly.table import GROUP_ROWS, as_table, sendable, told
from birchstream.anomaly.tracker import Tracker
from birchstream.encoding.encoder import Encoder

MOST_OPEN = 64
_MOST_ENDED = 64
"""How many signals that have ended a group keeps: those with the most evidence."""


class Ledger:
    def __init__(self, encoder: Encoder, tracker: Tracker, next_id: int = 0) -> None:
        self.encoder, self.tracker, self.next_id = encoder, tracker, next_id
        self.recent = Recent(sum(max(column.size, 1) if column.role == "vector" else 1 for column in encoder.inputs))
        self.open: list[Group] = []
        self.habits = Habits()
        self.closed: list[dict[str, Any]] = []
        self.closed_rows: list[dict[str, Any]] = []
        self.alerts: list[dict[str, Any]] = []
        """Those not yet handed on."""
        self._events: list[tuple[str, Group, dict[str, Any], list[list]]] = []
        self._unwritten: dict[int, tuple[Piece, tuple[list[int], list[list]]]] = {}

    def hear(self, rules: Rules, now: int, flags: Flags) -> None:
        """Take in the signals that the kernel has raised or ended."""
        tracker, arrays = self.tracker, self.tracker.arrays
        tracker.tally["news"] = 0
        for group in self.open:
            group.signals = [refreshed(tracker, signal) for signal in group.signals]
            for signal in group.signals:
                if signal.live and (state := arrays.watches[signal.series, signal.watch]["state"]) >= at.ENDED:
                    tracker.calm(signal.series, signal.watch)
                    signal.live = False
                    if state == at.LASTED and (signal in group.cover() or signal.column in group.replaced()):
                        group.lasted = True
                    if signal.flagged and state == at.LASTED:
                        flags.release(signal.hash)
        busy = arrays.used[arrays.series["signals"][arrays.used] > 0]
        raised = [
            (int(busy[place]), int(which)) for place, which in np.argwhere(arrays.watches["state"][busy] == at.RAISED)
        ]
        alerting: list[Group] = []
        for signal in sorted((self._signal(*watch) for watch in raised), key=lambda signal: -signal.evidence):
            if signal.flagged and self._has_drifted(signal, flags):
                arrays.watches[signal.series, signal.watch]["state"] = at.LASTED
                tracker.calm(signal.series, signal.watch)
                flags.release(signal.hash)
                continue
            arrays.watches[signal.series, signal.watch]["state"] = at.GROUPED
            if signal.flagged:
                flags.held[signal.hash] = 1
            alerting += self._place(signal, rules, now)
        for group in self.open if raised else ():
            if group in alerting or not group.rows:
                self._keep_earlier_rows(group)
        self._events += [("opened", group, group.described(None), list(group.rows)) for group in alerting]
        self.close_ended(now)

    def close_ended(self, now: int) -> None:
        """Close the groups with no live signal and, if there are too many, the stalest."""
        stalest = sorted(self.open, key=lambda group: max(signal.rise for signal in group.signals))[:-MOST_OPEN]
        for group in list(self.open):
            if group in stalest or not any(signal.live for signal in group.signals):
                self.close(group, now)
        series = self.tracker.arrays.series
        series["group"][self.tracker.arrays.used] = at.NOBODY
        for group in self.open:
            for signal in group.cover():
                if signal.live:
                    series[signal.series]["group"], series[signal.series]["lead"] = group.id, signal.watch

    def close(self, group: Group, now: int) -> None:
        for signal in group.signals:
            if signal.live:
                self.tracker.calm(signal.series, signal.watch)
        self.open.remove(group)
        self.habits.remember(group)
        self._events.append(("closed", group, group.described(now), group.rows))

    def settle(self) -> None:
        """Write out the rows that groups have kept, all at once since that is slow to start, and then their alerts."""
        for piece, (numbers, rows) in self._unwritten.values():
            for row, *texts in zip(rows, *piece.texts(np.array(numbers)), strict=True):
                row += texts
        for event, group, described, rows in self._events:
            described["examples"] = examples(rows, described)
            self.alerts += [self.alert(event, described)] if group.alerted else []
            if event == "closed":
                self.closed.append(described)
                self.closed_rows += _rows_of(group)
        self._unwritten, self._events = {}, []

    def keep_rows(self, piece: Piece, start: int, members: np.ndarray) -> None:
        """Keep the rows of groups that have room. `members` has the group of each row of the piece from `start` on."""
        for group in self.open:
            if room := MOST_ROWS - len(group.rows):
                group.rows += self._noted(piece, start + np.flatnonzero(members == group.id)[:room])

    def alert(self, event: str, group: dict[str, Any]) -> dict[str, Any]:
        """A group as it is sent out, which is without its context columns."""
        alert = sendable(told(group), self.encoder)
        times = (alert["first_seen"], alert["opened_at"]) if self.tracker.tally["timed"] else ()
        identity = ascii((event, alert["id"], times, alert["where"], alert["reasons"], alert["examples"]))
        return {"key": hashlib.sha256(identity.encode()).hexdigest()[:24], "event": event} | alert

    def unfinished(self) -> tuple[pa.Table, pa.Table]:
        """The open groups as they now stand, and their rows."""
        groups = [dataclasses.replace(g, signals=[refreshed(self.tracker, s) for s in g.signals]) for g in self.open]
        rows, described = [row for group in groups for row in _rows_of(group)], [g.described(None) for g in groups]
        for group, fields in zip(groups, described, strict=True):
            fields["examples"] = examples(group.rows, fields)
        return as_table(described), pa.Table.from_pylist(rows, GROUP_ROWS)

    def state(self) -> dict[str, Any]:
        plain = {"next_id": self.next_id, "alerts": list(self.alerts), "closed_rows": list(self.closed_rows)}
        groups = [vars(group) | {"signals": [dict(vars(s)) for s in group.signals]} for group in self.open]
        parts = {"open": groups, "closed": as_table(self.closed), "habits": dataclasses.asdict(self.habits)}
        return plain | parts | {"recent": self.recent.state(int(self.tracker.tally["rows"]))}

    def load(self, state: dict[str, Any]) -> None:
        self.next_id, self.alerts, self.closed_rows = (
            state["next_id"],
            list(state["alerts"]),
            list(state["closed_rows"]),
        )
        self.open = [
            Group(**group | {"signals": [Signal(**signal) for signal in group["signals"]], "rows": list(group["rows"])})
            for group in state["open"]
        ]
        self.closed, self.habits = state["closed"].to_pylist(), Habits(**state["habits"])
        self.recent.load(state["recent"])

    def _rows(self, number: int, which: int) -> list[tuple[Piece, np.ndarray]]:
        series, first = self.tracker.arrays.series[number], self.tracker.arrays.watches[number, which]["onset_row"]
        return self.recent.matching(series["key"], series["hash"], first, self.tracker.tally["rows"])

    def _signal(self, number: int, which: int) -> Signal:
        return new_signal(self.tracker, self.encoder.columns, number, which, self._rows(number, which))

    def _has_drifted(self, signal: Signal, flags: Flags) -> bool:
        """Whether rows are flagged only because the stream's mean has crept towards them since the baseline."""
        slot = (signal.hash - 1) // 2
        if not signal.middle or signal.middle[measure := self.tracker.slots.tolist().index(slot)] is None:
            return False
        moment, upwards = self.tracker.arrays.moments[at.STREAM, :, measure], signal.hash % 2 == 0
        crept = (moment[at.MEAN] - flags.baseline.average[slot]) * moment[at.GAIN]
        return bool((crept if upwards else -crept) > 1 and abs(signal.place[measure]) < 3)

    def _place(self, signal: Signal, rules: Rules, now: int) -> list[Group]:
        """Put a signal in its group, and return that if it must now raise an alert."""
        tick = int(self.tracker.ticks["number"])
        routine = rules.habits and self.habits.is_routine(signal, self.open, bool(self.tracker.tally["timed"]))
        takers = [group for group in self.open if rules.joining and group.takes(signal, tick)]
        group = max(takers, key=lambda group: group.likeness(signal), default=None)
        if group is None or (group.alerted and routine and signal.rare):
            self.open.append(group := Group(self.next_id, now, []))
            self.next_id += 1
        explained = any(signal.symptoms & other.symptoms and signal.rare == other.rare for other in group.signals)
        ended = sorted((each for each in group.signals if not each.live), key=lambda each: -each.evidence)
        group.signals = [each for each in group.signals if each.live] + ended[:_MOST_ENDED] + [signal]
        if group.alerted or routine or (explained and not signal.rare):
            return []
        group.alerted, group.opened_at = True, now
        return [group]

    def _noted(self, piece: Piece, numbers: np.ndarray) -> list[list]:
        """Some rows of a piece, each with its time alone until `settle`."""
        rows = [[time] for time in piece.times[numbers].tolist()]
        if rows:
            _, (all_numbers, all_rows) = self._unwritten.setdefault(piece.first, (piece, ([], [])))
            all_numbers += numbers.tolist()
            all_rows += rows
        return rows

    def _keep_earlier_rows(self, group: Group) -> None:
        lead = group.cover()[0]
        if lead.live and lead.kind != "silence":
            group.rows = []
            for piece, rows in self._rows(lead.series, lead.watch):
                group.rows += self._noted(piece, rows[: MOST_ROWS - len(group.rows)])


def _rows_of(group: Group) -> list[dict[str, Any]]:
    return [{"group": group.id, "time": time, "position": position, "row": row} for time, position, row in group.rows]
