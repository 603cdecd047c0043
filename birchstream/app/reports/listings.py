"""The answers that are lists: incidents, their rows, templates, series, changes, snapshots and rejected rows."""

import json
from typing import Any

from rich.console import Console

from birchstream.anomaly.wording import phrase
from birchstream.app.terminal import Rows, moment, printable, say, show_table
from birchstream.units.digits import number, share
from birchstream.views.phrases import telling_reasons

_VALUE = 100
_MEASURE_WIDTH = 14


def anomalies(console: Console, rows: Rows, *, timed: bool = True) -> None:
    lines = [
        [
            str(row["id"]),
            number(row["count"]),
            _span(row, timed),
            [row["state"], *["muted"] * row["muted"], *["no alert"] * (not row["alerted"])],
            [row["kind"], f"{row['severity']:,.1f}"],
            [*filter(None, [_where(row)]), *(phrase(reason, _VALUE) for reason in telling_reasons(row)[:3])],
        ]
        for row in rows
    ]
    show_table(console, [">id", ">rows", "=first and last seen", "=state", "=severity", " where, and why"], lines)


def incident(console: Console, group: dict[str, Any], *, timed: bool) -> None:
    """One group, with all that is known of it."""
    say(console, f"Group {group['id']}: {group['message']}", "bold")
    where = [
        f"{item['column']}={item['value']}" + (f" ({share(item['share'])} of its rows)" if item["share"] else "")
        for item in group["where"]
    ]
    facts = {
        "State": [group["state"] + ", muted" * group["muted"] + ", no alert" * (not group["alerted"])],
        "Severity": [f"{group['severity']:,.1f}"],
        "Seen": [" to ".join(_span(group, timed))],
        "Where": where,
        "Why": [phrase(reason, 1000) for reason in group["reasons"]],
        "Examples": [json.dumps(example["row"], ensure_ascii=False) for example in group["examples"]],
    }
    for name, lines in facts.items():
        for place, line in enumerate(lines):
            say(console, f"{'' if place else name:<10}{line}")


def stored_rows(console: Console, rows: Rows) -> None:
    for row in rows:
        say(console, json.dumps(row, ensure_ascii=False))


def alert(console: Console, group: dict[str, Any]) -> None:
    say(console, f"ALERT {moment(group['opened_at'])} group {group['id']}: {group['message']}", "bold red")


def templates(console: Console, rows: Rows) -> None:
    several, timed = len({row["column"] for row in rows}) > 1, any(row["first_seen"] for row in rows)
    lines = [
        [number(row["count"]), *[moment(row["first_seen"]), moment(row["last_seen"])] * timed]
        + [row["column"]] * several
        + [printable(row["template"], 300)]
        for row in rows
    ]
    show_table(console, [">rows", *["=first seen", "=last seen"] * timed, *[" column"] * several, " template"], lines)


def series(console: Console, rows: Rows) -> None:
    names = [name for name in rows[0] if name != "time"]
    shown = names[: max(2, (console.width - 20) // _MEASURE_WIDTH)]

    def cell(name: str, value: float | None) -> str:
        return share(value) if value is not None and name.endswith("_nulls") else number(value)

    lines = [[moment(row["time"]), *(cell(name, row[name]) for name in shown)] for row in rows]
    show_table(console, ["=time", *(f">{name}" for name in shown)], lines)
    if len(shown) < len(names):
        say(console, f"{len(names) - len(shown):,} more columns do not fit. --columns A,B chooses them.", "dim")


def changes(console: Console, rows: Rows) -> None:
    lines = [[moment(r["time"]), r["kind"], str(r["id"]), ", ".join(map(str, r["related"] or []))] for r in rows]
    show_table(console, ["=time", "=change", ">id", " related"], lines)


def snapshots(console: Console, rows: Rows) -> None:
    lines = [[str(r["snapshot"]), moment(r["time"]), number(r["rows"]), str(r["n_clusters"])] for r in rows]
    show_table(console, [">snapshot", "=time", ">rows", ">clusters"], lines)


def rejected(console: Console, rows: Rows) -> None:
    for row in rows:
        say(console, f"{row['position']}: {printable(row['reason'], 300)}")
        say(console, "    " + ("(not kept)" if row["raw"] is None else printable(row["raw"], 300)), "dim")


def _span(group: dict[str, Any], timed: bool) -> list[str]:
    if timed or group["first_row"] is None:
        return [moment(group["first_seen"]), moment(group["last_seen"])]
    return [f"row {group['first_row']:,}", f"row {group['last_row']:,}"]


def _where(group: dict[str, Any]) -> str:
    return ", ".join(f"{printable(item['column'], 40)}={printable(item['value'], _VALUE)}" for item in group["where"])
