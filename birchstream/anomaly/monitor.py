"""The monitor: judges each row against a frozen baseline, and says when that baseline should be renewed.

Every decision falls at a row count of the stream, so none depends on batches, threads or restarts.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels.jit import readonly
from birchstream.anomaly import explain
from birchstream.anomaly.admission import Admission, suspects
from birchstream.anomaly.baseline import Along, Baseline
from birchstream.anomaly.groups import MOST_OPEN, SECOND, follow
from birchstream.anomaly.ledger import Ledger
from birchstream.anomaly.schedule import Schedule
from birchstream.anomaly.spots import VALUE
from birchstream.anomaly.table import as_table
from birchstream.encoding.encoder import Encoder
from birchstream.tree.features import Features

_ARRAYS = ("cells", "columns", "weight", "spread", "scale")
_RAREST_CELL = 0.0005
"""Rows of a rarer kind stay flagged. That opens no group at their usual rate, but does when they surge."""
_NO_WEIGHTS = readonly(np.zeros(0))


@dataclass(frozen=True)
class Verdict:
    score: np.ndarray
    group: np.ndarray
    """The id of each row's group, or -1."""
    cell: np.ndarray
    """Each row's nearest cell, or -1 for a flagged row."""
    alerts: list[dict[str, Any]]
    """One for each group that opened."""


