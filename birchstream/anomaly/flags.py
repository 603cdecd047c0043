"""Judging single rows: which are flagged, what a renewed baseline may learn, and when to renew it."""

import dataclasses
from typing import Any

import numpy as np

from birchstream._kernels.jit import as_index, kernel, readonly
from birchstream.anomaly.baseline import Along, Baseline
from birchstream.anomaly.scoring import MEAN, SHARPNESS
from birchstream.encoding.encoder import Encoder
from birchstream.tree.features import Features

_LEAST_EXCESS = 36.0
"""Six deviations in one column."""
_TAIL, _PACE = 0.01, 0.02
"""The limit follows the excess that this share of the rows passes, by steps of this size."""
_RAREST_CELL = 0.0005
"""Rows of a rarer kind stay flagged. That opens no group at their usual rate, but does when they surge."""
_MILLION = 1_000_000


@dataclasses.dataclass
class Renewals:
    """Row counts of the stream, at which alone the baseline may change."""

    rows: int = 0
    check: int = 0
    renewal: int = 0
    tail: float = 0.0
    """The high excess at the first check after the last renewal. It doubles if the stream drifts."""
    due: bool = False


class Flags:
    """A flag is a number for the slot that is to blame and its direction, or 0 for a usual row."""

    baseline: Baseline

    def __init__(self, encoder: Encoder) -> None:
        columns, sizes = encoder.columns, [column.size for column in encoder.columns]
        roles = np.repeat([column.role for column in columns], sizes)
        self._choices = ~np.isin(roles, ("numeric", "vector"))
        self._bent = np.repeat([column.knee > 0 for column in columns], sizes).astype(bool)
        starts = np.repeat([column.start for column in columns], sizes)
        self._flags = np.stack([2 * starts + 1, 2 * starts + 1 + (roles != "vector")], axis=1).astype(np.int64)
        self._tail = np.array([_LEAST_EXCESS + 0.6 * np.count_nonzero(~self._choices)]) / 1.5
        self._weighed = np.zeros(2)
        """The undecayed weight of some rows, and their number."""
        self.held = np.zeros(2 * encoder.width + 1, np.uint8)
        """For each flag, whether its rows have been an incident, and so are kept out of the baseline."""
        self.renewals = Renewals()

    def calibrate(self, leaves: Features, scale: np.ndarray, rows_seen: int, rising: np.ndarray) -> None:
        """Renew the baseline, without the entries whose flag is held, or `rising` towards an incident."""
        held = self.held.copy()
        held[rising] = 1
        if not hasattr(self, "baseline"):
            self._weighed[:] = leaves.weight.sum(), rows_seen
        elif held.any():
            leaves = self._without(leaves, held)
        rows = float(min(max(leaves.weight.sum() * self._weighed[1] / self._weighed[0], len(leaves)), rows_seen))
        fewest = max(3.0, _RAREST_CELL * rows) if rows >= 200 else 0.0
        self.baseline = Baseline.of(leaves, scale, rows=rows, fewest=fewest, choices=self._choices, bent=self._bent)
        self.renewals = Renewals(rows_seen, renewal=_next_renewal(rows_seen))
        self._plan()

    def judge(
        self, rows: np.ndarray, nulls: bool, weights: np.ndarray, sensitivity: float, threads: int, along: Along | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The score, flag and cell of the stream's next rows."""
        # A running sum, whose rounding does not depend on the batches.
        self._weighed[:] = np.cumsum(np.append(self._weighed[0], weights))[-1], self._weighed[1] + len(rows)
        self.renewals.rows += len(rows)
        return self._judge(rows, nulls, sensitivity, _PACE, threads, along)

    def of(self, rows: np.ndarray, nulls: bool) -> np.ndarray:
        """The flags of some rows, with no effect."""
        return self._judge(readonly(rows), nulls, 1.0, 0.0)[1]

    def release(self, flag: int) -> None:
        """Let the rows of a flag into the baseline, at the next check."""
        self.held[flag], self.renewals.renewal = 0, self.renewals.check

    def check(self, drifts: bool) -> None:
        """Decide, at a check, whether a renewal is due. `drifts` is false for a stream that makes no use of flags."""
        plan = self.renewals
        plan.tail = plan.tail or max(float(self._tail[0]), _LEAST_EXCESS / 4)
        plan.due = plan.rows >= plan.renewal or bool(drifts and self._tail[0] > 2 * plan.tail)
        if not plan.due:
            self._plan()

    def state(self) -> dict[str, Any]:
        arrays = {"tail": self._tail.copy(), "weighed": self._weighed.copy(), "held": self.held.copy()}
        baseline = {field.name: getattr(self.baseline, field.name) for field in dataclasses.fields(Baseline)}
        return arrays | {"renewals": dataclasses.asdict(self.renewals), "baseline": baseline}

    def load(self, state: dict[str, Any]) -> None:
        self._tail[:], self._weighed[:], self.held[:] = state["tail"], state["weighed"], state["held"]
        self.renewals, self.baseline = Renewals(**state["renewals"]), Baseline(**state["baseline"])

    def _without(self, leaves: Features, held: np.ndarray) -> Features:
        """The entries without those that are even halfway to a held flag. The others may not widen in its column."""
        _, flags, cells = self._judge(readonly(leaves.centres), leaves.has_nulls, 4.0, 0.0)
        blamed = held[self._flags].any(axis=1) & (self.baseline.sharpness[cells] > 0)
        widest = leaves.present / np.where(blamed, self.baseline.sharpness[cells], 1e-100) ** 2
        narrowed = dataclasses.replace(leaves, ssd=np.where(blamed, np.minimum(leaves.ssd, widest), leaves.ssd))
        return narrowed[held[flags] == 0] if (held[flags] == 0).any() else leaves

    def _plan(self) -> None:
        plan = self.renewals
        plan.check = min(plan.rows + min(max(plan.rows // 4, 1000), 2**16), plan.renewal)

    def _judge(
        self,
        rows: np.ndarray,
        nulls: bool,
        sensitivity: float,
        pace: float,
        threads: int = 1,
        along: Along | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        score, excess, cell = self.baseline.measure(rows, nulls=nulls, threads=threads, along=along)
        flags = np.empty(len(rows), np.int64)
        _flag(self.baseline.cells, self._flags, self._tail, float(sensitivity), pace, rows, excess, cell, flags)
        return score, flags, cell


def _next_renewal(rows: int) -> int:
    """Those of a steady stream fall where its snapshots do, at 2,000, 4,000 and so on, and can run beside them."""
    soonest = rows + min(rows // 4, _MILLION // 4)
    return min(1000 << (soonest // 1000).bit_length(), (soonest // _MILLION + 1) * _MILLION)


@kernel
def _flag(
    cells: np.ndarray,
    slot_flags: np.ndarray,
    tail: np.ndarray,
    sensitivity: float,
    pace: float,
    rows: np.ndarray,
    excess: np.ndarray,
    nearest: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Flag the rows past the limit, and take their cells away. The others move the limit.

    The blame goes to the first slot that is at least half as far off as any, so that like rows agree.
    """
    high = tail[0]
    for row in range(len(rows)):
        limit, flags[row] = max(_LEAST_EXCESS, 1.3 * high) / sensitivity, 0
        if excess[row] <= limit:
            high = max(high * (1 + pace * ((excess[row] > high) - _TAIL)), 1.0)
            continue
        worst, cell = 0.0, cells[nearest[row]]
        for slot in range(rows.shape[1] - 1, -1, -1):
            z = (rows[row, slot] - cell[MEAN, slot]) * cell[SHARPNESS, slot]
            if abs(z) > worst / 2:
                worst, flags[row] = max(worst, abs(z)), slot_flags[slot, as_index(z > 0)]
        nearest[row] = -1
    tail[0] = high
