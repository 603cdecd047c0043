"""The commands that put a question to a store."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

import birchstream
from birchstream.app.flags import Json, Where
from birchstream.app.reports import clusters as cluster_report
from birchstream.app.reports import listings
from birchstream.app.reports import status as status_report
from birchstream.app.settings import split
from birchstream.app.terminal import out, say, show_json
from birchstream.errors import OptionError
from birchstream.options import Method

if TYPE_CHECKING:
    import pyarrow as pa

TABLE_ROWS = 50

Stores = Annotated[list[Path], typer.Argument(metavar="DIR", help="A store, or several that answer as one.")]
Start = Annotated[
    str | None, typer.Option(metavar="TIME", help="From this time: ISO 8601 (UTC unless it has a zone), or like -1h.")
]
End = Annotated[str | None, typer.Option(metavar="TIME", help="Up to this time, which is left out.")]
Snapshot = Annotated[int | None, typer.Option(metavar="N", help="Use this snapshot; `snapshots` lists them.")]
Count = Annotated[str | None, typer.Option("--clusters", metavar="K|auto", help="Cluster again, into so many.")]
By = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"Cluster again, by one of: {', '.join(get_args(Method))}.")
]
Limit = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help=f"Only N. A table has {TABLE_ROWS} by default; JSON all."),
]
Side = Annotated[str | None, typer.Option(metavar="START/END|N", help="A window, or a snapshot's number.")]


def query(
    stores: Stores,
    start: Start = None,
    end: End = None,
    snapshot: Snapshot = None,
    n_clusters: Count = None,
    method: By = None,
    where: Where = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Show the centres of these columns in the table.")
    ] = None,
    inside: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="Show the parts of this cluster. Repeat it to go deeper.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="List every cluster, however many there are.")] = False,
    examples: Annotated[bool, typer.Option("--examples", help="Also print each cluster's example rows.")] = False,
    json: Json = False,
) -> None:
    """Show the latest clusters, a snapshot's, or those of a window of time."""
    from birchstream.app import answers

    store, values = birchstream.open(*stores), answers.pairs(where)
    whole = store.clusters(start, end, snapshot=snapshot, n_clusters=n_clusters, method=method, where=values)
    wanted = n_clusters or store.newest().facts["options"]["n_clusters"]
    found = answers.opened(whole, wanted == "auto" and not every and bool(inside or not json), inside or ())
    if json:
        return show_json(answers.clusters(found))
    cluster_report.table(out, found, split(columns or []))
    if len(found) < len(whole) and not inside:
        say(out, f"These group {len(whole):,} finer clusters. --inside ID opens one, and --all lists them all.")
    if examples:
        cluster_report.examples(out, found)
    if not found.rows and (latest := store.clusters()).rows:
        say(out, f"The store has {cluster_report.coverage(latest)}", "dim")


def anomalies(
    stores: Stores,
    start: Start = None,
    end: End = None,
    where: Where = None,
    id: Annotated[int | None, typer.Option("--id", metavar="N", help="Show this group alone, in full.")] = None,
    rows: Annotated[bool, typer.Option("--rows", help="With --id: its stored rows, as they arrived.")] = False,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """List the incidents, which are groups of anomalies, each with where it is and why."""
    from birchstream.app import answers

    if id is None and rows:
        raise OptionError("--rows needs the group's --id.")
    if id is not None and (start or end or where):
        raise OptionError("--id names one group, so it does not go with --start, --end or --where.")
    store = birchstream.open(*stores)
    timed = answers.is_timed(store.status())
    if id is None:
        groups = store.anomalies(start, end, where=answers.pairs(where))
        return _listing(groups, partial(listings.anomalies, timed=timed), "anomaly groups", limit, json)
    group = answers.group(store, id)
    if not rows:
        return show_json([group]) if json else listings.incident(out, group, timed=timed)
    stored = store.anomaly_rows(id)[:limit]
    show_json(stored) if json else listings.stored_rows(out, stored)


def templates(stores: Stores, limit: Limit = None, json: Json = False) -> None:
    """List the templates of the text columns, the commonest first."""
    _listing(birchstream.open(*stores).templates(), listings.templates, "templates", limit, json, end="first")


def series(
    stores: Stores,
    start: Start = None,
    end: End = None,
    where: Where = None,
    step: Annotated[str | None, typer.Option(metavar="DURATION", help="The length of a step, such as 1h.")] = None,
    columns: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Only these measures.")] = None,
    limit: Limit = None,
    json: Json = False,
) -> None:
    """Show the number of rows and each measure's mean over time, for the stream or one key value."""
    from birchstream.app import answers

    table = birchstream.open(*stores).series(start, end, where=answers.pairs(where), step=step)
    if (chosen := split(columns or [])) and len(table):
        if unknown := [name for name in chosen if name not in table.schema.names]:
            raise OptionError(f"--columns: the series has no column {unknown[0]!r}")
        table = table.select(list(dict.fromkeys(["time", "rows", *chosen])))
    _listing(table, listings.series, "steps with rows", limit, json)


def changes(stores: Stores, start: Start = None, end: End = None, limit: Limit = None, json: Json = False) -> None:
    """List the births, splits, merges and ends of clusters."""
    _listing(birchstream.open(*stores).changes(start, end), listings.changes, "changes", limit, json)


def snapshots(stores: Stores, limit: Limit = None, json: Json = False) -> None:
    """List the snapshots that can be queried."""
    _listing(birchstream.open(*stores).snapshots(), listings.snapshots, "snapshots", limit, json)


def rejected(stores: Stores, limit: Limit = None, json: Json = False) -> None:
    """List the rows that could not be used, and why."""
    _listing(birchstream.open(*stores).rejected(), listings.rejected, "rejected rows", limit, json)


def status(stores: Stores, json: Json = False) -> None:
    """Show the writer's state, the counts of rows, the columns' roles, the settings and the source positions."""
    facts = birchstream.open(*stores).newest().facts
    if json:
        show_json(facts["status"])
    else:
        status_report.whole(out, facts)


def diff(
    stores: Stores,
    before: Side,
    after: Side = None,
    where: Where = None,
    n_clusters: Count = None,
    method: By = None,
    json: Json = False,
) -> None:
    """Compare two windows or snapshots: the clusters, values, templates and measures that changed.

    Either end of a window may be left out, as in --before -2h/-1h --after -1h/.
    Without --after, the comparison is with the latest clusters.
    """
    from birchstream.app.answers import pairs, plain, side

    sides, store = [side("--before", before), side("--after", after)], birchstream.open(*stores)
    old, new = (store.clusters(**each, n_clusters=n_clusters, method=method, where=pairs(where)) for each in sides)
    if json:
        show_json(new.diff(old))
    else:
        cluster_report.diff(out, old, new, plain(new.diff(old)))


def _listing(table: "pa.Table", report: Any, what: str, limit: int | None, json: bool, end: str = "last") -> None:
    from birchstream.app.answers import plain

    count = min(len(table), limit or (len(table) if json else TABLE_ROWS))
    shown = table.slice(len(table) - count if end == "last" else 0, count)
    if json:
        show_json(shown)
    elif not len(table):
        say(out, f"No {what}.")
    else:
        report(out, plain(shown))
        if len(shown) < len(table):
            say(out, f"The {end} {count:,} of {len(table):,} {what}. --limit N shows more, and --json all.", "dim")
