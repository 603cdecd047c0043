"""Clusters, and the difference between two sets of them."""

import json
from typing import TYPE_CHECKING, Any

from rich.console import Console

from birchstream.app.terminal import Rows, counted, moment, printable, say, show_table
from birchstream.errors import OptionError
from birchstream.units.digits import number, share
from birchstream.units.times import iso
from birchstream.views.phrases import phrase, untold_traits

if TYPE_CHECKING:
    from birchstream.query.clusters import Clusters

_NAME = 40
_FEW_COLUMNS = 3
"""Up to this many columns, the table of clusters shows them all."""
_FEW_CLUSTERS = 12
_MOST_CENTRES = 20
_TYPICAL = "~"


def table(console: Console, found: "Clusters", columns: list[str]) -> None:
    from birchstream.app import answers

    answer = answers.clusters(found)
    rows = answer["clusters"]
    if rows and (unknown := [name for name in columns if name not in rows[0]["center"]]):
        raise OptionError(f"--columns: the clusters have no column {unknown[0]!r}; `birchstream status` lists them")
    say(console, coverage(found), "bold")
    details: list[list[list[str]]] = []
    if rows:
        headers, details = _details(found, rows, columns, console.width)
        sizes = [[str(row["id"]), number(row["count"]), share(row["count"] / found.rows)] for row in rows]
        lines = [[*size, _index(row["stability"]), *more] for size, row, more in zip(sizes, rows, details, strict=True)]
        show_table(console, [">id", ">weight" if found.decayed else ">rows", ">share", ">stable", *headers], lines)
    for note in found.notes:
        say(console, note, "yellow")
    if rows:
        for note in _footnotes(found, answer, [line for row in details for cell in row for line in cell]):
            say(console, note, "dim")


def examples(console: Console, found: "Clusters") -> None:
    for row in found.as_json()["clusters"]:
        say(console)
        say(console, f"{row['id']}: {row['name']}", "bold")
        for example in row["examples"]:
            say(console, "  " + json.dumps(example["row"], ensure_ascii=False))


def diff(console: Console, before: "Clusters", after: "Clusters", rows: Rows) -> None:
    say(console, f"Before: {coverage(before)}")
    say(console, f"After:  {coverage(after)}")
    for note in dict.fromkeys([*before.notes, *after.notes]):
        say(console, note, "yellow")
    for place, row in enumerate(rows, 1):
        say(console, f"{place:>{len(str(len(rows)))}}. {row['message']}")
    if not rows:
        say(console, "No change beyond the usual variation.")


def coverage(found: "Clusters") -> str:
    size = f"a decayed weight of {number(found.rows)}" if found.decayed else counted(found.rows, "row")
    text = f"{counted(len(found), 'cluster')} in {size}" if found.rows else "No rows"
    where = [f"no {column}" if value is None else f"{column}={value}" for column, value in found.context.where.items()]
    text += f" with {' and '.join(where)}" if where else ""
    text += f" ({number(found.noise)} noise)" if found.noise else ""
    return text + (f", {moment(iso(found.start))} to {moment(iso(found.end))}" if found.start and found.end else "")


def _details(found: "Clusters", rows: Rows, columns: list[str], width: int) -> tuple[list[str], list[list[list[str]]]]:
    """The headers after the sizes, and for each cluster the lines under each of them."""
    names = list(rows[0]["center"])

    def centres(chosen: list[str]) -> list[list[list[str]]]:
        return [[[_centre(row, name, name in found.not_means)] for name in chosen] for row in rows]

    if columns:
        return [f" {name}" for name in columns], centres(columns)
    if len(rows) == 1:
        shown = names[:_MOST_CENTRES]
        lines = [f"{printable(name, _NAME)} {cell[0]}" for name, cell in zip(shown, centres(shown)[0], strict=True)]
        lines += [f"and {len(names) - len(shown):,} more columns"] * (len(names) > len(shown))
        return [" centre"], [[[rows[0]["name"]] * (rows[0]["id"] in found.context.names) + lines]]
    if len(names) <= _FEW_COLUMNS and not any(map(_is_vector, rows[0]["center"].values())):
        named = zip(rows, centres(names), strict=True)
        return [" name", *(f" {name}" for name in names)], [[[row["name"]], *cells] for row, cells in named]
    room = max(width - 36, 30)
    described = zip(rows, found.traits, found.words, strict=True)
    return [" name, what sets it apart, and a row" if len(rows) <= _FEW_CLUSTERS else " name, and a row"], [
        [_profile(row, traits if len(rows) <= _FEW_CLUSTERS and not words else [], room)]
        for row, traits, words in described
    ]


