"""A group in one line, for the person on call."""

import json
from datetime import UTC
from typing import Any

from birchstream.units.digits import number, share

LONGEST = 300
_HEADINGS = {"unusual": "Unusual rows", "shift": "Shift", "surge": "Surge", "drop": "Drop", "silence": "Silence"}
_SPANS = {"a second": 1, "a minute": 60, "an hour": 3600, "a day": 86_400}


def message(group: dict[str, Any]) -> str:
    """What happened, to whose rows, and since when. The group is given as a row of the table."""
    since, until = (group[key].astimezone(UTC) for key in ("first_seen", "last_seen"))
    start = f"{since:%H:%M}" if since.date() == until.date() else f"{since:%Y-%m-%d %H:%M}"
    rows = f"{_shown(group['count'])} {'row' if group['count'] == 1 else 'rows'} " if group["count"] else ""
    ending = f"; {rows}since {start} UTC" + (", now taken as normal" if group["state"] == "normal" else "")
    named = {(item["column"], item["value"]) for item in group["where"]}
    reasons = [r for r in group["reasons"] if not isinstance(r["value"], str) or (r["column"], r["value"]) not in named]
    new = {(r["column"], r["value"]) for r in group["reasons"] if r["never_seen"]}
    for longest, most in ((120, 3), (80, 2), (40, 1), (16, 1)):
        where = ", ".join(
            f"{_shown(item['column'], longest)}={_shown(item['value'], longest)}"
            + (" (never seen)" if (item["column"], item["value"]) in new else "")
            for item in sorted(group["where"], key=lambda item: len(item["value"]) > 40)
        )
        told = ", ".join(phrase(reason, longest) for reason in reasons[:most])
        line = _HEADINGS[group["kind"]] + (where and f" in {where}") + (told and f": {told}") + ending
        if len(line) <= LONGEST:
            break
    return line[:LONGEST]


def phrase(reason: dict[str, Any], longest: int = 80) -> str:
    """One reason in words. Names are cut to `longest` characters."""
    column, value, usual = _shown(reason["column"], longest), reason["value"], reason["usual"]
    if reason["of"] == "nulls":
        return f"{column} missing in {share(value)} of rows (usually {share(usual)})"
    if reason["of"] == "distance":
        return f"{column} is unlike that of any usual rows"
    if reason["of"] == "share":
        return f"{share(value)} of rows (usually {share(usual)})"
    if reason["of"] == "rate":
        span = next((span for span, seconds in _SPANS.items() if max(value, usual) * seconds >= 3), "a day")
        now, before = (number(rate * _SPANS[span]) for rate in (value, usual))
        return f"{now} rows {span} (usually {before})" if value else f"no rows (usually {before} {span})"
    before = "never seen" if reason["never_seen"] else f"usually {_shown(usual, longest, value)}"
    return f"{column} {_shown(value, longest, usual)} ({before})"


def _shown(value: Any, longest: int = 80, beside: Any = None) -> str:
    """A value on one line."""
    if isinstance(value, str):
        text = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in value[: longest + 1])
        return text if len(text) <= longest else text[: longest - 1] + "…"
    if isinstance(value, float):
        return number(value, beside if isinstance(beside, float) else None)
    return json.dumps(value)
