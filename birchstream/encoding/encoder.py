"""The encoder: Arrow batches in, rows of float64 out."""

import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import rows, times
from birchstream.encoding.cells import mask
from birchstream.encoding.columns import Column
from birchstream.encoding.describe import describe
from birchstream.encoding.hashing import hashed, hashes_of
from birchstream.encoding.layout import infer_columns
from birchstream.encoding.names import Names
from birchstream.encoding.objects import open_objects, parents
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.plan import Plan, Vocabularies
from birchstream.encoding.scales import choose_scales
from birchstream.encoding.tables import TEXT, as_text, flatten, plain, raw_rows, take
from birchstream.tree.features import Features
from birchstream.tree.rows import HEAVIEST, LIGHTEST, normalise
from birchstream_connectors import batches

MAX_NEW_FIELDS = 1000
_CACHED_PLANS = 8
_MOST_CELLS = 2**23
_BAD_TIME, _BAD_WEIGHT, _NO_DIRECTION, _NO_OBJECT = -3, -4, -5, -6
_NO_REASONS = pa.array([], pa.string())


@dataclass(frozen=True)
class Encoded:
    """A batch as the tree takes it. `rows`, `times` and `weights` hold the accepted rows only."""

    rows: np.ndarray
    """Unscaled, with NaN for null."""
    nulls: bool
    times: np.ndarray | None
    """Microseconds since 1970, in UTC."""
    weights: np.ndarray | None
    kept: np.ndarray | None
    """The indices of the accepted rows, or None if all were."""
    rejected: np.ndarray
    reasons: pa.Array
    keys: np.ndarray
    """A row of hashes for each of the encoder's keys."""
    key_names: Callable[[int, np.ndarray], list[Any]]
    originals: Callable[[np.ndarray], pa.Array]
    """Input rows as JSON text, without ignored columns."""
    commit: Callable[..., None]
    """Makes the batch's new categories and new fields permanent. Call it before encoding the next batch."""


