"""Each answer as a table for people."""

import json
from typing import TYPE_CHECKING, Any

from rich.console import Console

from birchstream.app.terminal import counted, moment, printable, say, show_table
from birchstream.errors import OptionError
from birchstream.units.digits import number, share
from birchstream.units.times import iso
from birchstream.views.phrases import phrase

if TYPE_CHECKING:
    from birchstream.query.clusters import Clusters

Rows = list[dict[str, Any]]

_NAME = 40
_FEW_COLUMNS = 3
"""Up to this many columns, the table of clusters shows them all."""
_FEW_CLUSTERS = 12
_MOST_POSITIONS = 20
_ROLE_LINES, _ROLE_NAMES = 20, 12


def clusters(console: Console, found: "Clusters", columns: list[str] | None = None) -> None:
    from birchstream.app import answers
    from birchstream.history.identity import FIRST_TEMPORARY_ID

    answer = answers.clusters(found)
    if not (rows := answer["clusters"]):
        return say(console, coverage(found), "bold")
    names = list(rows[0]["center"])
    if unknown := [name for name in columns or [] if name not in names]:
        raise OptionError(f"--columns: the clusters have no column {unknown[0]!r}; `birchstream status` lists them")
    say(console, coverage(found), "bold")
    if not columns and len(rows) == 1:
        headers = [" centre"]
        details = [[[f"{printable(name, _NAME)} {_centre(rows[0], name)}" for name in names[:20]]]]
        details[0][0] += [f"and {len(names) - 20:,} more columns"] * (len(names) > 20)
    elif columns or (len(names) <= _FEW_COLUMNS and not any(map(_is_vector, rows[0]["center"].values()))):
        headers = [f" {name}" for name in columns or names]
        details = [[[_centre(row, name)] for name in columns or names] for row in rows]
    else:
        headers, roomy = [" what sets it apart"], len(rows) <= _FEW_CLUSTERS
        details = [[_shifts(each[:3], "others" if roomy else None)] for each in found.traits]
    lines = [
        [str(row["id"]), number(row["count"]), share(row["count"] / found.rows), _index(row["stability"]), *detail]
        for row, detail in zip(rows, details, strict=True)
    ]
    show_table(console, [">id", ">rows", ">share", ">stable", *headers], lines)
    if any(row["id"] >= FIRST_TEMPORARY_ID for row in rows):
        say(console, f"Ids from {FIRST_TEMPORARY_ID} match no live cluster, and hold for this answer only.", "dim")
    if (validity := answer["validity"]).get("silhouette") is not None:
        say(
            console,
            f"Silhouette {_index(validity['silhouette'])}, Davies-Bouldin {_index(validity['davies_bouldin'])}, "
            f"Calinski-Harabasz {number(validity['calinski_harabasz'])}",
            "dim",
        )
    if reason := answer["evidence"].get("reason"):
        say(console, f"Why {len(rows)}: {reason}" + ". --clusters K asks for more" * (len(rows) == 1), "dim")


def diff(console: Console, before: "Clusters", after: "Clusters", rows: Rows) -> None:
    say(console, f"Before: {coverage(before)}")
    say(console, f"After:  {coverage(after)}")
    lines = []
    for row in rows:
        kinship = {"new": "its rows were in", "gone": "its rows are now in"}.get(row["changes"][0])
        details = _shifts(row["columns"][:3], "others" if kinship else "was")
        details += [f"{kinship} {', '.join(map(str, row['related']))}"] if row["related"] else []
        sizes = [
            [number(count), f"({share(row[f'share_{side}'])})"] if (count := row[f"count_{side}"]) else "-"
            for side in ("before", "after")
        ]
        lines.append([str(row["id"]), row["changes"], *sizes, details])
    if lines:
        show_table(console, [">id", "=change", ">before", ">after", " columns"], lines)
    if same := len(after) - sum(row["changes"] != ["gone"] for row in rows):
        say(console, f"No change in {counted(same, 'cluster')}.")


def anomalies(console: Console, rows: Rows) -> None:
    lines = [
        [
            str(row["id"]),
            number(row["count"]),
            [moment(row["first_seen"]), moment(row["last_seen"])],
            row["state"],
            [_reason(reason) for reason in row["reasons"][:3]],
        ]
        for row in rows
    ]
    show_table(console, [">id", ">rows", "=first and last seen", "=state", " reasons"], lines)


