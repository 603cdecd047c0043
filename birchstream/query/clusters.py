"""What `clusters()` returns: an answer that can also label rows, be compared and be drawn."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from birchstream.history.answer import Answer
from birchstream.history.diff import diff
from birchstream.history.results import scattered
from birchstream.history.summary import NOISE
from birchstream_connectors import batches

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Clusters(Answer):
    """The clusters' counts and `noise` add up to `rows`, which is the weight of the events in `[start, end)`."""

    def predict(self, batch: Any) -> pa.Array:
        """The cluster id of each row: -1 for one far from every cluster, and null for a bad one."""
        if self.encoder is None:
            return pa.array(np.full(sum(map(len, batches(batch))), NOISE))
        found = [
            scattered(self.summary.predict(encoded.rows, encoded.nulls), encoded.kept, count)
            for encoded, count in self.encoder.encode_all(batch)
        ]
        return pa.concat_arrays([pa.array([], pa.int64()), *found])

    def diff(self, before: "Clusters") -> pa.Table:
        """The clusters that are new, gone, grown, shrunk or moved since `before`, and in which columns."""
        return diff(before, self)

    def plot(self, kind: str = "map", path: Any = None, *, x: str | None = None, y: str | None = None) -> "Figure":
        """Draw the `map` (along the columns `x` and `y`, if given), `dendrogram` or `k` curve."""
        from birchstream.views.figures import plot

        return plot(kind, path, lambda: self, x=x, y=y)

    def _repr_html_(self) -> str:
        from birchstream.views.profiles import as_html

        return as_html(self)
