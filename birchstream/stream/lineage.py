"""The live clusters: the last refresh, and the ids given out so far."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from birchstream.history.archive import Archive
from birchstream.history.identity import carry_ids
from birchstream.history.summary import Summary


@dataclass
class Lineage:
    latest: Summary | None = None
    next_id: int = 0
    rows: int = -1
    """How many rows the last thorough refresh covered."""
    warm_ids: np.ndarray | None = None
    """In warm-up, each row's id at the last refresh. The encoding is still in flux, so ids follow the rows."""

    def refresh(
        self, leaves: Summary, n_clusters: int | str, time: int, archive: Archive, effort: Literal["full", "quick"]
    ) -> Summary:
        """Cluster the leaves, carry the ids forward, and log what changed."""
        previous_k = len(self.latest.ids) if self.latest else 0
        clustered = leaves.clustered(n_clusters, previous_k or None, effort)
        self.latest, self.next_id, changes = carry_ids(self.latest, clustered, self.next_id, time)
        if changes is not None:
            archive.log("changes", changes)
        return self.latest

    def restate(self, rows: Summary, kept: np.ndarray) -> None:
        """Put the last refresh of warm-up in terms of `rows`, which holds the warm-up rows at `kept`, newly encoded."""
        if self.warm_ids is not None:
            ids = self.warm_ids[kept[kept < len(self.warm_ids)]]
            known = np.unique(ids[ids >= 0])
            labels = np.where(ids >= 0, np.searchsorted(known, ids), -1)
            self.latest = replace(rows, features=rows.features[: len(ids)], labels=labels, ids=known)
            self.warm_ids = None
