"""A store's status, and the roles of its columns."""

import json
from typing import Any

from rich.console import Console

from birchstream.app import health
from birchstream.app.terminal import Rows, counted, moment, printable, say, show_table
from birchstream.options import EngineOptions, parse

_MOST_POSITIONS = 20
_ROLE_LINES, _ROLE_NAMES = 20, 12
_UNCLUSTERED = "time", "weight", "ignored", "context"


def whole(console: Console, facts: dict[str, Any]) -> None:
    found, writer, state = facts["status"], facts["writer"], health.state(facts)
    say(console, accounts(found), "bold")
    lines = {
        "State": health.WORDS[state["state"]],
        "Leaf entries": f"{found['leaves']:,}",
        "Open anomaly groups": found["open_groups"],
        "Stream's clock": moment(found["clock"]),
        "Last checkpoint": moment(writer["checkpoint_time"]),
        "Lag": writer["lag"] and f"{writer['lag']:,} records",
    }
    for name, value in lines.items():
        if value is not None:
            say(console, f"{name:<21}{value}")
    for name in "error", "trouble", "problem":
        if state[name]:
            say(console, f"{name.capitalize() + ':':<21}{state[name]}", "red")
    for lost in found["lost"]:
        span = f" from {moment(lost['start'])} to {moment(lost['end'])}" if lost["start"] else ""
        say(console, f"{'Lost to damage:':<21}{lost['kind']}{span} ({lost['file']})", "yellow")
    if found["columns"]:
        say(console)
        roles(console, found["columns"], brief=False)
    _settings(console, found["settings"])
    _positions(console, found["positions"] if isinstance(found["positions"], dict) else {"": found["positions"]})


def accounts(found: dict[str, Any]) -> str:
    text = f"{counted(found['rows_read'], 'row')} read: {found['rows_accepted']:,} accepted, "
    return (
        text
        + f"{found['rows_rejected']:,} rejected"
        + f"; {counted(found['tombstones'], 'tombstone')}" * bool(found["tombstones"])
    )


def roles(console: Console, columns: Rows, *, brief: bool) -> None:
    """The columns that have one role for one reason share a line. What is left out of the clusters comes first."""
    groups: dict[tuple[str, str], list[str]] = {}
    for column in sorted(columns, key=lambda column: (column["role"] not in _UNCLUSTERED, column["role"])):
        groups.setdefault((column["role"], column["reason"]), []).append(printable(column["name"], 60))
    lines = []
    for (role, reason), names in list(groups.items())[: _ROLE_LINES if brief else None]:
        if brief and len(names) > _ROLE_NAMES:
            names = [*names[: _ROLE_NAMES - 1], f"and {len(names) - _ROLE_NAMES + 1:,} more"]
        lines.append([", ".join(names), role, reason])
    show_table(console, [" column", "=role", " why"], lines)
    if len(lines) < len(groups):
        say(console, f"`birchstream status` lists all {len(columns):,} columns.", "dim")


def _settings(console: Console, settings: dict[str, dict[str, Any]]) -> None:
    """Those that are not the default, or have changed."""
    defaults, lines = json.loads(parse(EngineOptions, {}).model_dump_json()), []
    for name, setting in settings.items():
        if setting["since_row"] or setting["value"] != defaults.get(name):
            since = f"row {setting['since_row']:,}" if setting["since_row"] else "the start"
            since += f", {moment(setting['since'])}" if setting["since"] else ""
            lines.append([name, printable(json.dumps(setting["value"], ensure_ascii=False), 300), since])
    if lines:
        say(console)
        show_table(console, ["=setting", " value", "=since"], lines)


def _positions(console: Console, positions: dict[Any, Any]) -> None:
    if positions:
        say(console)
        say(console, "Positions", "bold")
    for stream, position in list(positions.items())[-_MOST_POSITIONS:]:
        say(console, _position(stream, position))
    if len(positions) > _MOST_POSITIONS:
        say(console, f"and {len(positions) - _MOST_POSITIONS:,} earlier ones; --json has them all", "dim")


def _position(stream: Any, position: Any) -> str:
    """A file's rows or a partition's offset. A position that a caller gave is shown as it is."""
    fields = position if isinstance(position, dict) else {}
    if isinstance(fields.get("rows"), int):
        return f"{fields.get('name', stream)}: {counted(fields['rows'], 'row')}"
    if isinstance(fields.get("offset"), int):
        return f"{stream}: offset {fields['offset']:,}"
    return f"{stream} {printable(json.dumps(position, ensure_ascii=False), 200)}".strip()
