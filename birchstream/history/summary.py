"""A refresh: features grouped into clusters, with what lies sparse and far set aside as noise."""

import functools
import json
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.history.columns import feature_columns, features_of, numbers
from birchstream.history.parts import Part
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.nearest import Nearest
from birchstream.tree.rows import normalised

NOISE = -1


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

    def clustered(
        self, n_clusters: int | str, previous_k: int | None = None, effort: Literal["full", "quick"] = "full"
    ) -> "Summary":
        """The same features in clusters numbered from zero."""
        if not len(self.features):
            return self
        features = fill_gaps(self.features, self.scale)
        scaled = features.scaled(self.scale)
        dense = ~macro.find_noise(scaled, self.unit)
        partition = macro.cluster(
            scaled if dense.all() else scaled[dense],
            n_clusters,
            method=self.method,
            metric=self.metric,
            previous_k=previous_k,
            effort=effort,
        )
        labels = np.full(len(features), NOISE)
        labels[dense] = partition.labels
        ids = np.arange(partition.n_clusters)
        return replace(self, features=features, labels=labels, ids=ids, evidence=partition.evidence)

    def assigned(self, earlier: "Summary") -> "Summary":
        """The same features in an earlier refresh's clusters, by their centres: one step of Lloyd's algorithm."""
        features = fill_gaps(self.features, self.scale)
        nearest, distance = earlier._search[0].find(features.mean)
        labels = np.where(distance > earlier.reach[nearest], NOISE, nearest)
        return replace(self, features=features, labels=labels, ids=earlier.ids, evidence=earlier.evidence)

    @property
    def fit(self) -> tuple[float, float]:
        """The mean squared distance of a row from its cluster's centre, and the weight of the noise."""
        error = self.clusters.scaled(self.scale).error.sum() / max(self.clusters.weight.sum(), 1e-300)
        return float(error), float(self.features.weight[self.labels == NOISE].sum())

    @functools.cached_property
    def clusters(self) -> Features:
        return self.features.pooled(self.labels, len(self.ids))

    @functools.cached_property
    def reach(self) -> np.ndarray:
        return macro.reach(self.features.scaled(self.scale), self.labels)

    @property
    def by_center(self) -> bool:
        return macro.METHODS[self.method].by_center

    def predict(self, rows: np.ndarray, nulls: bool, threads: int = 1, cells: np.ndarray | None = None) -> np.ndarray:
        """Each encoded row's cluster id, or NOISE. Knowing the rows' `cells` only saves time."""
        if not len(self.ids):
            return np.full(len(rows), NOISE)
        search, ids, reach = self._search
        if cells is None or nulls:
            nearest, distance = search.find(rows, nulls=nulls, threads=threads)
        else:
            nearest, distance = search.find_by_kind(rows, cells, threads)
        found = ids[nearest]
        if distance.max(initial=0) > reach.min():
            found[distance > reach[nearest]] = NOISE
        return found

    @functools.cached_property
    def _search(self) -> tuple[Nearest, np.ndarray, np.ndarray]:
        if self.by_center:
            return Nearest(normalised(self.clusters.mean, self.metric), self.scale), self.ids, self.reach
        dense = self.labels != NOISE
        points, labels = normalised(self.features.mean[dense], self.metric), self.labels[dense]
        return Nearest(points, self.scale), self.ids[labels], self.reach[labels]

    def part(self, kind: str, **facts: Any) -> Part:
        about = {
            name: getattr(self, name) for name in ("method", "metric", "unit", "start", "end", "faded", "evidence")
        }
        about |= {"scale": self.scale.tolist(), "ids": self.ids.tolist()}
        ids = np.append(self.ids, NOISE)[self.labels]
        table = pa.table({"cluster": ids} | feature_columns(self.features), metadata={"summary": json.dumps(about)})
        return Part(kind, table, **facts)

    @classmethod
    def of(cls, part: Part) -> "Summary":
        table = part.table()
        about = json.loads(table.schema.metadata[b"summary"])
        ids, clusters = np.array(about.pop("ids"), np.int64), numbers(table, "cluster")
        order = np.argsort(np.append(ids, NOISE))
        labels = np.append(np.arange(len(ids)), NOISE)[order][np.searchsorted(np.append(ids, NOISE)[order], clusters)]
        return cls(features_of(table), np.array(about.pop("scale")), labels=labels, ids=ids, **about)
