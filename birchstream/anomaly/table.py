"""The records that the monitor leaves: groups, their rows and the series, as Arrow tables and as JSON."""

import json
from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from birchstream.anomaly.wording import message
from birchstream.units.times import as_datetime, iso

if TYPE_CHECKING:
    from birchstream.encoding.encoder import Encoder

MOST_EXAMPLES = MOST_REASONS = MOST_WHERE = 5
KINDS = ("unusual", "shift", "surge", "drop", "silence")

_TIME = pa.timestamp("us", "UTC")
_TIMES = ("first_seen", "opened_at", "last_seen", "closed_at")
_SAME_TIME = timedelta(seconds=30)


class _ValueScalar(pa.ExtensionScalar):
    def as_py(self, **_: Any) -> Any:
        return None if self.value is None else json.loads(self.value.as_py())


class _Value(pa.ExtensionType):
    """JSON text that Python reads back as a number, a string or a row. Parquet and pandas have no union type."""

    def __init__(self) -> None:
        super().__init__(pa.string(), "birchstream.value")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, *_: Any) -> "_Value":
        return cls()

    def __arrow_ext_scalar_class__(self) -> type:
        return _ValueScalar


def _schema(value: pa.DataType) -> pa.Schema:
    reason = {"column": pa.string(), "value": value, "usual": value, "strength": pa.float64(), "never_seen": pa.bool_()}
    return pa.schema(
        {
            "id": pa.int64(),
            "count": pa.float64(),
            "first_seen": _TIME,
            "last_seen": _TIME,
            "state": pa.string(),
            "reasons": pa.list_(pa.struct(reason | {"of": pa.string()})),
            "examples": pa.list_(pa.struct({"position": pa.string(), "row": value})),
            "first_row": pa.int64(),
            "last_row": pa.int64(),
            "opened_at": _TIME,
            "closed_at": _TIME,
            "alerted": pa.bool_(),
            "kind": pa.string(),
            "severity": pa.float64(),
            "where": pa.list_(pa.struct({"column": pa.string(), "value": pa.string(), "share": pa.float64()})),
        }
    )


pa.register_extension_type(_Value())
GROUPS = _schema(_Value())
"""A row for each group. A reason is `of` a column's `value`, of its share of `nulls`, or of the `rate` of rows a second
(or their `share` of the stream, if it has no event times). For a vector, it is of the `distance` from
usual rows."""
_STORED = _schema(pa.string())
_NO_GROUPS = pa.Table.from_batches([], GROUPS)

GROUP_ROWS = pa.schema({"group": pa.int64(), "time": _TIME, "position": pa.string(), "row": pa.string()})
"""The rows that are kept of each group. `row` is JSON text."""

MEASURE = pa.struct({"name": pa.string(), "count": pa.float32(), "mean": pa.float64(), "deviation": pa.float32()})
SERIES = pa.schema(
    {
        "time": _TIME,
        "step": pa.int64(),
        "column": pa.string(),
        "hash": pa.int64(),
        "rows": pa.float64(),
        "measures": pa.list_(MEASURE),
    }
)
"""The rows from `time` until `step` microseconds later: those whose `column` has this `hash`, or all if it is null.

A measure's `count` leaves out nulls. Two rows may cover the same span, and then they add up."""


def as_table(groups: list[dict[str, Any]]) -> pa.Table:
    """Groups as `Table.to_pylist` gives them, back in a table."""

    def stored(group: dict[str, Any]) -> dict[str, Any]:
        reasons = [r | {key: _text(r[key]) for key in ("value", "usual")} for r in group["reasons"]]
        return group | {"reasons": reasons, "examples": [e | {"row": _text(e["row"])} for e in group["examples"]]}

    return pa.Table.from_pylist([stored(group) for group in groups], _STORED).cast(GROUPS) if groups else _NO_GROUPS


def upgrade_groups(table: pa.Table) -> pa.Table:
    """Groups of store format 1, which were all of unusual rows, with today's fields."""
    return as_table([upgraded(group) for group in table.to_pylist()])


def upgraded(group: dict[str, Any]) -> dict[str, Any]:
    """One group or alert of format 1. When it opened was not stored, so its first row stands in."""
    named = [reason for reason in group["reasons"] if isinstance(reason["value"], str)]
    return {key: value for key, value in group.items() if key != "place"} | {
        "reasons": [reason | {"of": "value"} for reason in group["reasons"]],
        "first_row": None,
        "last_row": None,
        "opened_at": group["first_seen"],
        "closed_at": None if group["state"] == "open" else group["last_seen"],
        "alerted": True,
        "kind": "unusual",
        "severity": 1.0,
        "where": [{"column": reason["column"], "value": reason["value"], "share": None} for reason in named],
    }


