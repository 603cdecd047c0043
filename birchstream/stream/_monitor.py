"""The pipeline's view of the monitor."""

from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import monitor
from birchstream.anomaly.monitor import Verdict as Verdict


class Monitor(monitor.Monitor):
    VERSION = 1

    @classmethod
    def resumed(
        cls, encoder: Any, sensitivity: float, timed: bool, groups: Any, next_id: int, previous: Any = None
    ) -> Any:
        new = cls(encoder, sensitivity=sensitivity, timed=timed)
        new._tally["opened"] = next_id
        new._ledger.closed = [group | {"state": "closed"} for group in groups.to_pylist()]
        return new

    @property
    def next_id(self) -> int:
        return int(self._tally["opened"])

    def learn(self, batch: Any, clock: np.ndarray) -> None:
        return None

    def idle(self, until: int) -> list:
        return []

    def judge(self, batch: Any, clock: np.ndarray, threads: int, along: Any) -> Verdict:  # type: ignore[override]
        weights = batch.weights if batch.encoded.weights is not None else None
        return super().judge(
            batch.values,
            nulls=batch.nulls,
            times=batch.times,
            clock=clock,
            weights=weights,
            position=lambda row: batch.positions(np.array([row]))[0],
            threads=threads,
            along=along,
        )

    def take(self) -> dict[str, pa.Table]:
        return {"anomalies": self.take_closed()}

    def peek(self) -> dict[str, pa.Table]:
        return {"anomalies": self.open_groups()}
