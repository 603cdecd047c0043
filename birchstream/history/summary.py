"""A refresh: features grouped into clusters, with what lies sparse and far set aside as noise."""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.encoding import Encoder
from birchstream.history.columns import feature_columns, features_of, numbers
from birchstream.history.entries import Entries
from birchstream.history.notes import Notes
from birchstream.store.parts import Part
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.nearest import Nearest
from birchstream.tree.rows import normalised

NOISE = -1
FIRST_ANSWER = 20
"""About as many clusters as a person takes in at once."""


def most_clusters(encoder: Encoder, timed: bool) -> int | None:
    """Events can be divided without end, by each value and each hour, so their live clusters are held to a few.

    Plain tables of numbers, and embeddings, get as many as they have.
    """
    embeddings = any(column.role == "vector" for column in encoder.columns)
    keyed = any(column.role in ("category", "text") for column in encoder.columns)
    return FIRST_ANSWER if (timed or keyed) and not embeddings else None


@dataclass(frozen=True)
class Summary:
    features: Features
    """Unscaled."""
    scale: np.ndarray
    method: str
    metric: str
    unit: float
    """The weight of a typical row."""
    start: int | None = None
    end: int | None = None
    faded: float = 0.0
    """The weight of the entries that decay has dropped. It counts as noise."""
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Each feature's place in `ids`, or NOISE."""
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    evidence: dict[str, Any] = field(default_factory=dict)
    notes: Notes | None = None
    most: int | None = None
    """The most clusters that the method `auto` may give, unless they are plainly separate."""
    centered: bool | None = None
    """Whether a row takes the cluster of the nearest centre. Unless the partition said so, the method does."""

    @property
    def noted(self) -> Notes:
        """The notes, which are blank if none were kept."""
        return Notes(self.features.weight) if self.notes is None else self.notes

    def only(self, kept: np.ndarray) -> "Summary":
        """The features in the mask `kept`, less the clusters that have none of them."""
        if len(self.labels) != len(kept):
            return replace(self, features=self.features[kept], notes=self.noted[kept])
        labels = self.labels[kept]
        used = np.unique(labels[labels != NOISE])
        labels = np.where(labels == NOISE, NOISE, np.searchsorted(used, labels))
        return replace(self, features=self.features[kept], notes=self.noted[kept], labels=labels, ids=self.ids[used])

    def joined(self, other: "Summary") -> "Summary":
        """With another's features, and its clusters after these."""
        return replace(
            self,
            features=Features.concatenate([self.features, other.features]),
            notes=Notes.concatenate([self.noted, other.noted]),
            labels=np.append(self.labels, np.where(other.labels == NOISE, NOISE, other.labels + len(self.ids))),
            ids=np.append(self.ids, other.ids),
        )

    def clustered(
        self,
        n_clusters: int | str,
        previous_k: int | None = None,
        effort: Literal["full", "quick"] = "full",
        earlier: "Summary | None" = None,
    ) -> "Summary":
        """The same features in clusters numbered from zero. They stay those of `earlier` while nearly as good."""
        if not len(self.features):
            return self
        features = fill_gaps(self.features, self.scale)
        scaled = features.scaled(self.scale)
        sketch = macro.Sketch.of(scaled)
        dense = ~macro.find_noise(scaled, self.unit, sketch)
        partition = macro.cluster(
            scaled if dense.all() else scaled[dense],
            n_clusters,
            method=self.method,
            metric=self.metric,
            previous_k=previous_k,
            previous=earlier.label(features.mean[dense], nulls=False) if earlier and len(earlier.ids) else None,
            most=self.most if self.method == "auto" else None,
            previous_evidence=earlier.evidence if earlier else None,
            effort=effort,
            sketch=sketch if dense.all() else None,
        )
        labels = np.full(len(features), NOISE)
        labels[dense] = partition.labels
        ids, evidence = np.arange(partition.n_clusters), partition.evidence
        return replace(self, features=features, labels=labels, ids=ids, evidence=evidence, centered=partition.by_center)

    def assigned(self, earlier: "Summary") -> "Summary":
        """The same features in an earlier refresh's clusters, by their centres: one step of Lloyd's algorithm."""
        features = fill_gaps(self.features, self.scale)
        theirs: dict[str, Any] = {"ids": earlier.ids, "evidence": earlier.evidence, "centered": earlier.centered}
        return replace(self, features=features, labels=earlier.label(features.mean, nulls=False), **theirs)

    @property
    def entries(self) -> Entries:
        return Entries(self.features, self.noted, self.faded)

    @property
    def fit(self) -> tuple[float, float]:
        """The mean squared distance of a row from its cluster's centre, and the weight of the noise."""
        error = self.clusters.scaled_error(self.scale).sum() / max(self.clusters.weight.sum(), 1e-300)
        return float(error), float(self.features.weight[self.labels == NOISE].sum())

    @functools.cached_property
    def clusters(self) -> Features:
        return self.features.pooled(self.labels, len(self.ids))

    @functools.cached_property
    def reach(self) -> np.ndarray:
        return macro.reach(self.features, self.labels, self.clusters, self.scale)

    @property
    def by_center(self) -> bool:
        return macro.METHODS[self.method].by_center if self.centered is None else self.centered

    def predict(self, rows: np.ndarray, nulls: bool, threads: int = 1) -> np.ndarray:
        """Each encoded row's cluster id, or NOISE."""
        return np.append(self.ids, NOISE)[self.label(rows, nulls, threads)]

    def label(self, rows: np.ndarray, nulls: bool, threads: int = 1) -> np.ndarray:
        """As `predict`, with each cluster's place in `ids`."""
        if not len(self.ids):
            return np.full(len(rows), NOISE)
        return self._within_reach(*self._search[0].find(rows, nulls=nulls, threads=threads))

    def rough_labels(self, features: Features) -> np.ndarray:
        """Each feature's nearest centre, or NOISE. It is quick whatever the method."""
        if not len(self.ids):
            return np.full(len(features), NOISE)
        found, distance = Nearest(self.clusters.mean, self.scale).find(features.centres, nulls=features.has_nulls)
        return np.where(distance > self.reach[found], NOISE, found)

    def predictor(self, places: np.ndarray) -> Callable[[np.ndarray, bool, np.ndarray], np.ndarray]:
        """A faster `predict` on one thread, which is also told which of the `places` each row is near."""
        if not len(self.ids):
            return lambda rows, nulls, near: self.predict(rows, nulls)
        search, ids = self._search[0], np.append(self.ids, NOISE)
        guesses = search.guesses_near(places)

        def predict(rows: np.ndarray, nulls: bool, near: np.ndarray) -> np.ndarray:
            found, distance = np.empty(len(rows), np.int64), np.empty(len(rows))
            search.search(rows, nulls, found, distance, None if guesses is None else guesses.take(near))
            return ids.take(self._within_reach(found, distance))

        return predict

    def _within_reach(self, found: np.ndarray, distance: np.ndarray) -> np.ndarray:
        labels = self._search[1]
        found = found if labels is None else labels[found]
        if distance.max(initial=0) > self.reach.min():
            found[distance > self.reach[found]] = NOISE
        return found

    @functools.cached_property
    def _search(self) -> tuple[Nearest, np.ndarray | None]:
        """The points that rows are compared with, and their labels unless they are the centres."""
        if self.by_center:
            return Nearest(normalised(self.clusters.mean, self.metric), self.scale), None
        dense = np.flatnonzero(self.labels != NOISE)
        if self.most and self.method == "auto":
            dense = macro.prototypes(self.features, self.labels, self.scale)
        return Nearest(normalised(self.features.mean[dense], self.metric), self.scale), self.labels[dense]

    def part(self, kind: str, **facts: Any) -> Part:
        """While history is replayed, most snapshots are thinned out before they are written."""
        size = self.features.mean.nbytes * (2 + self.features.has_nulls) + 2 * self.labels.nbytes
        # A copy, so that the part does not keep the cached search alive.
        return Part.on_demand(kind, replace(self)._table, size, **facts)

    def _table(self) -> pa.Table:
        about = {
            name: getattr(self, name) for name in ("method", "metric", "unit", "start", "end", "faded", "evidence")
        }
        about |= {"scale": self.scale.tolist(), "ids": self.ids.tolist(), "centered": self.centered, "most": self.most}
        ids = np.append(self.ids, NOISE)[self.labels]
        columns = {"cluster": ids} | feature_columns(self.features) | self.noted.columns()
        return pa.table(columns, metadata={"summary": json.dumps(about)})

    @classmethod
    def of(cls, part: Part) -> "Summary":
        table = part.table()
        about = json.loads(table.schema.metadata[b"summary"])
        ids, clusters = np.array(about.pop("ids"), np.int64), numbers(table, "cluster")
        order = np.argsort(np.append(ids, NOISE))
        labels = np.append(np.arange(len(ids)), NOISE)[order][np.searchsorted(np.append(ids, NOISE)[order], clusters)]
        scale = np.array(about.pop("scale"))
        return cls(features_of(table), scale, labels=labels, ids=ids, notes=Notes.of(table), **about)