def alert(console: Console, group: dict[str, Any]) -> None:
    say(console, f"ALERT {moment(group['last_seen'])} group {group['id']}: {group['message']}", "bold red")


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


def status(console: Console, found: dict[str, Any], writer: dict[str, Any]) -> None:
    say(console, accounts(found), "bold")
    facts = {
        "Leaf entries": f"{found['leaves']:,}" + " (still warming up)" * found["warming_up"],
        "Open anomaly groups": found["open_groups"],
        "Stream's clock": moment(found["clock"]),
        "Last checkpoint": moment(writer["checkpoint_time"]) + " (writer not closed)" * (writer["state"] != "closed"),
        "Lag": writer["lag"] and f"{writer['lag']:,} records",
    }
    for name, value in facts.items():
        if value is not None:
            say(console, f"{name:<21}{value}")
    if found.get("problem"):
        say(console, f"Problem: {found['problem']}", "red")
    if found["columns"]:
        say(console)
        roles(console, found["columns"], brief=False)
    positions = found["positions"] if isinstance(found["positions"], dict) else {"": found["positions"]}
    if positions:
        say(console)
        say(console, "Positions", "bold")
    for stream, position in list(positions.items())[-_MOST_POSITIONS:]:
        say(console, f"{stream} {printable(json.dumps(position, ensure_ascii=False), 200)}".strip())
    if len(positions) > _MOST_POSITIONS:
        say(console, f"and {len(positions) - _MOST_POSITIONS:,} earlier ones; --json has them all", "dim")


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
    for column in sorted(
        columns, key=lambda column: (column["role"] not in ("time", "weight", "ignored"), column["role"])
    ):
        groups.setdefault((column["role"], column["reason"]), []).append(printable(column["name"], 60))
    lines = []
    for (role, reason), names in list(groups.items())[: _ROLE_LINES if brief else None]:
        if brief and len(names) > _ROLE_NAMES:
            names = [*names[: _ROLE_NAMES - 1], f"and {len(names) - _ROLE_NAMES + 1:,} more"]
        lines.append([", ".join(names), role, reason])
    show_table(console, [" column", "=role", " why"], lines)
    if len(lines) < len(groups):
        say(console, f"`birchstream status` lists all {len(columns):,} columns.", "dim")


def coverage(found: "Clusters") -> str:
    text = f"{counted(len(found), 'cluster')} in {counted(found.rows, 'row')}" if found.rows else "No rows"
    text += f" ({number(found.noise)} noise)" if found.noise else ""
    return text + (f", {moment(iso(found.start))} to {moment(iso(found.end))}" if found.start and found.end else "")


def _index(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _is_vector(centre: Any) -> bool:
    """Rather than a number, or a category's shares."""
    return isinstance(centre, list) and not all(isinstance(each, dict) for each in centre)


def _centre(cluster: dict[str, Any], name: str) -> str:
    centre, spread = cluster["center"][name], cluster["spread"][name]
    if not isinstance(centre, list):
        return "-" if centre is None else f"{number(centre, centre + (spread or 0))} ± {number(spread)}"
    if not _is_vector(centre):
        return ", ".join(f"{printable(top['value'], _NAME)} {share(top['share'])}" for top in centre[:2])
    return "[" + ", ".join([*map(number, centre[:3]), *["..."] * (len(centre) > 3)]) + "]"


def _shifts(shifts: Rows, other: str | None) -> list[str]:
    """A line for each with what it is compared to; or without `other`, all on one line."""
    short = [{k: printable(v, _NAME) if isinstance(v, str) else v for k, v in s.items()} for s in shifts]
    told = [phrase(shift, other) for shift in short]
    return told if other else [", ".join(told)]


def _reason(reason: dict[str, Any]) -> str:
    def shown(value: Any, beside: Any) -> str:
        if isinstance(value, float):
            return number(value, beside if isinstance(beside, float) else None)
        return printable(value if isinstance(value, str) else json.dumps(value), _NAME)

    value, usual = reason["value"], reason["usual"]
    beside = "never seen" if reason["never_seen"] else f"usually {shown(usual, value)}"
    return f"{printable(reason['column'], _NAME)} {shown(value, usual)} ({beside})"