def as_json(table: pa.Table) -> list[dict[str, Any]]:
    """The groups as plain JSON values, each with its message."""
    return [told(group) for group in table.to_pylist()]


def told(group: dict[str, Any]) -> dict[str, Any]:
    """One group as plain JSON values. Its times may be given in microseconds."""
    group = group | {key: as_datetime(group[key]) for key in _TIMES if isinstance(group[key], int)}
    count = int(group["count"]) if float(group["count"]).is_integer() else group["count"]
    return group | {key: iso(group[key]) for key in _TIMES} | {"count": count, "message": message(group)}


def sendable(group: dict[str, Any], encoder: "Encoder") -> dict[str, Any]:
    """A group, given as JSON values, with only those columns in its examples that may leave in an alert."""
    shown = {column.name for column in encoder.inputs if column.role not in ("context", "ignored")}

    def only(row: Any) -> dict[str, Any]:
        return {name: value for name, value in row.items() if name in shown} if isinstance(row, dict) else {}

    return group | {"examples": [example | {"row": only(example["row"])} for example in group["examples"]]}


def join_groups(tables: Sequence[pa.Table], known: Collection[int] = ()) -> pa.Table:
    """The groups of several shards, with each incident reported once.

    Group `g` of shard `s` gets the id `g * len(tables) + s`, and a joined group keeps the id of its earliest part,
    or of the earliest whose id is already `known`.
    """
    return tables[0] if len(tables) == 1 else as_table([group for group, _ in _joined(tables, known)])


def joined_ids(tables: Sequence[pa.Table], known: Collection[int] = ()) -> dict[int, int]:
    """For the id `g * len(tables) + s` of each shard's group, the id that `join_groups` reports it under."""
    return {part: group["id"] for group, parts in _joined(tables, known) for part in parts}


def _joined(tables: Sequence[pa.Table], known: Collection[int]) -> list[tuple[dict[str, Any], list[int]]]:
    shards = len(tables)
    parts = [g | {"id": g["id"] * shards + shard} for shard, table in enumerate(tables) for g in table.to_pylist()]
    joined: list[tuple[dict[str, Any], list[int]]] = []
    current: list[tuple[dict[str, Any], list[int]]] = []
    for part in sorted(parts, key=lambda part: (part["first_seen"], part["id"])):
        current = [(group, ids) for group, ids in current if part["first_seen"] - group["last_seen"] <= _SAME_TIME]
        for group, ids in current:
            # Two groups that one shard holds apart stay apart.
            if all((part["id"] - other) % shards for other in ids) and _alike(group, part):
                _absorb(group, part)
                ids.append(part["id"])
                if part["id"] in known and group["id"] not in known:
                    group["id"] = part["id"]
                break
        else:
            joined.append((part, [part["id"]]))
            current.append(joined[-1])
    return joined


def _alike(group: dict[str, Any], other: dict[str, Any]) -> bool:
    """Whether two groups name the same rows or, if they do not tell their rows apart, the same symptom."""
    ours, theirs = ({(item["column"], item["value"]) for item in each["where"]} for each in (group, other))
    if {column for column, _ in ours} & {column for column, _ in theirs}:
        return bool(ours & theirs)
    return bool(_symptoms(group) & _symptoms(other))


def _symptoms(group: dict[str, Any]) -> set[tuple[str, str, Any]]:
    """Each reason's column with its value or, for a number, its direction."""
    return {
        (
            r["column"],
            r["of"],
            r["value"] > r["usual"] if {type(r["value"]), type(r["usual"])} == {float} else r["value"],
        )
        for r in group["reasons"]
    }


def _absorb(group: dict[str, Any], part: dict[str, Any]) -> None:
    if part["count"] > group["count"]:
        group |= {key: part[key] for key in ("kind", "where", "reasons")}
    group["count"] += part["count"]
    group |= {key: max(group[key], part[key]) for key in ("last_seen", "severity", "alerted")}
    group["opened_at"] = min(group["opened_at"], part["opened_at"])
    group["closed_at"] = group["closed_at"] and part["closed_at"] and max(group["closed_at"], part["closed_at"])
    group["state"] = min(group["state"], part["state"], key=("open", "normal", "closed").index)
    group["examples"] = (group["examples"] + part["examples"])[:MOST_EXAMPLES]


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
