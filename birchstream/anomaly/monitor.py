"""The monitor: judges each row against a frozen baseline, and each series against its own past.

Every decision falls at a row of the stream, so none depends on batches, threads or restarts.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels.jit import readonly
from birchstream.anomaly import arrays as at
from birchstream.anomaly.baseline import Along, Baseline
from birchstream.anomaly.flags import Flags
from birchstream.anomaly.following import follow
from birchstream.anomaly.ledger import Ledger
from birchstream.anomaly.recorder import Recorder
from birchstream.anomaly.rules import Rules, for_ticks
from birchstream.anomaly.signals import refreshed
from birchstream.anomaly.table import GROUP_ROWS, SERIES, as_table
from birchstream.anomaly.tracker import Tracker
from birchstream.encoding.batch import Batch
from birchstream.encoding.encoder import Encoder
from birchstream.tree.features import Features

_ROW_SHARE, _TYPICAL_NOVELTY = 0.2, 0.3
"""A metric row's score is mostly its series' novelty, scaled so that a typical one is about 1."""


@dataclass(frozen=True)
class Verdict:
    score: np.ndarray
    group: np.ndarray
    """The id of each row's group, or -1."""
    cell: np.ndarray
    """Each row's nearest cell, or -1 for a flagged row."""
    alerts: list[dict[str, Any]]
    """One for each group that opened, and for each that closed."""


