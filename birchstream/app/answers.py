"""Answers as JSON, the same on the command line and over HTTP: times in ISO 8601 and UTC, and no NaN."""

import json
import math
from datetime import datetime
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from birchstream.anomaly import GROUPS, as_json
from birchstream.errors import OptionError
from birchstream.units.times import iso

if TYPE_CHECKING:
    from birchstream.query.clusters import Clusters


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
