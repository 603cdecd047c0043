"""The live clusters: the last scheduled refresh, and the ids given out so far."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from birchstream.history.identity import carry_ids
from birchstream.history.summary import NOISE, Summary

Effort = Literal["full", "quick"]

_GROWTH = 0.25
_SLACK = 0.02


@dataclass(frozen=True)
class Lineage:
    """A value: a refresh returns a new one, so a query can make a refresh of its own and leave no trace."""

    latest: Summary | None = None
    next_id: int = 0
    anchor: list[float] | None = None
    """At the last clustering from scratch: the `Summary.fit`, and the row count up to which it may be carried on."""

    def refreshed(
        self, leaves: Summary, n_clusters: int | str, rows: int, time: int, effort: Effort
    ) -> tuple["Lineage", pa.Table | None]:
        """The lineage with these leaves clustered under the ids that they continue, and what changed, if anything."""
        if effort == "quick" and (moved := self._moved(leaves, rows)):
            return replace(self, latest=moved), None
        previous_k = len(self.latest.ids) if self.latest else 0
        clustered = leaves.clustered(n_clusters, previous_k or None, effort, self.latest)
        latest, next_id, changes = carry_ids(self.latest, clustered, self.next_id, time)
        carried_until = rows + _GROWTH * float(latest.features.weight.sum()) / leaves.unit
        return Lineage(latest, next_id, [*latest.fit, carried_until] if len(latest.ids) else None), changes

    def numbered_by(self, first_rows: np.ndarray, nulls: bool) -> "Lineage":
        """The first clusters, numbered in the order that their rows appear. So ids hold as warm-up rows arrive."""
        assert self.latest is not None
        labels = np.append(self.latest.label(first_rows, nulls), np.arange(len(self.latest.ids)))
        _, firsts = np.unique(labels[labels != NOISE], return_index=True)
        return replace(self, latest=replace(self.latest, ids=np.argsort(np.argsort(firsts))))

    def _moved(self, leaves: Summary, rows: int) -> Summary | None:
        """While the clusters fit as they did and the stream has grown little, they only follow their rows."""
        old, anchor = self.latest, self.anchor
        if not (old and anchor and rows < anchor[2] and np.array_equal(old.scale, leaves.scale)):
            return None
        moved = leaves.assigned(old)
        error, noise = moved.fit
        steady = abs(error - anchor[0]) <= _SLACK * error and noise <= anchor[1] + 5 * leaves.unit
        return moved if steady and (moved.clusters.weight > (1 - _GROWTH) * old.clusters.weight).all() else None
