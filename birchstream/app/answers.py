"""What the command line and the API share: answers as JSON, with times in UTC and no NaN, and their parameters."""

import json
import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly import GROUPS, as_json
from birchstream.errors import OptionError
from birchstream.units.times import iso

if TYPE_CHECKING:
    from birchstream.alerts import Feedback, Mute
    from birchstream.query.clusters import Clusters
    from birchstream.query.reader import Store

KEY_ROLES = "category", "text", "boolean"
_SHOWN_WHOLE = 24


def plain(answer: Any) -> Any:
    """Any table of a store, or nested dicts, lists, arrays and times, as values that strict JSON can hold."""
    if isinstance(answer, float):
        return answer if math.isfinite(answer) else None
    if isinstance(answer, dict):
        return {key: plain(value) for key, value in answer.items()}
    if isinstance(answer, list | tuple):
        return [plain(value) for value in answer]
    if isinstance(answer, datetime):
        return iso(answer)
    if isinstance(answer, pa.Table):
        return plain(as_json(answer) if set(GROUPS.names) <= set(answer.schema.names) else answer.to_pylist())
    return plain(answer.tolist()) if hasattr(answer, "tolist") else answer


def clusters(found: "Clusters") -> dict[str, Any]:
    """The clusters with their validity, their stability and the evidence for their number."""
    return plain(found.as_json(quality=True))


def opened(found: "Clusters", overview: bool, inside: Iterable[int]) -> "Clusters":
    """An overview joins many clusters into about twenty groups. Each of `inside` goes a level down."""
    found = found.overview() if overview and len(found) > _SHOWN_WHOLE else found
    for cluster in inside:
        found = found.inside(cluster)
    return found


def dumps(answer: Any, indent: int | None = None) -> str:
    return json.dumps(plain(answer), allow_nan=False, indent=indent)


def side(flag: str, text: str | None) -> dict[str, Any]:
    """One side of a comparison, a snapshot's number or START/END, as arguments of `clusters`."""
    if text is None:
        return {}
    if text.isdecimal():
        return {"snapshot": text}
    if text.count("/") != 1:
        raise OptionError(f"{flag} takes a snapshot's number or START/END, such as 2026-01-31T14:00/2026-01-31T15:00")
    return {name: edge or None for name, edge in zip(("start", "end"), text.split("/"), strict=True)}


def pairs(texts: Iterable[str] | None) -> dict[str, str | None]:
    """Texts of the form COLUMN=VALUE as a `where`. An empty value asks for the rows that have none."""
    where: dict[str, str | None] = {}
    for text in texts or ():
        column, equals, value = text.partition("=")
        if not (column and equals):
            raise OptionError(f"where: write COLUMN=VALUE, such as host=web-1, not {text!r}")
        if where.setdefault(column, value or None) != (value or None):
            raise OptionError(f"where: {column!r} is given twice, and no row has two values")
    return where


def is_timed(status: Mapping[str, Any]) -> bool:
    return any(column["role"] == "time" for column in status["columns"])


def group(store: "Store", id: int) -> dict[str, Any]:
    groups = store.anomalies()
    if not (0 <= id < 2**63 and len(found := groups.filter(pc.equal(groups["id"], id)))):
        raise OptionError(f"id: there is no anomaly group {id}")
    return plain(found)[0]


def feedback(store: "Store") -> "Feedback":
    """Of several stores that answer as one, the first keeps the mutes and names."""
    from birchstream.alerts import Feedback

    return Feedback(store.path)


def add_mute(
    store: "Store",
    where: Mapping[str, str | None],
    *,
    column: str | None,
    kind: str | None,
    expected: int | None,
    duration: str | None,
    note: str,
) -> "Mute":
    """A mute that could never apply is refused, since whoever set it would believe that it does."""
    if len(store.paths) > 1:
        raise OptionError("a mute belongs to one store's writer, and these are several stores")
    if expected is not None:
        if where or column or kind:
            raise OptionError("expected: it names a group, so it goes with no value, column or kind")
        return feedback(store).expect(group(store, expected), duration=duration, note=note)
    roles = {each["name"]: each["role"] for each in store.status()["columns"]}
    for name in filter(None, [*where, column]):
        if roles and name not in roles:
            raise OptionError(f"the store has no column {name!r}; `birchstream status` lists them")
        if roles and name in where and roles[name] not in KEY_ROLES:
            raise OptionError(f"where: {name!r} is a {roles[name]} column, so no incident names its values")
    values = {name: value for name, value in where.items() if value is not None}
    if len(values) < len(where):
        raise OptionError("where: a mute needs a value after the =")
    return feedback(store).mute(values, column=column, kind=kind, duration=duration, note=note)


def mute(found: "Mute") -> dict[str, Any]:
    return found.model_dump(mode="json") | {"message": str(found)}


def name_cluster(store: "Store", cluster: int, name: str | None) -> None:
    if name and cluster not in store.clusters().summary.ids.tolist():
        raise OptionError(f"there is no live cluster {cluster}; `birchstream query` lists them")
    feedback(store).name(cluster, name)


def names(store: "Store") -> list[dict[str, Any]]:
    return [{"id": cluster, "name": name} for cluster, name in sorted(feedback(store).names().items())]
