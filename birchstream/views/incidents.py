"""Anomaly groups in the order in which the person on call should read them."""

import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import as_json
from birchstream.anomaly.wording import phrase
from birchstream.views.phrases import telling_reasons

_PHRASE = re.compile(r"(.*?)(?: \((never seen|usually .*)\))?", re.DOTALL)


def ranked(groups: pa.Table, kind: str | None, state: str | None, min_severity: float, limit: int) -> dict[str, Any]:
    """The first `limit` of the groups that pass the filters, and counts of all of them."""
    kinds, states = (groups[name].to_numpy() for name in ("kind", "state"))
    passes = groups["severity"].to_numpy() >= min_severity
    if kind:
        passes &= kinds == kind
    if state:
        passes &= groups["muted"].to_numpy() if state == "muted" else (states == "open") == (state == "open")
    matching = groups.filter(passes)
    first: list[dict[str, Any]] = [
        group | {"examples": []} for group in as_json(matching.take(order(matching)[:limit]))
    ]
    counts = {"total": len(groups), "matching": len(matching), "open": int((states == "open").sum())}
    return counts | {"kinds": Counter(kinds.tolist()), "incidents": [told(group) for group in first]}


def order(groups: pa.Table) -> np.ndarray:
    """Open groups, then those that ended, raised no alert, or are muted. In each, the most severe and newest first."""
    closed, severity = groups["state"].to_numpy() != "open", groups["severity"].to_numpy()
    return np.lexsort(
        (-groups["id"].to_numpy(), -severity, closed, ~groups["alerted"].to_numpy(), groups["muted"].to_numpy())
    )


def told(group: dict[str, Any]) -> dict[str, Any]:
    """A group's JSON, with its telling reasons, each also in words."""
    return group | {"reasons": [reason | {"parts": _parts(reason)} for reason in telling_reasons(group)]}


def _parts(reason: dict[str, Any]) -> tuple[str, str, str]:
    """Its column, what is so, and what is usual."""
    words = _PHRASE.fullmatch(phrase(reason, 1000))
    assert words is not None
    column = reason["column"] if words[1].startswith(f"{reason['column']} ") else ""
    return column, words[1].removeprefix(column).lstrip(), words[2] or ""