class Monitor:
    """Scores and groups the rows of one stream. Call `calibrate` first, and again whenever `due`."""

    rules = Rules()

    def __init__(self, encoder: Encoder, *, sensitivity: float = 1.0, timed: bool) -> None:
        self.encoder, self.sensitivity = encoder, sensitivity
        self._flags = Flags(encoder)
        self._use(Tracker(encoder, timed))

    @classmethod
    def resumed(
        cls,
        encoder: Encoder,
        sensitivity: float,
        timed: bool,
        open_groups: pa.Table,
        next_id: int,
        previous: "Monitor | None" = None,
    ) -> "Monitor":
        """One that goes on from a `previous` monitor of other columns, or else closes the groups and starts anew."""
        monitor = cls(encoder, sensitivity=sensitivity, timed=timed)
        if previous:
            monitor._inherit(previous)
            return monitor
        ledger = monitor._ledger
        ledger.next_id = next_id
        for group in open_groups.to_pylist():
            alerted = group["alerted"]
            ledger.closed.append(group | {"state": "closed" if alerted else "normal", "closed_at": group["last_seen"]})
            ledger.alerts += [ledger.alert("closed", ledger.closed[-1])] * alerted
        return monitor

    @property
    def baseline(self) -> Baseline:
        return self._flags.baseline

    @property
    def next_id(self) -> int:
        return self._ledger.next_id

    def calibrate(self, leaves: Features, scale: np.ndarray, rows_seen: int) -> None:
        """Freeze a new baseline from the leaf entries of all `rows_seen` rows so far."""
        self._flags.calibrate(leaves, scale, rows_seen, self._tracker.rising_flags(self.rules))
        self._tracker.tally["rows"] = rows_seen

    def horizon(self) -> int:
        """How many more rows may be judged before `due` must be asked."""
        return self._flags.renewals.check - self._flags.renewals.rows

    def due(self) -> bool:
        """Whether to calibrate before the next row."""
        return self._flags.renewals.due

    def score(self, rows: np.ndarray, *, nulls: bool, threads: int = 1) -> np.ndarray:
        """The rows' scores against the baseline alone, with no other effect."""
        return self.baseline.score(rows, nulls=nulls, threads=threads)

    def learn(self, batch: Batch) -> None:
        """Take the stream's first rows, which raise no signal."""
        tracker, earliest = self._tracker, np.sort(batch.times[:15])
        tracker.tally["rows"] = 0
        _, raw = tracker.measured(batch)
        tracker.start(batch.times, batch.keys.T, batch.weights, raw, int(earliest[len(earliest) // 2]))
        self._follow(batch, self._flags.of(batch.values, batch.nulls), self.rules._replace(sensitivity=1e-300))

    def judge(self, batch: Batch, *, threads: int = 1, along: Along | None = None) -> Verdict:
        """Score and group the stream's next rows, at most `horizon()` of them."""
        if len(batch) > self.horizon():
            raise ValueError(f"{len(batch)} rows are more than the horizon of {self.horizon()}.")
        values, rules = readonly(batch.values), self._rules()
        score, flags, cell = self._flags.judge(values, batch.nulls, batch.weights, self.sensitivity, threads, along)
        context, group = self._follow(batch, flags, rules)
        events = bool(self._tracker.tally["reporter"] == at.NOBODY)
        score = score + context if events else np.where(context > 0, _blend(score, context), score)
        if not self.horizon():
            self._flags.check(drifts=events)
            self._check_tick()
            self._tracker.free_courses()
        return Verdict(score, group, cell, self._take_alerts())

    def idle(self, until: int) -> list[dict[str, Any]]:
        """Let event time pass with no rows, and return the alerts of that silence. Without news, nothing changes."""
        tracker = self._tracker
        none, nothing = np.zeros(0, np.int64), np.zeros((0, 1))
        rows = self._rows(nothing, nothing, none[None], none, np.zeros(0), none)
        while tracker.tally["timed"] and 0 < tracker.ticks["length"] <= until - tracker.ticks["start"]:
            before = tracker.arrays.state()
            follow(
                tracker.arrays,
                tracker.active_courses,
                self._kernel_rules(self._rules()),
                rows,
                0,
                int(until),
                self._outputs(0),
            )
            if not tracker.tally["news"]:
                tracker.arrays.load(before)
                break
            self._ledger.hear(self._rules(), int(until), self._flags)
        return self._take_alerts()

    def open_groups(self) -> pa.Table:
        return self._ledger.unfinished()[0]

    def take(self) -> dict[str, pa.Table]:
        """The records of each kind that have been finished since the last call."""
        ledger, series = self._ledger, [table for recorder in self._recorders for table in recorder.finished]
        taken = {"series": pa.concat_tables(series)} if series else {}
        if ledger.closed:
            taken["anomalies"] = as_table(sorted(ledger.closed, key=lambda group: group["id"]))
            taken["anomaly_rows"] = pa.Table.from_pylist(ledger.closed_rows, GROUP_ROWS)
        ledger.closed, ledger.closed_rows = [], []
        for recorder in self._recorders:
            recorder.finished = []
        return taken

    def peek(self) -> dict[str, pa.Table]:
        """The records that are not finished yet."""
        groups, rows = self._ledger.unfinished()
        series = pa.concat_tables([SERIES.empty_table(), *(recorder.table() for recorder in self._recorders)])
        return {"anomalies": groups, "anomaly_rows": rows, "series": series}

    def forget_before(self, time: int) -> None:
        """Drop the rows from before `time`, and the series that have had none since."""
        series, used = self._tracker.arrays.series, self._tracker.arrays.used
        old = used[(series["last"][used] < time) & (series["signals"][used] == 0) & (used != at.STREAM)]
        self._tracker.retire(old)
        if any(piece.times.min(initial=time) < time for piece in self._ledger.recent.pieces):
            self._ledger.recent.settle(int(self._tracker.tally["rows"]), time)
        for group in self._ledger.open:
            group.rows = [row for row in group.rows if row[0] >= time]
        for recorder in self._recorders:
            recorder.forget_before(time)

    def state(self) -> dict[str, Any]:
        """Everything that later rows depend on, as arrays, tables and JSON values."""
        parts = {"flags": self._flags.state(), "series": self._tracker.state(), "groups": self._ledger.state()}
        return parts | {"sensitivity": self.sensitivity, "recorders": [each.state() for each in self._recorders]}

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Monitor":
        monitor = cls(encoder, sensitivity=state["sensitivity"], timed=False)
        monitor._use(Tracker.from_state(encoder, state["series"]))
        monitor._flags.load(state["flags"])
        monitor._ledger.load(state["groups"])
        for recorder, saved in zip(monitor._recorders, state["recorders"], strict=True):
            recorder.load(saved)
        return monitor

    def _use(self, tracker: Tracker) -> None:
        self._tracker, self._ledger = tracker, Ledger(self.encoder, tracker)
        measures, keys = [column.name for column in tracker.measures], [column.name for column in self.encoder.keys]
        self._recorders = Recorder(None, measures), Recorder(keys, measures)

    def _inherit(self, old: "Monitor") -> None:
        self._use(Tracker(self.encoder, False, len(old._tracker.arrays.series)))
        ledger, before, tracker = self._ledger, old._ledger, self._tracker
        for name in ("next_id", "open", "habits", "closed", "closed_rows", "alerts"):
            setattr(ledger, name, getattr(before, name))
        watches = tracker.inherit(old._tracker)
        for signal in (signal for group in ledger.open for signal in group.signals if signal.live):
            signal.live = signal.watch in watches and signal.series in tracker.names
            signal.watch = watches.get(signal.watch, signal.watch)
        ledger.close_ended(int(tracker.arrays.series[at.STREAM]["last"]))
        ledger.settle()
        for ours, theirs in zip(self._recorders, old._recorders, strict=True):
            ours.finished = [*theirs.finished, theirs.table()]

    def _rules(self) -> Rules:
        return self.rules._replace(sensitivity=float(self.sensitivity))

    def _kernel_rules(self, rules: Rules) -> np.ndarray:
        return for_ticks(rules, int(self._tracker.ticks["length"] * self._tracker.tally["timed"]))

    def _rows(self, values: np.ndarray, raw: np.ndarray, *more: np.ndarray) -> tuple:
        keys, flags, weights, times = more
        keys, times = readonly(keys, np.int64), readonly(times, np.int64)
        return readonly(values), readonly(raw), keys, flags, readonly(weights), times

    def _outputs(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.empty((count, len(self._tracker.keys)), np.int16), np.empty(count), np.empty(count, np.int64)

    def _follow(self, batch: Batch, flags: np.ndarray, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
        """Take rows through their series, and return how strange each is there, and its group."""
        tracker, ledger, (values, raw) = self._tracker, self._ledger, self._tracker.measured(batch)
        first = int(tracker.tally["rows"])
        found, context, group = out = self._outputs(len(batch))
        done = 0 if tracker.ticks["length"] else tracker.wait(batch, raw)
        found[:done], context[:done], group[:done] = at.STREAM, 0.0, at.NOBODY
        if tracker.tally["reporter"] != at.NOBODY:
            flags = np.zeros_like(flags)  # A course sees all that a flag would.
            if not len(tracker.courses.facts):
                tracker.start_courses(raw[:1])
        rows = self._rows(values, raw, batch.keys, flags, batch.weights, batch.times)
        piece = ledger.recent.add(batch, first, flags)
        while done < len(batch):
            start, births = done, tracker.tally["births"]
            done = follow(tracker.arrays, tracker.active_courses, self._kernel_rules(rules), rows, start, 0, out)
            if tracker.tally["births"] > births:
                tracker.name_newborns(batch, first, start)
            ledger.keep_rows(piece, start, group[start:done])
            if tracker.tally["news"] == at.AFTER_ROW:
                ledger.hear(rules, int(tracker.arrays.series[at.STREAM]["last"]), self._flags)
                ours = found[done - 1][found[done - 1] >= 0]
                group[done - 1] = max(group[done - 1], tracker.arrays.series["group"][ours].max())
            elif tracker.tally["news"] == at.BEFORE_ROW:
                ledger.hear(rules, int(batch.times[done]), self._flags)
        for recorder in self._recorders:
            recorder.add((raw, *(rows[part] for part in (2, 4, 5))), found)
        return context, group

    def _check_tick(self) -> None:
        if length := self._tracker.better_tick():
            for group in list(self._ledger.open):
                group.lasted, group.signals = True, [refreshed(self._tracker, signal) for signal in group.signals]
                self._ledger.close(group, int(self._tracker.arrays.series[at.STREAM]["last"]))
            self._tracker.restart(length)

    def _take_alerts(self) -> list[dict[str, Any]]:
        self._ledger.settle()
        alerts, self._ledger.alerts = self._ledger.alerts, []
        return alerts


def _blend(score: np.ndarray, novelty: np.ndarray) -> np.ndarray:
    return score**_ROW_SHARE * (novelty / _TYPICAL_NOVELTY)