def _profile(row: dict[str, Any], traits: Rows, room: int) -> list[str]:
    members = len(row.get("members", ()))
    lines = [row["name"] + f" [{members} clusters]" * (members > 1)]
    for trait in untold_traits(row["name"], traits[:3]):
        lines.append("  " + phrase({k: printable(v, _NAME) if isinstance(v, str) else v for k, v in trait.items()}))
    if row["examples"]:
        lines.append(printable("  e.g. " + _brief(row["examples"][0]["row"], row["center"]), room))
    return lines


def _brief(example: dict[str, Any], clustered: dict[str, Any]) -> str:
    """Prose comes first, since it says the most. Ids and times come last."""

    def rank(name: str) -> int:
        is_prose = name not in clustered and isinstance(example[name], str) and example[name].count(" ") > 1
        return 0 if is_prose else 1 if name in clustered else 2

    cells = {name: example[name] for name in sorted(example, key=rank) if not isinstance(example[name], list | None)}
    texts = (
        number(cell) if isinstance(cell, float) else printable(cell, (100, _NAME, _NAME)[rank(name)])
        for name, cell in cells.items()
    )
    return " ".join(f"{name}={text}" for name, text in zip(cells, texts, strict=True))


def _footnotes(found: "Clusters", answer: dict[str, Any], lines: list[str]) -> list[str]:
    from birchstream.history.identity import FIRST_TEMPORARY_ID

    notes, validity = [], answer["validity"]
    if any(_TYPICAL in line for line in lines) and found.not_means:
        notes.append(f"{_TYPICAL} is a typical value. In a column with a long tail it lies below the mean.")
    if any(row["id"] >= FIRST_TEMPORARY_ID for row in answer["clusters"]):
        notes.append(f"Ids from {FIRST_TEMPORARY_ID} match no live cluster, and hold for this answer only.")
    if validity.get("silhouette") is not None:
        notes.append(
            f"Silhouette {_index(validity['silhouette'])}, Davies-Bouldin {_index(validity['davies_bouldin'])}, "
            f"Calinski-Harabasz {number(validity['calinski_harabasz'])}"
        )
    if reason := answer["evidence"].get("reason"):
        notes.append(f"Why {len(found)}: {reason}" + ". --clusters K asks for more" * (len(found) == 1))
    return notes


def _index(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"


def _is_vector(centre: Any) -> bool:
    """Rather than a number, or a key's shares."""
    return isinstance(centre, list) and not all(isinstance(each, dict) for each in centre)


def _centre(cluster: dict[str, Any], name: str, typical: bool) -> str:
    centre, spread = cluster["center"][name], cluster["spread"][name]
    missing = (cluster["missing"] or {}).get(name) or 0
    if centre is None or centre == []:
        return "no value" if missing else "-"
    if not isinstance(centre, list):
        text = f"{_TYPICAL * typical}{number(centre, centre + (spread or 0))} ± {number(spread)}"
    elif not _is_vector(centre):
        text = ", ".join(f"{printable(top['value'], _NAME)} {share(top['share'])}" for top in centre[:2])
    else:
        text = "[" + ", ".join([*map(number, centre[:3]), *["..."] * (len(centre) > 3)]) + "]"
    return text + (f" (missing in {share(missing)})" if missing >= 0.001 else "")
