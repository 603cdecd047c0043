"""What `clusters()` returns: an answer that can also label rows, be compared and be drawn."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.encoding import Encoder
from birchstream.errors import OptionError
from birchstream.history.answer import Answer, Context
from birchstream.history.diff import diff
from birchstream.history.identity import FIRST_TEMPORARY_ID, largest_first
from birchstream.history.results import scattered
from birchstream.history.summary import FIRST_ANSWER, NOISE, Summary
from birchstream.history.variation import Span, Usual
from birchstream.tree.gaps import fill_gaps
from birchstream_connectors import batches

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_PARTS = 4


class Clusters(Answer):
    """The clusters' counts and `noise` add up to `rows`, which is the weight of the events in `[start, end)`."""

    def __init__(
        self,
        summary: Summary | None,
        encoder: Encoder | None,
        context: Context | None = None,
        usual: Callable[[Span, Span], Usual] | None = None,
    ) -> None:
        """`usual` reads the stream's history, for `diff`."""
        super().__init__(summary, encoder, context)
        self._usual = usual
        self._detail: Summary | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process has no store to read."""
        return vars(self) | {"_usual": None}

    def overview(self, most: int = FIRST_ANSWER) -> "Clusters":
        """At most so many groups of these clusters. Each has the id of the largest of its `members`."""
        if most < 1:
            raise OptionError("most: must be at least 1")
        summary = self.summary
        if len(self) <= most:
            return self
        groups = macro.broader(fill_gaps(summary.clusters, summary.scale).scaled(summary.scale), most)
        by_size = np.argsort(-summary.clusters.weight, kind="stable")
        members = [summary.ids[by_size[groups[by_size] == group]].tolist() for group in range(groups.max() + 1)]
        ids, by_first = np.array([each[0] for each in members]), {each[0]: each for each in members}
        grouped = largest_first(replace(summary, labels=np.append(groups, NOISE)[summary.labels], ids=ids, evidence={}))
        found = self._another(grouped, [by_first[first] for first in grouped.ids.tolist()])
        found._detail = summary
        return found

    def inside(self, cluster: int) -> "Clusters":
        """One level down: the members of an overview's group, or else the parts of a cluster, under temporary ids."""
        if cluster not in (ids := self.summary.ids.tolist()):
            raise OptionError(f"there is no cluster {cluster} in this answer")
        place = ids.index(cluster)
        own = replace(self._detail or self.summary, faded=0.0).only(self.summary.labels == place)
        if len(own.ids) == 1:
            if len((own := own.clustered("auto")).ids) == 1:
                own = own.clustered(min(_FEWEST_PARTS, len(own.features)))
            own = replace(own, ids=FIRST_TEMPORARY_ID + own.ids)
        return self._another(own, None)

    def _another(self, summary: Summary, members: list[list[int]] | None) -> "Clusters":
        return Clusters(summary, self.encoder, replace(self.context, reference=None, members=members))

    def predict(self, batch: Any) -> pa.Array:
        """The cluster id of each row: -1 for one far from every cluster, and null, with a warning, for a bad one."""
        if self.encoder is None:
            return pa.array(np.full(sum(map(len, batches(batch))), NOISE))
        found, reasons = [pa.array([], pa.int64())], []
        for encoded, count in self.encoder.encode_all(batch):
            found.append(scattered(self._predicted(encoded.rows, encoded.nulls), encoded.kept, count))
            reasons += encoded.reasons[:1].to_pylist()
        ids = pa.concat_arrays(found)
        if reasons:
            warnings.warn(
                f"{ids.null_count:,} of {len(ids):,} rows have no cluster. The first: {reasons[0]}", stacklevel=2
            )
        return ids

    def predict_proba(self, batch: Any) -> np.ndarray:
        """For each row the probability of each cluster, in the order of `table`, under a Gaussian for each cluster.

        A null counts as its column's mean, and a bad row gets NaN.
        """
        summary, found = self.summary, [np.empty((0, len(self)))]
        if self.encoder is None or not len(self):
            return np.empty((sum(map(len, batches(batch))), 0))
        features, labels = self._dense
        mixture = macro.Mixture.fitted(features, labels[:, None] == np.arange(len(self)))
        for encoded, count in self.encoder.encode_all(batch):
            rows = np.where(np.isnan(encoded.rows), summary.clusters.whole.mean, encoded.rows)
            found.append(np.full((count, len(self)), np.nan))
            found[-1][slice(None) if encoded.kept is None else encoded.kept] = mixture.probabilities(
                rows * summary.scale
            )
        return np.concatenate(found)

    def diff(self, before: "Clusters") -> pa.Table:
        """What has changed since `before` by more than it usually does, the most important first."""
        spans = [(side.summary.start, side.summary.end) for side in (before, self)]
        known = [(start, end) for start, end in spans if start is not None and end is not None]
        return diff(before, self, self._usual(*known) if self._usual and len(known) == 2 else Usual([], []))

    def plot(self, kind: str = "map", path: Any = None, *, x: str | None = None, y: str | None = None) -> "Figure":
        """Draw the `map` (along the columns `x` and `y`, if given), `dendrogram` or `k` curve."""
        from birchstream.views.figures import plot

        return plot(kind, path, lambda: self, x=x, y=y)

    def _repr_html_(self) -> str:
        from birchstream.views.profiles import as_html

        return as_html(self.overview(), len(self))

    def _predicted(self, rows: np.ndarray, nulls: bool) -> np.ndarray:
        if self._detail is None:
            return self.summary.predict(rows, nulls)
        groups = np.full(len(self._detail.ids) + 1, NOISE)
        groups[self._detail.labels] = np.append(self.summary.ids, NOISE)[self.summary.labels]
        return groups[self._detail.label(rows, nulls)]
