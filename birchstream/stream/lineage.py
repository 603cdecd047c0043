"""The live clusters: the last refresh, and the ids given out so far."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from birchstream.history.archive import Archive
from birchstream.history.identity import carry_ids
from birchstream.history.summary import Summary

_GROWTH = 0.25
_SLACK = 0.02


@dataclass
class Lineage:
    latest: Summary | None = None
    next_id: int = 0
    rows: int = -1
    """How many rows the last full refresh covered."""
    anchor: list[float] | None = None
    """At the last clustering from scratch: the `Summary.fit`, and the row count up to which it may be carried on."""
    warm_ids: np.ndarray | None = None
    """In warm-up, each row's id at the last refresh. The encoding is still in flux, so ids follow the rows."""

    def refresh(
        self, leaves: Summary, n_clusters: int | str, time: int, archive: Archive, effort: Literal["full", "quick"]
    ) -> Summary:
        """Cluster the leaves, carry the ids forward, and log what changed."""
        self.anchor = None
        previous_k = len(self.latest.ids) if self.latest else 0
        clustered = leaves.clustered(n_clusters, previous_k or None, effort)
        self.latest, self.next_id, changes = carry_ids(self.latest, clustered, self.next_id, time)
        if changes is not None:
            archive.log("changes", changes)
        return self.latest

    def keep_up(self, leaves: Summary, n_clusters: int | str, rows: int, time: int, archive: Archive) -> Summary:
        """A scheduled refresh. While the clusters fit as they did and the stream has grown little, they only move."""
        old = self.latest
        if old and self.anchor and rows < self.anchor[2] and old.by_center and np.array_equal(old.scale, leaves.scale):
            moved = leaves.assigned(old)
            error, noise = moved.fit
            steady = abs(error - self.anchor[0]) <= _SLACK * error and noise <= self.anchor[1] + 5 * leaves.unit
            if steady and (moved.clusters.weight > (1 - _GROWTH) * old.clusters.weight).all():
                self.latest = moved
                return moved
        summary = self.refresh(leaves, n_clusters, time, archive, "quick")
        weight = float(summary.features.weight.sum())
        self.anchor = [*summary.fit, rows + _GROWTH * weight / leaves.unit] if len(summary.ids) else None
        return summary

    def restate(self, rows: Summary, kept: np.ndarray) -> None:
        """Put the last refresh of warm-up in terms of `rows`, which holds the warm-up rows at `kept`, newly encoded."""
        if self.warm_ids is not None:
            ids = self.warm_ids[kept[kept < len(self.warm_ids)]]
            known = np.unique(ids[ids >= 0])
            labels = np.where(ids >= 0, np.searchsorted(known, ids), -1)
            self.latest = replace(rows, features=rows.features[: len(ids)], labels=labels, ids=known)
            self.warm_ids = None
