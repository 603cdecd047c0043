"""The questions that an Engine and an opened store both answer, each from one checkpoint."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.errors import OptionError
from birchstream.history.layouts import encoder_of
from birchstream.options import QueryOptions, parse
from birchstream.store.parts import Checkpoint, Part, joined
from birchstream.store.schema import CHANGES, SNAPSHOTS, TIME
from birchstream.units.times import DAY, duration, instant
from birchstream_connectors.source import REJECTED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from birchstream.query.clusters import Clusters

TEMPLATES = pa.schema(
    {"column": pa.string(), "template": pa.string(), "count": pa.int64()}
    | {"first_seen": TIME, "last_seen": TIME, "example": pa.string()}
)


class Queries:
    """Times are datetimes or ISO text, UTC unless they have a zone; `-1h` counts back from the stream's clock."""

    path: Path | None = None
    """The store's folder, which holds the users' names and mutes."""

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        """Put a question to the newest checkpoint. Only its parts of these kinds may be read."""
        raise NotImplementedError

    def clusters(
        self,
        start: Any = None,
        end: Any = None,
        *,
        snapshot: int | None = None,
        n_clusters: int | str | None = None,
        method: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> "Clusters":
        """The latest clusters, one snapshot's, or those of the events in `[start, end)`, which are not decayed.

        `where`, such as `{"host": "a"}`, keeps to the rows with those values.
        """
        asked = parse(QueryOptions, {"n_clusters": n_clusters, "method": method, "snapshot": snapshot})
        windowed = start is not None or end is not None
        if windowed and snapshot is not None:
            raise OptionError("snapshot: give either a snapshot or start and end, not both")
        kinds = ["frames"] if windowed else [] if snapshot is None else ["snapshot"]
        values = _texts(where)
        return self._answer(lambda each: self._clusters(each, start, end, asked, values), "latest", "memory", *kinds)

    def current_ids(self, ids: Any) -> pa.Array:
        """For cluster ids given out at any time, such as a stored label's: today's, or -1 if the cluster has ended."""
        from birchstream.history.identity import successors
        from birchstream.history.summary import NOISE, Summary

        try:
            given = ids if isinstance(ids, pa.Array | pa.ChunkedArray) else pa.array(ids, from_pandas=True)
            given = given.cast(pa.int64())
        except (pa.ArrowException, TypeError, OverflowError):
            raise OptionError("ids: give a list or column of whole numbers") from None

        def question(checkpoint: Checkpoint) -> pa.Array:
            found, (latest, snapshots) = (
                given.fill_null(NOISE).to_numpy(),
                map(checkpoint.of_kind, ("latest", "snapshot")),
            )
            if not latest:
                return pa.array([NOISE] * len(given), pa.int64(), mask=given.is_null().to_numpy(zero_copy_only=False))
            changes = joined(checkpoint.of_kind("changes"), CHANGES).sort_by("time")
            found = successors(found, changes, Summary.of(snapshots[-1]) if snapshots else None, Summary.of(latest[0]))
            return pa.array(found, mask=given.is_null().to_numpy(zero_copy_only=False))

        return self._answer(question, "latest", "snapshot", "changes")

    def anomalies(self, start: Any = None, end: Any = None, *, where: Mapping[str, Any] | None = None) -> pa.Table:
        """The anomaly groups with a row between `start` and `end`, oldest first; with `where`, those of such rows."""
        from birchstream.alerts import Feedback
        from birchstream.anomaly import GROUPS

        def question(checkpoint: Checkpoint) -> pa.Table:
            groups = joined(checkpoint.of_kind("anomalies", "open"), GROUPS)
            groups = _between(groups, *span(checkpoint, start, end), "first_seen", "last_seen")
            if values and checkpoint.facts["encoder"]:
                from birchstream.history.where import Where
                from birchstream.query.groups import about

                groups = about(groups, Where(encoder_of(checkpoint), values))
            return Feedback(self.path).marked(groups.sort_by([("first_seen", "ascending"), ("id", "ascending")]))

        values = _texts(where)
        return self._answer(question, "anomalies", "open", *["memory"] * bool(values))

    def anomaly_rows(self, id: int) -> list[dict[str, Any]]:
        """The rows that are kept of an anomaly group, as they arrived."""
        from birchstream.anomaly.table import GROUP_ROWS, GROUPS

        def question(checkpoint: Checkpoint) -> list[dict[str, Any]]:
            groups = joined(checkpoint.of_kind("anomalies", "open"), GROUPS)
            if isinstance(id, bool) or id not in (ids := groups["id"].to_pylist()):
                raise OptionError(f"id: there is no anomaly group {id!r}")
            rows = joined(checkpoint.of_kind("anomaly_rows"), GROUP_ROWS).filter(pc.field("group") == int(id))
            if not len(rows):  # Format 1 kept only the examples.
                return [example["row"] for example in groups["examples"][ids.index(id)].as_py()]
            return [json.loads(row) for row in rows["row"].to_pylist()]

        return self._answer(question, "anomalies", "open", "anomaly_rows")

    def series(
        self, start: Any = None, end: Any = None, *, where: Mapping[str, Any] | None = None, step: Any = None
    ) -> pa.Table:
        """For each `step` of time, its rows and each measure's mean: of the stream, or of one value of a key."""
        from birchstream.anomaly.series import series_table

        values, length = _texts(where), None if step is None else duration(step)
        if length is not None and length <= 0:
            raise OptionError("step: must be longer than zero")

        def question(checkpoint: Checkpoint) -> pa.Table:
            encoder = encoder_of(checkpoint) if values and checkpoint.facts["encoder"] else None
            low, high = span(checkpoint, start, end)
            tables = [part.table() for part in checkpoint.of_kind("series") if _may_meet(part, low, high)]
            return series_table(tables, encoder, low, high, values if encoder else None, length)

        return self._answer(question, "series", *["memory"] * bool(values))

    def templates(self) -> pa.Table:
        """The templates of the text columns, the commonest first."""

        def question(checkpoint: Checkpoint) -> pa.Table:
            if not checkpoint.facts["encoder"]:
                return TEMPLATES.empty_table()
            templates = encoder_of(checkpoint).templates().select(TEMPLATES.names).cast(TEMPLATES)
            return templates.sort_by([("count", "descending")])

        return self._answer(question, "memory")

    def changes(self, start: Any = None, end: Any = None) -> pa.Table:
        """The births, splits, merges and ends of clusters."""

        def question(checkpoint: Checkpoint) -> pa.Table:
            changes = joined(checkpoint.of_kind("changes"), CHANGES)
            return _between(changes, *span(checkpoint, start, end), "time", "time").sort_by("time")

        return self._answer(question, "changes")

    def snapshots(self) -> pa.Table:
        """The scheduled refreshes that are still kept."""
        return self._answer(
            lambda checkpoint: pa.Table.from_pylist([part.facts for part in checkpoint.of_kind("snapshot")], SNAPSHOTS)
        )

    def rejected(self) -> pa.Table:
        """The rows that could not be used, each with its position, the reason and its raw content."""
        return self._answer(lambda checkpoint: joined(checkpoint.of_kind("rejected"), REJECTED), "rejected")

    def status(self) -> dict[str, Any]:
        """Counts of rows, the columns' roles, and the source positions."""
        return self._answer(lambda checkpoint: checkpoint.facts["status"])

    def timeline(
        self, start: Any = None, end: Any = None, *, under: "Clusters | None" = None, **options: Any
    ) -> dict[str, Any]:
        """The rows of each step of time, and the largest anomaly groups, as JSON values.

        The rows are counted `under` some clusters, or else under `clusters(**options)`.
        """
        from birchstream.views.timeline import marks, timeline

        values = _texts(options.pop("where", None)) if under is None else dict(under.context.where)
        options.pop("where", None)
        if (asked := parse(QueryOptions, options)).snapshot is not None:
            raise OptionError("snapshot: a timeline takes start and end, not a snapshot")

        def question(checkpoint: Checkpoint) -> dict[str, Any]:
            clusters = under or self._clusters(checkpoint, None, None, asked, values)
            return timeline(checkpoint, clusters, *span(checkpoint, start, end))

        sizes = self._answer(question, "latest", "memory", "frames", "snapshot")
        edges = sizes["edges"] or [start, end]
        return sizes | marks(self.anomalies(edges[0], edges[-1], where=values))

    def plot(self, kind: str = "map", path: Any = None, **query: Any) -> "Figure":
        """Draw the `map`, `timeline`, `dendrogram` or `k` curve of `clusters(**query)`, and save it if given a path."""
        from birchstream.views.figures import plot

        return plot(kind, path, self.clusters, self.timeline, **query)

    def _clusters(
        self, checkpoint: Checkpoint, start: Any, end: Any, asked: QueryOptions, where: dict[str, str | None]
    ) -> "Clusters":
        from birchstream.alerts import Feedback
        from birchstream.query.clustering import clusters_of, usual_periods

        def usual(*spans: tuple[int, int]) -> Any:
            kinds = "latest", "memory", "frames", "anomalies", "open"
            return self._answer(lambda newest: usual_periods(newest, where, *spans), *kinds)

        return clusters_of(checkpoint, span(checkpoint, start, end), asked, where, Feedback(self.path).names(), usual)


def span(checkpoint: Checkpoint, start: Any, end: Any) -> tuple[int | None, int | None]:
    """The user's times in microseconds."""
    low, high = (None if edge is None else instant(edge, checkpoint.facts["clock"] or 0) for edge in (start, end))
    if low is not None and high is not None and low >= high:
        raise OptionError(f"start ({start}) must be before end ({end})")
    return low, high


def _between(table: pa.Table, start: int | None, end: int | None, first: str, last: str) -> pa.Table:
    if start is not None:
        table = table.filter(pc.greater_equal(table[last], pa.scalar(start, TIME)))
    return table if end is None else table.filter(pc.less(table[first], pa.scalar(end, TIME)))


def _may_meet(part: Part, start: int | None, end: int | None) -> bool:
    """A part of series is dated by when its steps start, and a step is at most a day."""
    early = start is not None and part.facts.get("end", start) + DAY < start
    return not (early or (end is not None and part.facts.get("start", end) > end))


def _texts(where: Mapping[str, Any] | None) -> dict[str, str | None]:
    if where is None:
        return {}
    from birchstream.history.where import spelled

    return spelled(where)
