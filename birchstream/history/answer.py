"""The answer to a query: clusters in the user's columns and units."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream import macro
from birchstream.anomaly.table import GROUPS
from birchstream.encoding import Encoder
from birchstream.history import examples, naming
from birchstream.history.measures import LONGEST_VECTOR, measures_of
from birchstream.history.shares import Shares, keys_of
from birchstream.history.summary import NOISE, Summary
from birchstream.history.traits import traits
from birchstream.store.schema import TIME
from birchstream.tree.features import Features
from birchstream.units.times import as_datetime, iso

_JSON = GROUPS.field("examples").type.value_type.field("row").type
_EMPTY = pa.schema(
    {"id": pa.int64(), "count": pa.float64(), "radius": pa.float64(), "center": pa.struct([]), "spread": pa.struct([])}
    | {"name": pa.string(), "examples": pa.list_(pa.struct({"time": TIME, "row": pa.string()}))}
    | {"missing": pa.struct([]), "share_error": pa.struct([])}
)


@dataclass(frozen=True)
class Context:
    """What an answer says besides its clusters."""

    decayed: bool = False
    timed: bool = True
    """Whether the rows have event times. Arrival times differ from run to run, so examples do not show them."""
    where: Mapping[str, str | None] = field(default_factory=dict)
    names: Mapping[int, str] = field(default_factory=dict)
    """The names that users have given, by id."""
    caveats: Sequence[str] = ()
    lost: Sequence[dict[str, Any]] = ()
    """The damaged history that the span overlaps."""
    reference: Summary | None = None
    """The clustering that labelled the features, if it is not their own."""
    members: Sequence[Sequence[int]] | None = None
    """In an overview, the ids that each cluster stands for."""


class Answer:
    """The clusters' counts and `noise` add up to `rows`, which is the weight of the events in `[start, end)`."""

    def __init__(self, summary: Summary | None, encoder: Encoder | None, context: Context | None = None) -> None:
        """Without a summary there have been no rows."""
        self.summary = summary or Summary(Features.zeros(0, 1), np.ones(1), "kmeans", "euclidean", 1.0)
        self.encoder, self.context = encoder, context or Context()
        weight = self.summary.features.weight
        self.rows = float(weight.sum() + self.summary.faded)
        self.noise = float(weight[self.summary.labels == NOISE].sum() + self.summary.faded)
        self.start: datetime | None = as_datetime(self.summary.start)
        self.end: datetime | None = as_datetime(self.summary.end)

    @functools.cached_property
    def table(self) -> pa.Table:
        """A row for each cluster, the largest first. docs/history.md lists the columns."""
        if self.encoder is None:
            return _EMPTY.empty_table()
        clusters, order = self.summary.clusters, [column.name for column in self.encoder.inputs]
        center, spread = (dict(zip(each.type.names, each.flatten(), strict=True)) for each in self._described)
        absent = np.maximum(1 - clusters.present / clusters.weight[:, None], 0.0).round(12)
        measured = (each for each in self.encoder.columns if each.role in ("numeric", "boolean", "vector"))
        missing = {each.name: absent[:, each.start] for each in measured}
        errors = {}
        for shares in self._shares:
            name = shares.key.column.name
            # Format 1 gave an empty column a numeric half and a category half. The fuller one speaks for it.
            if name in missing and missing[name] @ clusters.weight <= shares.missing @ clusters.weight:
                continue
            center[name], spread[name] = shares.center(), shares.spread()
            missing[name], errors[name] = shares.missing, shares.error
        columns = [self.summary.ids, clusters.weight, clusters.scaled(self.summary.scale).radius]
        columns += [self._struct(center, order), self._struct(spread, order), pa.array(self.names, pa.string())]
        columns += [self._examples(), self._struct(missing, order), self._struct(errors, order)]
        table = pa.table(columns, names=_EMPTY.names)
        members = self.context.members
        return table if members is None else table.append_column("members", pa.array(members, pa.list_(pa.int64())))

    @functools.cached_property
    def traits(self) -> list[list[dict[str, Any]]]:
        """For each row of `table`, the columns in which that cluster differs most from the rest."""
        return traits(self.summary.clusters, measures_of(self.encoder), self._shares) if self.encoder else []

    @functools.cached_property
    def words(self) -> list[list[str]]:
        """For each cluster of embeddings, the telling words of the texts that came with them."""
        texts: list[list[str]] = [[] for _ in range(len(self))]
        if self.encoder and any(each.role == "vector" and each.size > LONGEST_VECTOR for each in self.encoder.columns):
            prose = [column.name for column in self.encoder.inputs if column.role in ("context", "text")]
            for cluster, row in zip(self._typical.feature.tolist(), self._typical.row.to_pylist(), strict=True):
                found = map(json.loads(row).get, prose)
                texts[cluster].append(" ".join(cell for cell in found if isinstance(cell, str) and " " in cell))
        return naming.telling_words(texts)

    @functools.cached_property
    def names(self) -> list[str]:
        ids = self.summary.ids.tolist()
        sizes = [1] * len(ids) if self.context.members is None else map(len, self.context.members)
        made = zip(ids, naming.names(self.traits, self.words, ids), sizes, strict=True)
        return [self.context.names.get(id_, name) if size == 1 else name for id_, name, size in made]

    @property
    def decayed(self) -> bool:
        """Whether the counts are weights that fade with age, and not numbers of rows."""
        return self.context.decayed

    @property
    def not_means(self) -> list[str]:
        """The heavy-tailed columns. Their centre is a typical value: the mean on a logarithmic scale."""
        return [column.name for column in self.encoder.columns if column.knee] if self.encoder else []

    @property
    def notes(self) -> list[str]:
        """What a reader must know of this answer, in sentences."""
        decay = ["The counts are weights that fade with age, not numbers of rows."] * self.decayed
        return [*decay, *self.context.caveats]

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
        answer: dict[str, Any] = {
            "rows": self.rows,
            "noise": self.noise,
            "start": iso(self.start),
            "end": iso(self.end),
        }
        answer |= {"decayed": self.decayed, "not_means": self.not_means, "where": dict(self.context.where)}
        answer |= {"notes": self.notes, "lost": list(self.context.lost)}
        clusters = self.table.to_pylist()
        for example in (example for cluster in clusters for example in cluster["examples"]):
            example["time"] = iso(example["time"])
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
        size = f"decayed weight {self.rows:,.0f}" if self.decayed else f"{self.rows:,.0f} rows"
        where = " and ".join(f"{column}={value}" for column, value in self.context.where.items())
        noise = f"{self.noise:,.0f} of {'it' if self.decayed else 'them'} noise"
        return f"<{len(self)} {noun} of {size}{where and ' with ' + where}, {noise}{span}>"

    @property
    def _described(self) -> tuple[pa.StructArray, pa.StructArray]:
        assert self.encoder is not None
        return self.encoder.describe(self.summary.clusters)

    @functools.cached_property
    def _shares(self) -> list[Shares]:
        summary, keys = self.summary, keys_of(self.encoder) if self.encoder else []
        return [Shares.of(key, summary.noted, summary.labels, summary.clusters.weight) for key in keys]

    @functools.cached_property
    def _typical(self) -> examples.Examples:
        return examples.typical_first(self.summary)

    def _examples(self) -> pa.Array:
        assert self.encoder is not None
        cluster, time, rows = self._typical.pooled(np.arange(len(self)), examples.MOST_EXAMPLES)
        rows = pa.ExtensionArray.from_storage(_JSON, examples.without_ignored(rows, self.encoder))
        fields = pa.array(time, TIME) if self.context.timed else pa.nulls(len(time), TIME), rows
        offsets = np.searchsorted(cluster, np.arange(len(self) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, ["time", "row"]))

    def _struct(self, fields: dict[str, Any], order: list[str]) -> pa.Array:
        names = [name for name in dict.fromkeys(order) if name in fields]
        if not names:
            return pa.nulls(len(self))
        return pa.StructArray.from_arrays([fields[name] for name in names], names)

    @property
    def _dense(self) -> tuple[Features, np.ndarray]:
        dense = self.summary.labels != NOISE
        return self.summary.features[dense].scaled(self.summary.scale), self.summary.labels[dense]
