"""The answer to a query: clusters in the user's columns and units."""

import functools
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.encoding import Encoder
from birchstream.history.summary import NOISE, Summary
from birchstream.tree.features import Features
from birchstream.units.times import as_datetime, iso

_EMPTY = pa.schema(
    [("id", pa.int64()), ("count", pa.float64()), ("radius", pa.float64())]
    + [(name, pa.struct([])) for name in ("center", "spread")]
)


class Answer:
    """The clusters' counts and `noise` add up to `rows`, which is the weight of the events in `[start, end)`."""

    def __init__(self, summary: Summary | None, encoder: Encoder | None) -> None:
        """Without a summary there have been no rows."""
        self.summary = summary or Summary(Features.zeros(0, 1), np.ones(1), "kmeans", "euclidean", 1.0)
        self.encoder = encoder
        weight = self.summary.features.weight
        self.rows = float(weight.sum() + self.summary.faded)
        self.noise = float(weight[self.summary.labels == NOISE].sum() + self.summary.faded)
        self.start: datetime | None = as_datetime(self.summary.start)
        self.end: datetime | None = as_datetime(self.summary.end)

    @functools.cached_property
    def table(self) -> pa.Table:
        """`id`, `count`, `radius` (in scaled units), `center` and `spread`, the largest cluster first."""
        if self.encoder is None:
            return _EMPTY.empty_table()
        clusters = self.summary.clusters
        columns = [self.summary.ids, clusters.weight, clusters.scaled(self.summary.scale).radius]
        return pa.table([*columns, *self.encoder.describe(clusters)], names=_EMPTY.names)

    @property
    def evidence(self) -> dict[str, Any]:
        """Why `n_clusters="auto"` chose this number; empty if it was given."""
        return self.summary.evidence

    def validity(self) -> dict[str, float | None]:
        """The silhouette, Calinski-Harabasz and Davies-Bouldin indices, each None where it is undefined."""
        return macro.validity(*self._dense)

    def stability(self) -> np.ndarray:
        """For each row of `table`, how well that cluster comes back when the features are resampled, from 0 to 1."""
        if not len(self):
            return np.empty(0)
        (features, labels), summary = self._dense, self.summary
        partition = macro.Partition(labels, len(self), summary.by_center)
        return macro.stability(features, partition, method=summary.method, metric=summary.metric)

    def linkage(self) -> np.ndarray:
        """The hierarchy, in SciPy's format, over the features of `summary` that are not noise."""
        if not len(self):
            return np.empty((0, 4))
        return macro.dendrogram(self._dense[0], self.summary.method, self.summary.metric)

    def as_json(self, *, quality: bool = False) -> dict[str, Any]:
        """`quality` adds the validity indices, each cluster's stability, and the evidence for their number."""
        answer = {"rows": self.rows, "noise": self.noise, "start": iso(self.start), "end": iso(self.end)}
        clusters = self.table.to_pylist()
        if not quality:
            return answer | {"clusters": clusters}
        for cluster, stability in zip(clusters, self.stability().tolist(), strict=True):
            cluster["stability"] = stability
        return answer | {"clusters": clusters, "validity": self.validity(), "evidence": self.evidence}

    def __len__(self) -> int:
        return len(self.summary.ids)

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        span = f", from {iso(self.start)} to {iso(self.end)}" if self.start and self.end else ""
        noun = "cluster" if len(self) == 1 else "clusters"
        return f"<{len(self)} {noun} of {self.rows:,.0f} rows, {self.noise:,.0f} of them noise{span}>"

    @property
    def _dense(self) -> tuple[Features, np.ndarray]:
        dense = self.summary.labels != NOISE
        return self.summary.features[dense].scaled(self.summary.scale), self.summary.labels[dense]