class Monitor:
    """Scores and groups the rows of one stream. Call `calibrate` first, and again whenever `due`."""

    baseline: Baseline

    def __init__(self, encoder: Encoder, *, sensitivity: float = 1.0, timed: bool) -> None:
        self.encoder, self.sensitivity = encoder, sensitivity
        self._ledger, self._schedule = Ledger.empty(encoder), Schedule()
        self._tally["timed"] = timed
        self._admission, width = Admission(encoder.columns), encoder.width
        self._bent = np.repeat([column.knee > 0 for column in encoder.columns], [c.size for c in encoder.columns])
        self._sample = np.zeros((min(max(2**18 // width, 128), 2048), width))
        """Recent rows that were not flagged."""
        self._seen = np.zeros(width, bool)
        self._weighed = np.zeros(2)
        """The undecayed weight of some rows, and their number."""

    @property
    def _tally(self) -> np.void:
        return self._ledger.tallies[0]

    def calibrate(self, leaves: Features, scale: np.ndarray, rows_seen: int) -> None:
        """Freeze a new baseline from the leaf entries of all `rows_seen` rows so far."""
        tally, admission, first = self._tally, self._admission, not hasattr(self, "baseline")
        self._seen |= leaves.whole.mean[0] > 0
        if first:
            kept = leaves.centres[:: -(-len(leaves) // len(self._sample))]
            self._sample[: len(kept)], tally["samples"], tally["rows"] = kept, len(kept), rows_seen
            self._weighed[:] = leaves.weight.sum(), rows_seen
        else:
            leaves = self._admit(leaves)
        rows = float(min(max(leaves.weight.sum() * self._weighed[1] / self._weighed[0], len(leaves)), rows_seen))
        slots = {"choices": admission.choices, "bent": self._bent}
        fewest = max(3.0, _RAREST_CELL * rows) if rows >= 200 else 0.0
        self.baseline = Baseline.of(admission.thinned(leaves, rows), scale, rows=rows, fewest=fewest, **slots)
        expected = self._set_limits(leaves[:0] if first else leaves)
        tally["calibrated"], tally["sample_step"] = tally["rows"], min(max(rows // (2 * len(self._sample)), 1), 256)
        self._schedule.renewed(int(tally["rows"]), rows, expected)

    def horizon(self) -> int:
        """How many more rows may be judged before `due` must be asked."""
        return self._schedule.next_check - int(self._tally["rows"])

    def due(self) -> bool:
        """Whether to calibrate before the next row."""
        return self._schedule.due

    def score(self, rows: np.ndarray, *, nulls: bool, threads: int = 1) -> np.ndarray:
        """The rows' scores, with no other effect."""
        return self.baseline.score(rows, nulls=nulls, threads=threads)

    def judge(
        self,
        rows: np.ndarray,
        *,
        nulls: bool,
        times: np.ndarray,
        clock: np.ndarray,
        weights: np.ndarray | None,
        position: Callable[[int], str],
        threads: int = 1,
        along: Along | None = None,
    ) -> Verdict:
        """Score and group the stream's next rows, at most `horizon()` of them."""
        if len(rows) > self.horizon():
            raise ValueError(f"{len(rows)} rows are more than the horizon of {self.horizon()}.")
        rows, ledger, tally, baseline = readonly(rows), self._ledger, self._tally, self.baseline
        score, excess, cell = baseline.measure(rows, nulls=nulls, threads=threads, along=along)
        their_weights = _NO_WEIGHTS if weights is None else readonly(weights)
        batch = rows, readonly(times, np.int64), readonly(clock, np.int64), their_weights, excess, cell
        books = ledger.tallies, ledger.groups, ledger.strays, self._sample
        group, alerts, done, first_row = np.full(len(rows), -1), [], 0, int(tally["rows"])
        while done < len(rows):
            strays = tally["strays"]
            done = follow(*books, baseline.cells, baseline.columns, batch, done, group)
            if tally["strays"] > strays:
                ledger.place_strays(tally["strays"] - strays, position, first_row)
            if tally["open"] > len(ledger.notes):
                alerts.append(self._announce())
            if ledger.notes:
                ledger.close_quiet(first_row + done - 1, int(clock[done - 1]))
            if len(ledger.notes) > MOST_OPEN:
                ledger.close(np.arange(MOST_OPEN + 1) == ledger.open["last_row"].argmin(), "closed")
        if weights is not None:  # A running sum, whose rounding does not depend on the batches.
            self._weighed[:] = np.cumsum(np.append(self._weighed[0], weights))[-1], self._weighed[1] + len(rows)
        if not self.horizon():
            self._check()
        return Verdict(score, group, cell, alerts)

    def open_groups(self) -> pa.Table:
        return self._ledger.open_table()

    def take_closed(self) -> pa.Table:
        """The groups that have closed or become normal since the last call."""
        closed, self._ledger.closed = self._ledger.closed, []
        return as_table(sorted(closed, key=lambda group: group["id"]))

    def state(self) -> dict[str, Any]:
        """Everything that later rows depend on, as arrays and JSON values."""
        state = self._ledger.state() | {"sensitivity": self.sensitivity, "schedule": dataclasses.asdict(self._schedule)}
        state |= {"sample": self._sample[: self._tally["samples"]].copy(), "ceiling": self._admission.ceiling.copy()}
        state |= {"seen": self._seen.astype(np.uint8), "weighed": self._weighed.copy()}
        if hasattr(self, "baseline"):
            state |= {f"baseline_{name}": getattr(self.baseline, name) for name in (*_ARRAYS, "typical")}
        return state

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Monitor":
        monitor = cls(encoder, sensitivity=state["sensitivity"], timed=False)
        monitor._ledger, monitor._schedule = Ledger.from_state(encoder, state), Schedule(**state["schedule"])
        monitor._sample[: len(state["sample"])] = state["sample"]
        monitor._seen[:], monitor._weighed[:] = state["seen"], state["weighed"]
        monitor._admission.ceiling[:] = state["ceiling"]
        if "baseline_cells" in state:
            cells, columns, weight, spread, scale = (np.array(state[f"baseline_{name}"]) for name in _ARRAYS)
            monitor.baseline = Baseline(cells, columns, weight, spread, scale, state["baseline_typical"])
        return monitor

    def _announce(self) -> dict[str, Any]:
        tally, spot = self._tally, self._ledger.groups.spots[len(self._ledger.notes)]
        self._admission.watch(spot, self.baseline)
        background = explain.background(self.baseline, self._ledger.founders, self._admission.choices, self._seen)
        history = self._schedule.baseline_rows + float(tally["rows"] - tally["calibrated"])
        lasting = {"rows": min(max(history / 2, 5000), 250_000), "span": min(max(history, 50_000), 1_000_000)}
        return self._ledger.announce(background, lasting)

    def _lasting(self) -> np.ndarray:
        """Which open groups have brought so many rows, or gone on for so long, that they are the new normal."""
        groups, notes = self._ledger.open, self._ledger.notes
        span = groups["last_row"] - groups["first_row"]
        if self._tally["timed"]:
            long = (groups["alive_clock"] - groups["first_clock"] >= 12 * 3600 * SECOND) & (span >= 5000)
        else:
            long = span >= np.array([note["span"] for note in notes])
        return long | (groups["rows"] >= np.array([0 if note["habit"] else note["rows"] for note in notes]))

    def _admit(self, leaves: Features) -> Features:
        """The entries that may enter the baseline. Lasting groups do, and are recorded as normal."""
        ledger, lasting = self._ledger, self._lasting()
        normal = np.concatenate([ledger.open_spots[lasting, :3], ledger.take_habits()])
        spots = {"live": ledger.open_spots[~lasting], "lasting": normal, "strays": ledger.free_strays}
        ledger.close(lasting, "normal")
        return self._admission.admit(
            leaves, self.baseline, self._tally["limit"], **spots, overrun=self._schedule.overrun
        )

    def _set_limits(self, leaves: Features) -> float:
        """Set the levels of excess, and note what the new baseline flags of what used to pass.

        Returns the share of the sample that is past the warning level.
        """
        tally, strays, base = self._tally, self._ledger.strays, self.baseline.limit
        sample = self._sample[: tally["samples"]]
        kinds = sample, leaves.centres, strays.known[:, VALUE, : leaves.width]
        excess = [self.baseline.measure(rows, nulls=bool(np.isnan(rows).any()))[1] for rows in kinds]
        high = np.sort(excess[0])[(len(sample) - 1) * 99 // 100]
        tally["limit"] = min(max(base, 1.5 * high), 10 * base) / self.sensitivity
        tally["warning"] = min(max(1.3 * high, 0.4 * base - 5), tally["limit"])
        found = [suspects(self.baseline, *pair, tally["limit"]) for pair in zip(kinds, excess, strict=True)]
        shares = np.full(len(sample), 1 / len(sample)), leaves.weight / leaves.weight.sum(), strays.known_share / 2
        share = np.concatenate([each[far] for each, (far, _) in zip(shares, found, strict=True)])
        spots = np.concatenate([spots for _, spots in found])
        kept = np.argsort(-share, kind="stable")[: len(strays.log) // 4]
        self._ledger.strays = strays._replace(known=spots[kept], known_share=share[kept])
        return float(np.mean(excess[0] > tally["warning"]))

    def _check(self) -> None:
        strays, unsure, groups_open = int(self._tally["strays"]), int(self._tally["unsure"]), bool(self._ledger.notes)
        log = self._ledger.strays.log[:strays]
        recent = log["group"][log["row"] >= self._schedule.checked]
        ungrouped = int(np.count_nonzero(recent < 0)) / max(len(recent), 1)
        lasting = bool((groups_open and self._lasting().any()) or self._ledger.habits.any())
        self._schedule.check(strays, ungrouped, unsure, groups_open=groups_open, lasting=lasting)
