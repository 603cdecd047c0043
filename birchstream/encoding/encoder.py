"""The encoder: Arrow batches in; rows of float64, keys and times out."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import late_fields, migration, revision
from birchstream.encoding.columns import Column, with_slots
from birchstream.encoding.describe import describe, remarks, report
from birchstream.encoding.encoded import Encoded
from birchstream.encoding.keys import Key, flag_names, key_values
from birchstream.encoding.late_fields import LateFields
from birchstream.encoding.layout import WARM_UP_ROWS, first_time, infer_columns
from birchstream.encoding.names import Names
from birchstream.encoding.objects import open_objects, parents
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.plan import Plan
from birchstream.encoding.privacy import is_ignored
from birchstream.encoding.review import Review
from birchstream.encoding.scales import choose_scales
from birchstream.encoding.tables import flatten
from birchstream.encoding.templates import Templates
from birchstream.errors import OptionError
from birchstream.tree.features import Features
from birchstream_connectors import batches

_CACHED_PLANS = 8
_MOST_CELLS = 2**23
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Column)}


class Encoder:
    """The roles and slots of a stream's columns, which are fixed, and what it has learned of their values.

    When a role changes, `revised` or `reconfigured` gives another encoder, which takes over what this one remembers.
    """

    def __init__(self, inputs: list[Column], options: ColumnOptions, memories: dict[str, Key] | None = None) -> None:
        self.inputs, self.options = inputs, _column_options(options)
        self.metric, self.scale = options.metric, options.scale
        self.columns = [column for column in inputs if column.size]
        """Those with slots, in the order of their slots."""
        self.keys = [column for column in inputs if column.is_key]
        """Every category, text and boolean, clustered or not."""
        self.measures = [column for column in inputs if column.role == "numeric"]
        self.time = next((column for column in inputs if column.role == "time"), None)
        self.weight = next((column for column in inputs if column.role == "weight"), None)
        self.width = sum(column.size for column in inputs)
        self.most_rows = max(1024, _MOST_CELLS // self.width)
        """How many rows to encode at once."""
        self.memories = {column.name: (memories or {}).get(column.name) or Key() for column in self.keys}
        for column in self.keys:
            if column.templated and self.memories[column.name].templates is None:
                self.memories[column.name].templates = Templates()
        self.changes: list[str] = []
        """What differs from the encoder before this one, in sentences."""
        self.rows = self.last_time = 0
        """The input rows committed so far, and the time of the last."""
        self.late = LateFields()
        self._review = Review(inputs, WARM_UP_ROWS)
        names = [column.name for column in inputs]
        self._parents = parents(names).difference(names)
        self._used_parents = parents([column.name for column in self.columns + self.keys])
        self._plans: list[Plan] = []

    @classmethod
    def infer(cls, sample: pa.Table, options: ColumnOptions) -> "Encoder":
        """The encoder for a stream that starts with `sample`, of which the first `WARM_UP_ROWS` rows count.

        What fewer rows decide is reviewed once there are that many.
        """
        encoder = cls(infer_columns(sample, options), options)
        if len(sample) < WARM_UP_ROWS:
            for column in encoder.measures:
                column.tentative = not (column.spelling or column.form) and column.name not in options.roles
            encoder._review = Review(encoder.inputs, 0, size=WARM_UP_ROWS)
        if encoder.time and encoder.time.gaps:
            encoder.last_time = first_time(encoder.time, *encoder.opened(sample.slice(0, WARM_UP_ROWS))[:2])
        return encoder

    def adopted(self) -> "Encoder":
        """An encoder with the same layout and nothing learned, for another shard of the stream.

        Its transforms are final, since shards that chose their own would merge only roughly.
        """
        encoder = Encoder([dataclasses.replace(column, tentative=False) for column in self.inputs], self.options)
        encoder.last_time = self.last_time
        return encoder

    def layout(self) -> dict[str, Any]:
        """What `translation` needs, as plain JSON values."""
        columns = [
            {name: value for name, value in vars(each).items() if value != _DEFAULTS[name]} for each in self.inputs
        ]
        return {"columns": columns, "options": self.options.model_dump()}

    def state(self) -> dict[str, Any]:
        """The small part of what `from_state` needs, as plain JSON values."""
        return self.layout() | {"rows": self.rows, "last_time": self.last_time, "review": dict(self._review.schedule)}

    def memory(self) -> dict[str, Any]:
        """The bulky part: names, templates and samples."""
        keys = [self.memories[column.name].state() for column in self.keys]
        return {"keys": keys, "review": self._review.state(), "late": self.late.state()}

    @classmethod
    def from_layout(cls, layout: dict[str, Any]) -> "Encoder":
        """An encoder that only says which slots some stored features have."""
        if migration.is_format_1(layout):
            return cls(migration.one_hot_columns(layout), migration.options_of(layout))
        return cls([Column(**column) for column in layout["columns"]], ColumnOptions(**layout["options"]))

    @classmethod
    def from_state(cls, state: dict[str, Any], memory: dict[str, Any] | None = None) -> "Encoder":
        """The encoder that gave this state and memory. One of format 1 keeps its roles, and gets today's slots."""
        if migration.is_format_1(state):
            names = {name: Key(Names.of(known)) for name, known in migration.vocabularies(state).items()}
            return cls(migration.coded_columns(state), migration.options_of(state), names)
        encoder = cls.from_layout(state)
        encoder.rows, encoder.last_time = state["rows"], state["last_time"]
        encoder._review = Review(encoder.inputs, **state["review"])
        if memory:
            keys = zip(encoder.keys, memory["keys"], strict=True)
            encoder.memories = {column.name: Key.from_state(key) for column, key in keys}
            encoder.late = LateFields(**LateFields(**memory["late"]).state())
            encoder._review.restore(memory["review"])
        return encoder

    def encode(self, table: pa.Table, *, learn: bool = True, threads: int = 1) -> Encoded:
        """Encode a batch. Without `learn`, times and weights are not read and `commit` does nothing."""
        return Encoded(self, table, learn, threads)

    def encode_all(self, batch: Any) -> Iterator[tuple[Encoded, int]]:
        """Any table in bounded pieces, not to be learned, each with its number of input rows."""
        for table in batches(batch):
            for start in range(0, len(table), self.most_rows):
                piece = table.slice(start, self.most_rows)
                yield self.encode(piece, learn=False), len(piece)

    def horizon(self, table: pa.Table) -> int:
        """How many rows of this table, at most, may be encoded before `revised` is called."""
        count, plan = max(1, min(self.most_rows, self._review.due - self.rows)), self._plan(table.schema)
        if len(table) > 1 and (plan.waiting or plan.nested or plan.closed):
            plan, table, _ = self.opened(table.slice(0, count))
            names = [name for name in plan.waiting if not is_ignored(name, self.options)]
            return self.late.horizon(names, functools.partial(plan.values, table), count)
        return self.most_rows if self._review.idle and not self.late.values else count

    def passed(self, encoded: Encoded, times: np.ndarray) -> None:
        """Take note of a batch that is being committed."""
        span = range(self.rows, self.rows + encoded.count)
        self._review.add(span, encoded.kept, encoded.rows, encoded.keys, encoded.values_of)
        if waiting := encoded.plan.waiting:
            self.late.add(waiting, encoded.values_of, self.options, functools.partial(encoded.time_at, times))
        self.rows, self.last_time = span.stop, int(times[-1]) if len(times) else self.last_time

    def revised(self) -> "Encoder | None":
        """The encoder to go on with, if a review or a late field changes a role at this row."""
        while self._review.idle and not self.late.values and self.rows >= self._review.due:
            self._review = self._review.following(self.inputs, self._review.due)
        reviewing = self.rows >= self._review.due
        if not reviewing and not self.late.due:
            return None
        columns = self._review.verdict(self.inputs, self.options) if reviewing else self.inputs
        fewest = late_fields.ENOUGH // (8 if reviewing else 2)
        late = self.late.take(fewest, self.options, (column.decimal for column in self.measures))
        if reviewing and len(self.late.values) == late_fields.MOST_WAITING:
            self.late.drop(self.late.values)
        columns = revision.with_late(columns, late, self.options)
        if not any(column.size for column in columns):
            columns = [dataclasses.replace(column, waiting=False) for column in self.inputs]
        tentative = {column.name for column in columns if column.tentative}
        for column in self.measures:
            column.tentative &= column.name in tentative
        if columns == self.inputs:
            self._review = self._review.following(columns, self.rows) if reviewing else self._review
            return None
        encoder = self._successor(columns, self.options)
        if not late:
            encoder._review = self._review.following(encoder.inputs, self.rows)
        return encoder

    def reconfigured(self, options: ColumnOptions) -> "Encoder":
        """The encoder to go on with under other `roles`, `ignore`, `features` or `decimal`. It may be this one."""
        options = _column_options(options)
        self.late.drop(name for name, values in self.late.values.items() if values and is_ignored(name, options))
        columns = revision.reconfigured(self.inputs, self.options, options)
        if columns != self.inputs:
            return self._successor(columns, options)
        self.options = options
        return self

    @property
    def time_column(self) -> str | None:
        return self.time.name if self.time else None

    @property
    def context(self) -> list[str]:
        """The columns that are kept with rows, but must never leave in an alert."""
        return [column["name"] for column in self.report() if column["role"] == "context"]

    @functools.cached_property
    def presences(self) -> list[tuple[int, bool, int]]:
        """Each presence column's slot, whether it speaks of a key, and that key's number or else the feature's slot."""
        sources = {column.name: (True, number) for number, column in enumerate(self.keys)}
        sources |= {each.name: (False, each.start) for each in self.columns if each.role in ("numeric", "vector")}
        return [(column.start, *sources[column.name]) for column in self.columns if column.role == "presence"]

    def report(self) -> list[dict[str, Any]]:
        """Each column's name, role, reason and transform and whether it is clustered; those that are left out too."""
        used = {name for name, key in self.memories.items() if key.names.any} if self._halved else set()
        return report(self.inputs + self.late.waiting(self.options), used)

    def remarks(self) -> list[str]:
        """What a user should hear at the start of a run, in sentences."""
        return remarks(self.inputs)

    def scales(self, leaves: Features, previous: np.ndarray | None = None) -> np.ndarray:
        """A multiplier for each slot, from unscaled leaf entries; `previous` itself if that is still good."""
        if self.scale == "none" or self.metric != "euclidean":
            return np.ones(self.width) if previous is None else previous
        return choose_scales(self.columns, leaves, previous)

    def describe(self, features: Features) -> tuple[pa.StructArray, pa.StructArray]:
        """The centre and spread of each unscaled feature in the numeric, boolean and vector columns."""
        return describe(self.columns, features)

    def names_of(self, key: int, hashes: Any) -> list[str | None]:
        """The names or templates of values of key number `key`; None for one neither frequent nor recent."""
        column, hashes = self.keys[key], np.asarray(hashes, np.int64)
        return flag_names(hashes) if column.role == "boolean" else self.memories[column.name].texts(hashes)

    def resolve(self, key: int, hashes: Any) -> np.ndarray:
        """The hashes, with those of templates that have since joined others replaced."""
        return self.memories[self.keys[key].name].resolve(np.asarray(hashes, np.int64))

    def hashes_of(self, column: str, text: str) -> list[int]:
        """The hashes that stand for a value, a template or a line that fits one."""
        found = next((each for each in self.keys if each.name == column), None)
        if found is None:
            keys = ", ".join(repr(each.name) for each in self.keys[:30]) or "none"
            raise OptionError(f"Column {column!r} is not a category, a text or a boolean. Those are: {keys}.")
        return self.memories[column].hashes_of(text.lower() if found.role == "boolean" else text)

    def templates(self) -> pa.Table:
        """The templates of every column that has them: each one's column, id, text, count, span and example."""
        tables = [(each.name, self.memories[each.name].miner.table()) for each in self.keys if each.templated]
        return pa.concat_tables(
            table.add_column(0, "column", pa.array([name] * len(table), pa.string()))
            for name, table in tables or [("", Templates(1).table())]
        )

    def template_columns(self, table: pa.Table) -> dict[str, pa.Array]:
        """For each column that has templates, `COLUMN_template` with the template of each row."""
        plan, table, _ = self.opened(table)
        lines = {
            each.name: key_values(each, plan.values(table, each.name)).items for each in self.keys if each.templated
        }
        return {f"{name}_template": self.memories[name].miner.label(text) for name, text in lines.items()}

    def forget_before(self, time: int) -> None:
        """Forget the names, templates and sampled values that no row has had since `time`."""
        self.late.forget_before(time)
        for key in self.memories.values():
            key.forget_before(time)

    def opened(self, table: pa.Table) -> tuple[Plan, pa.Table, dict[str, pa.Array]]:
        """The table's plan, the table made flat, and its plain values in places where features need an object."""
        plan, strays = self._plan(table.schema), dict[str, pa.Array]()
        if plan.nested:
            table = flatten(table)
            plan = self._plan(table.schema)
        if plan.closed:
            table = open_objects(table, lambda name, _: name in self._parents, strays)
            plan = self._plan(table.schema)
        return plan, table, {name: text for name, text in strays.items() if name in self._used_parents}

    @property
    def _halved(self) -> bool:
        return any(column.untyped for column in self.keys)

    def _plan(self, schema: pa.Schema) -> Plan:
        for plan in self._plans:
            if plan.schema.equals(schema, check_metadata=True):
                return plan
        self._plans = [Plan(schema, self.inputs, self._parents), *self._plans[: _CACHED_PLANS - 1]]
        return self._plans[0]

    def _successor(self, columns: list[Column], options: ColumnOptions) -> "Encoder":
        columns, changes = revision.stamped(self.inputs, columns, self.rows)
        encoder = Encoder(with_slots(columns), options, self.memories)
        encoder.changes, encoder.rows, encoder.last_time, encoder.late = changes, self.rows, self.last_time, self.late
        encoder._review = Review(encoder.inputs, self.rows)
        return encoder


def _column_options(options: ColumnOptions) -> ColumnOptions:
    """Without the fields that the engine's options add."""
    return ColumnOptions.model_construct(**{name: getattr(options, name) for name in ColumnOptions.model_fields})
