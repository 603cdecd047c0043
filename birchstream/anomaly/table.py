"""Groups as data: their Arrow schema, their JSON, their one-line message, and the joining of shards' groups."""

import json
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from birchstream.units.digits import number

MOST_EXAMPLES = 5

_TIME = pa.timestamp("us", "UTC")
_SAME_PLACE = 0.2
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
            "reasons": pa.list_(pa.struct(reason)),
            "examples": pa.list_(pa.struct({"position": pa.string(), "row": value})),
            "place": pa.string(),
        }
    )


pa.register_extension_type(_Value())
GROUPS = _schema(_Value())
"""A row for each group. `place` is JSON that only `join_groups` reads."""
_STORED = _schema(pa.string())
_NO_GROUPS = pa.Table.from_batches([], GROUPS)


def as_table(groups: list[dict[str, Any]]) -> pa.Table:
    """Groups as `Table.to_pylist` gives them, back in a table."""

    def stored(group: dict[str, Any]) -> dict[str, Any]:
        reasons = [r | {key: _text(r[key]) for key in ("value", "usual")} for r in group["reasons"]]
        return group | {"reasons": reasons, "examples": [e | {"row": _text(e["row"])} for e in group["examples"]]}

    return pa.Table.from_pylist([stored(group) for group in groups], _STORED).cast(GROUPS) if groups else _NO_GROUPS


def as_json(table: pa.Table) -> list[dict[str, Any]]:
    """The groups as plain JSON values, each with its message."""
    return [
        {key: value for key, value in group.items() if key != "place"}
        | {key: group[key].isoformat().replace("+00:00", "Z") for key in ("first_seen", "last_seen")}
        | {"count": int(group["count"]) if group["count"].is_integer() else group["count"], "message": message(group)}
        for group in table.to_pylist()
    ]


def message(group: dict[str, Any]) -> str:
    """One line about a group, given as a row of the table."""
    told = [
        f"{_shown(reason['column'])} {_shown(reason['value'], reason['usual'])} "
        + ("(never seen)" if reason["never_seen"] else f"(usually {_shown(reason['usual'], reason['value'])})")
        for reason in group["reasons"][:3]
    ]
    since: datetime = group["first_seen"].astimezone(UTC)
    start = f"{since:%H:%M}" if since.date() == group["last_seen"].astimezone(UTC).date() else f"{since:%Y-%m-%d %H:%M}"
    return f"{_shown(group['count'])} events since {start}: {', '.join(told)}"


def join_groups(tables: Sequence[pa.Table], known: Collection[int] = ()) -> pa.Table:
    """The groups of several shards, with those that overlap in time and space reported once.

    Group `g` of shard `s` gets the id `g * len(tables) + s`, and a joined group keeps the id of its earliest part,
    or of the earliest whose id is already `known`.
    """
    if len(tables) == 1:
        return tables[0]
    parts = [
        (shard, group | {"id": group["id"] * len(tables) + shard})
        for shard, table in enumerate(tables)
        for group in table.to_pylist()
    ]
    joined: list[dict[str, Any]] = []
    current: list[tuple[dict[str, Any], dict[str, list[float]], dict[int, datetime]]] = []
    for shard, part in sorted(parts, key=lambda each: (each[1]["first_seen"], each[1]["id"])):
        place, since = json.loads(part["place"]), part["first_seen"]
        current = [each for each in current if since - each[0]["last_seen"] <= _SAME_TIME]
        # Two groups that one shard holds apart at the same time stay apart.
        rivals = [each for each in current if shard not in each[2] or each[2][shard] < since]
        unlike, best = min(((_unlikeness(place, each[1]), i) for i, each in enumerate(rivals)), default=(1.0, 0))
        if unlike <= _SAME_PLACE:
            group, _, ends = rivals[best]
            _absorb(group, part)
            ends[shard] = part["last_seen"]
            if part["id"] in known and group["id"] not in known:
                group["id"] = part["id"]
        else:
            joined.append(part)
            current.append((part, place, {shard: part["last_seen"]}))
    return as_table(joined)


def _absorb(group: dict[str, Any], part: dict[str, Any]) -> None:
    if part["count"] > group["count"]:
        group["reasons"] = part["reasons"]
    group["count"] += part["count"]
    group["last_seen"] = max(group["last_seen"], part["last_seen"])
    group["state"] = min(group["state"], part["state"], key=("open", "normal", "closed").index)
    group["examples"] = (group["examples"] + part["examples"])[:MOST_EXAMPLES]


def _unlikeness(place: dict[str, list[float]], other: dict[str, list[float]]) -> float:
    """As in `spots.py`, by the names of slots. A category that a place leaves out has no share in it."""
    differing = blamed = 0.0
    for key in place | other:
        if key.startswith("category:") or (key in place and key in other):
            (value, room, blame), (theirs, their_room, their_blame) = (p.get(key, (0, 0, 0)) for p in (place, other))
            differing += max(blame, their_blame) * min((value - theirs) ** 2 / max(room, their_room), 1.0)
            blamed += max(blame, their_blame)
    return differing / blamed if blamed else 1.0


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _shown(value: Any, beside: Any = None) -> str:
    """A value on one line."""
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value[:80])
    if isinstance(value, float):
        return number(value, beside if isinstance(beside, float) else None)
    return _text(value)