class Encoder:
    """The roles and slots of a stream's columns. Only vocabularies and `new_fields` change after warm-up."""

    def __init__(self, inputs: list[Column], metric: str, scale: str, new_fields: list[str]) -> None:
        self.inputs, self.metric, self.scale, self.new_fields = inputs, metric, scale, new_fields
        self.columns = [column for column in inputs if column.size]
        self.width = sum(column.size for column in inputs)
        self.most_rows = max(1024, _MOST_CELLS // self.width)
        """How many rows to encode at once. Categories can make them far larger than they came."""
        self._time = next((column for column in inputs if column.role == "time"), None)
        self._weight = next((column for column in inputs if column.role == "weight"), None)
        names = [column.name for column in inputs]
        self._parents = parents(names).difference(names)
        self._used_parents = parents([column.name for column in self.columns])
        self.keys = [column for column in self.columns if column.role in ("category", "boolean")]
        self.measures = [column for column in self.columns if column.role == "numeric"]
        self.context: list[str] = []
        self.changes: list[str] = []
        self._names = [Names.of(column.vocabulary) for column in self.keys]
        self._plans: list[tuple[Plan, list[str]]] = []

    @classmethod
    def infer(cls, sample: pa.Table, options: ColumnOptions) -> "Encoder":
        """The encoder for a stream that starts with `sample`, of which the first `WARM_UP_ROWS` rows count."""
        return cls(infer_columns(sample, options), options.metric, options.scale, [])

    @classmethod
    def from_state(cls, state: dict[str, Any], memory: dict[str, Any] | None = None) -> "Encoder":
        inputs = [Column(**{**column, "vocabulary": list(column["vocabulary"])}) for column in state["columns"]]
        encoder = cls(inputs, state["metric"], state["scale"], list(state["new_fields"]))
        if memory:
            encoder._names = [Names.from_state(names) for names in memory["names"]]
        return encoder

    from_layout = from_state

    def layout(self) -> dict[str, Any]:
        return self.state()

    def memory(self) -> dict[str, Any]:
        return {"names": [names.state() for names in self._names]}

    def adopted(self) -> "Encoder":
        return Encoder.from_state(self.state() | {"new_fields": []})

    def names_of(self, key: int, hashes: Any) -> list[str | None]:
        """The names of a key's values; None for one that is neither frequent nor recent."""
        return self._names[key].texts(np.asarray(hashes, np.int64))

    def resolve(self, key: int, hashes: np.ndarray) -> np.ndarray:
        """The hashes, with those of templates that have since joined others replaced."""
        return hashes

    def hashes_of(self, column: str, text: str) -> list[int]:
        return hashes_of([text]).tolist()

    def templates(self) -> pa.Table:
        return pa.table({})

    def forget_before(self, time: int) -> None:
        for names in self._names:
            names.forget_before(time)

    def horizon(self, table: pa.Table | None = None) -> int:
        return self.most_rows

    def revised(self) -> "Encoder | None":
        return None

    def reconfigured(self, options: ColumnOptions) -> "Encoder":
        return self

    def state(self) -> dict[str, Any]:
        """Everything that `from_state` needs, as plain JSON values."""
        columns = [{**vars(column), "vocabulary": list(column.vocabulary)} for column in self.inputs]
        return {"columns": columns, "metric": self.metric, "scale": self.scale, "new_fields": list(self.new_fields)}

    @property
    def time_column(self) -> str | None:
        return self._time.name if self._time else None

    def report(self) -> list[dict[str, Any]]:
        """Each column's name, role, reason and transform, the columns that are left out too."""
        late = [Column(name, "ignored", "first seen after warm-up") for name in self.new_fields]
        shown: dict[str, Column] = {}
        for column in self.inputs + late:
            if column.name not in shown or column.vocabulary:
                shown[column.name] = column
        return [
            {"name": column.name, "role": column.role, "reason": column.reason, "transform": column.transform}
            for column in shown.values()
        ]

    def scales(self, leaves: Features, previous: np.ndarray | None = None) -> np.ndarray:
        """A multiplier for each slot, from unscaled leaf entries; `previous` itself if that is still good."""
        if self.scale == "none" or self.metric != "euclidean":
            return np.ones(self.width) if previous is None else previous
        return choose_scales(self.columns, leaves, previous)

    def describe(self, features: Features) -> tuple[pa.StructArray, pa.StructArray]:
        """The centre and spread of each unscaled feature, in the user's columns and units."""
        return describe(self.columns, features)

    def encode(self, table: pa.Table, *, learn: bool = True, threads: int = 1) -> Encoded:
        """Encode a batch. Without `learn`, times and weights are not read and `commit` does nothing."""
        plan, unknown = self._plan(table.schema)
        strays: dict[str, pa.Array] = {}
        if plan.nested:
            table = flatten(table)
            plan, unknown = self._plan(table.schema)
        if plan.closed:
            table = open_objects(table, lambda name, _: name in self._parents, strays)
            plan, unknown = self._plan(table.schema)
        grown: Vocabularies = {}
        encoded, faults, nulls = rows.fill(plan.prepare(table, grown), plan.steps, self.width, threads)
        if self.metric != "euclidean":
            faults[~normalise(encoded, self.metric, encoded, threads) & (faults == rows.FINE)] = _NO_DIRECTION
        moments = weights = kept = None
        if learn and self._weight:
            weights = self._weight.read(plan.values(table, self._weight.name))
            faults[~((weights >= LIGHTEST) & (weights <= HEAVIEST))] = _BAD_WEIGHT
        if learn and self._time:
            moments = times.times(plan.values(table, self._time.name), self._time.spelling)
            faults[moments == times.NO_TIME] = _BAD_TIME
        strays = {name: text for name, text in strays.items() if name in self._used_parents}
        for text in strays.values():
            faults[mask(text.is_valid())] = _NO_OBJECT
        rejected, reasons = np.flatnonzero(faults != rows.FINE), _NO_REASONS
        if len(rejected):
            kept, reasons = np.flatnonzero(faults == rows.FINE), self._reasons(plan, table, strays, faults)
            if grown:  # A rejected row must not take a slot.
                again = self.encode(take(table, kept), learn=learn, threads=threads)
                shown = lambda some: again.originals(np.asarray(np.searchsorted(kept, some)))  # noqa: E731
                return dataclasses.replace(again, kept=kept, rejected=rejected, reasons=reasons, originals=shown)
            encoded, moments, weights = (_some(each, kept) for each in (encoded, moments, weights))
            nulls = nulls and bool(np.isnan(encoded).any())
        values = [hashed(plan.values(table, column.name)) for column in self.keys]
        values = values if kept is None else [each.take(kept) for each in values]
        keys = np.array([each.hashes for each in values], np.int64).reshape(len(values), len(encoded))

        def commit(times: np.ndarray | None = None) -> None:
            if learn:
                self._commit(grown, unknown)
                for names, each in zip(self._names, values, strict=True):
                    names.learn(each, np.zeros(len(encoded), np.int64) if times is None else times)

        def key_names(key: int, some: np.ndarray) -> list[Any]:
            return values[key].names(some)

        def originals(some: np.ndarray) -> pa.Array:
            used = [each.name for each in self.inputs if each.role != "ignored" and each.name in plan.places]
            return raw_rows(table.select(list(dict.fromkeys(used))), some)

        return Encoded(encoded, nulls, moments, weights, kept, rejected, reasons, keys, key_names, originals, commit)

    def encode_all(self, batch: Any) -> Iterator[tuple[Encoded, int]]:
        """Any table in bounded pieces, not to be learned, each with its number of input rows."""
        for table in batches(batch):
            for start in range(0, len(table), self.most_rows):
                piece = table.slice(start, self.most_rows)
                yield self.encode(piece, learn=False), len(piece)

    def _plan(self, schema: pa.Schema) -> tuple[Plan, list[str]]:
        """The plan for a schema, and the schema's fields that warm-up did not see."""
        for plan, unknown in self._plans:
            if plan.schema.equals(schema):
                return plan, unknown
        plan = Plan(schema, self.columns, self._parents)
        known = self._parents.union(column.name for column in self.inputs)
        unknown = [name for name in plan.places if name not in known]
        self._plans = [(plan, unknown), *self._plans[: _CACHED_PLANS - 1]]
        return plan, unknown

    def _commit(self, grown: Vocabularies, unknown: list[str]) -> None:
        for column in self.columns if grown else ():
            if column.role == "category":
                column.vocabulary = grown.get(column.name, column.vocabulary)
        if unknown:
            self.new_fields = list(dict.fromkeys(self.new_fields + unknown))[:MAX_NEW_FIELDS]

    def _reasons(self, plan: Plan, table: pa.Table, strays: dict[str, pa.Array], faults: np.ndarray) -> pa.Array:
        rejected = np.flatnonzero(faults != rows.FINE)
        faults, reasons = faults[rejected], np.empty(len(rejected), object)
        for name, text in strays.items():
            stray = mask(text.is_valid())
            reasons[stray[rejected]] = _complaints(Column(name, "object", ""), text.filter(stray))
        reasons[faults == rows.EMPTY] = "every feature is null"
        reasons[faults == _NO_DIRECTION] = f"the row has no direction, which the {self.metric} metric needs"
        blamed = {**dict(enumerate(self.columns)), _BAD_TIME: self._time, _BAD_WEIGHT: self._weight}
        for fault in np.unique(faults):
            if column := blamed.get(fault):
                values = plain(plan.values(table, column.name)).take(rejected[faults == fault])
                reasons[faults == fault] = _complaints(column, values)
        return pa.array(reasons, pa.string())


def _some(array: Any, kept: np.ndarray) -> Any:
    return None if array is None else array[kept]


def _complaints(column: Column, values: pa.Array) -> np.ndarray:
    wanted = {
        "numeric": "a finite number within 1e100" + (" with a decimal comma" if column.decimal == "," else ""),
        "boolean": "true or false",
        "vector": f"a list of {column.size} finite numbers",
        "time": "a time",
        "object": "an object, as in the other rows",
        "weight": "a positive weight, from 1e-50 to 1e50",
    }[column.role]
    before, after = pa.scalar(f"column {column.name!r}: '", TEXT), pa.scalar(f"' is not {wanted}", TEXT)
    shown = pc.utf8_slice_codeunits(as_text(values), 0, 80)
    complaints = pc.binary_join_element_wise(before, shown, after, pa.scalar("", TEXT))
    return complaints.fill_null(f"column {column.name!r}: the {column.role} is missing").to_numpy(zero_copy_only=False)
