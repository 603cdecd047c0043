"""The monitor: judges each row against a frozen baseline, and says when that baseline should be renewed.

Every decision falls at a row count of the stream, so none depends on batches, threads or restarts.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import explain
from birchstream.anomaly.admission import admit, suspects, tainted, thin_categories
from birchstream.anomaly.baseline import Baseline, centres
from birchstream.anomaly.groups import MOST_OPEN, SECOND, follow
from birchstream.anomaly.ledger import Ledger
from birchstream.anomaly.spots import BLAME, VALUE
from birchstream.anomaly.table import as_table
from birchstream.encoding.encoder import Encoder
from birchstream.jit import readonly
from birchstream.tree.features import Features

_NO_WEIGHTS = readonly(np.zeros(0))
_RARE = 0.01
"""A category under this share is kept from growing by a group that blames it."""
_OVERRUN = 0.05
"""The share of strays at which the baseline is wrong, rather than the rows."""
_DRIFTING = 0.03
"""The share of rows past the warning level, which one in a hundred passed at first, that shows a drift."""
_MOST_KNOWN = 256


@dataclass(frozen=True)
class Verdict:
    score: np.ndarray
    group: np.ndarray
    """The id of each row's group, or -1."""
    cell: np.ndarray
    """Each row's nearest cell, or -1 for a flagged row."""
    alerts: list[dict[str, Any]]
    """One for each group that opened."""


@dataclass
class _Schedule:
    """The stream's row counts at the last check and the next, with the tallies then, and what the check found."""

    checked: int = 0
    next_check: int = 0
    strays: int = 0
    unsure: int = 0
    due: bool = False
    overrun: bool = False
    baseline_rows: float = 0.0
    weighed: int = 0
    weight: float = 0.0
    """The undecayed weight of `weighed` rows, added one at a time so that batches do not change its rounding."""


class Monitor:
    """Scores and groups the rows of one stream. Call `calibrate` first, and again whenever `due`."""

    baseline: Baseline

    def __init__(self, encoder: Encoder, *, sensitivity: float = 1.0, timed: bool) -> None:
        self.encoder, self.sensitivity = encoder, sensitivity
        self._ledger, self._schedule = Ledger.empty(encoder), _Schedule()
        self._tally["timed"] = timed
        width, sizes = encoder.width, [column.size for column in encoder.columns]
        self._choices = np.repeat([column.role in ("category", "boolean") for column in encoder.columns], sizes)
        self._bent = np.repeat([column.knee > 0 for column in encoder.columns], sizes)
        self._sample = np.zeros((int(np.clip(2**18 // width, 128, 2048)), width))
        self._seen, self._ceiling = np.zeros(width, bool), np.ones(width)

    @property
    def _tally(self) -> np.void:
        return self._ledger.tallies[0]

    def calibrate(self, leaves: Features, scale: np.ndarray, rows_seen: int) -> None:
        """Freeze a new baseline from the leaf entries of all `rows_seen` rows so far."""
        tally, schedule, first = self._tally, self._schedule, not hasattr(self, "baseline")
        if first:
            schedule.weight, schedule.weighed = float(leaves.weight.sum()), rows_seen
        row_weight = schedule.weight / schedule.weighed
        self._seen |= leaves.pooled().mean[0] > 0
        if first:
            kept = centres(leaves)[:: -(-len(leaves) // len(self._sample))]
            self._sample[: len(kept)], tally["samples"], tally["rows"] = kept, len(kept), rows_seen
        else:
            leaves = self._admit(leaves)
        rows = schedule.baseline_rows = float(np.clip(leaves.weight.sum() / row_weight, len(leaves), max(rows_seen, 1)))
        usual = thin_categories(leaves, rows, self._choices, self._ceiling)
        fewest = 3 if first and rows >= 200 else 0
        self.baseline = Baseline.of(usual, scale, rows=rows, choices=self._choices, bent=self._bent, fewest=fewest)
        self._set_limits(leaves[:0] if first else leaves)
        tally["calibrated"], tally["sample_step"] = tally["rows"], np.clip(rows // (2 * len(self._sample)), 1, 256)
        schedule.due = schedule.overrun = False
        self._plan_check()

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
    ) -> Verdict:
        """Score and group the stream's next rows, at most `horizon()` of them."""
        if len(rows) > self.horizon():
            raise ValueError(f"{len(rows)} rows are more than the horizon of {self.horizon()}.")
        rows, ledger, tally, baseline = readonly(rows), self._ledger, self._tally, self.baseline
        score, excess, cell = baseline.measure(rows, nulls=nulls, threads=threads)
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
        if weights is not None:
            self._schedule.weight = float(np.cumsum(np.append(self._schedule.weight, weights))[-1])
            self._schedule.weighed += len(rows)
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
        state |= {"sample": self._sample[: self._tally["samples"]].copy(), "ceiling": self._ceiling.copy()}
        state["seen"] = self._seen.astype(np.uint8)
        if hasattr(self, "baseline"):
            state |= {f"baseline_{f.name}": getattr(self.baseline, f.name) for f in dataclasses.fields(Baseline)}
        return state

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Monitor":
        monitor = cls(encoder, sensitivity=state["sensitivity"], timed=False)
        monitor._ledger, monitor._schedule = Ledger.from_state(encoder, state), _Schedule(**state["schedule"])
        monitor._sample[: len(state["sample"])] = state["sample"]
        monitor._seen[:], monitor._ceiling[:] = state["seen"], state["ceiling"]
        if "baseline_cells" in state:
            saved = (state[f"baseline_{field.name}"] for field in dataclasses.fields(Baseline))
            monitor.baseline = Baseline(*(np.array(each) if np.ndim(each) else each for each in saved))
        return monitor

    def _announce(self) -> dict[str, Any]:
        tally, width = self._tally, self.encoder.width
        spot = self._ledger.groups.spots[len(self._ledger.notes)]
        background = explain.background(self.baseline, spot, self._choices, self._seen)
        if (blamed := self._choices & (spot[BLAME, :width] > 0.5) & (spot[VALUE, :width] > 0)).any():
            share = np.average(self.baseline.mean, axis=0, weights=self.baseline.weight)
            self._ceiling = np.where(blamed & (share < _RARE), np.minimum(share, self._ceiling), self._ceiling)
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
        return long | (groups["rows"] >= np.array([note["rows"] for note in notes]))

    def _admit(self, leaves: Features) -> Features:
        """The entries that may enter the baseline. Lasting groups do, and are recorded as normal."""
        ledger, lasting, width = self._ledger, self._lasting(), self.encoder.width
        live, ripe = ledger.open_spots[~lasting], ledger.open_spots[lasting]
        known = {"live": live, "lasting": ripe, "strays": ledger.free_strays}
        admitted, amnesty = admit(leaves, self.baseline, self._tally["limit"], **known, overrun=self._schedule.overrun)
        burning, released = ((spots[:, BLAME, :width] > 0.5).any(axis=0) for spots in (live, ripe))
        self._ceiling[(released & (ripe[:, VALUE, :width] > 0).any(axis=0)) | (amnesty & ~burning)] = 1.0
        ledger.close(lasting, "normal")
        if (suspect := burning & ~released & ~self._choices).any():
            clean = admitted & ~tainted(leaves, self.baseline, suspect)
            admitted = clean if 2 * clean.sum() > admitted.sum() else admitted
        return leaves[admitted]

    def _set_limits(self, leaves: Features) -> None:
        """Set the levels of excess from the sample, and note what the new baseline flags of what was admitted."""
        tally, ledger = self._tally, self._ledger
        sample = self._sample[: tally["samples"]]
        high = np.quantile(self.baseline.measure(sample, nulls=True)[1], 0.99, method="lower")
        base = self.baseline.limit
        tally["limit"] = min(max(base, 1.5 * high), 10 * base) / self.sensitivity
        tally["warning"] = min(max(high, base / 4), tally["limit"])
        shares = np.append(np.full(len(sample), 1 / len(sample)), leaves.weight / (leaves.weight.sum() or 1))
        which, spots, far = suspects(self.baseline, np.concatenate([sample, centres(leaves)]), tally["limit"])
        kept = np.flatnonzero(far)[np.argsort(-shares[which[far]], kind="stable")[:_MOST_KNOWN]]
        ledger.strays = ledger.strays._replace(known=spots[kept], known_share=shares[which[kept]])

    def _renewal(self) -> int:
        """The row count of the next regular calibration."""
        rows = int(self._tally["calibrated"])
        return rows + min(max(rows if rows > 50_000 else 3 * rows // 5, 50), 1_000_000)

    def _plan_check(self) -> None:
        tally, schedule = self._tally, self._schedule
        schedule.checked, schedule.strays, schedule.unsure = (int(tally[key]) for key in ("rows", "strays", "unsure"))
        step = int(np.clip(schedule.baseline_rows // 16, 500, 32_768))
        schedule.next_check = min(schedule.checked + step, max(self._renewal(), schedule.checked + 1))

    def _check(self) -> None:
        tally, schedule = self._tally, self._schedule
        rows = max(schedule.next_check - schedule.checked, 500)
        log = self._ledger.strays.log[: tally["strays"]]
        recent = log["group"][log["row"] >= schedule.checked]
        strays = (tally["strays"] - schedule.strays) * np.count_nonzero(recent < 0) / max(len(recent), 1)
        schedule.overrun = bool(strays > max(_OVERRUN * rows, 100))
        drifting = tally["unsure"] - schedule.unsure > _DRIFTING * rows
        schedule.due = bool(tally["rows"] >= self._renewal() or schedule.overrun or drifting or self._lasting().any())
        self._plan_check()
