"""The commands that put a question to a store."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

import birchstream
from birchstream.app import reports
from birchstream.app.flags import Json
from birchstream.app.settings import split
from birchstream.app.terminal import out, say, show_json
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
    typer.Option(min=1, metavar="N", help=f"Only the last N. A table has {TABLE_ROWS} by default; JSON all."),
]
Side = Annotated[str | None, typer.Option(metavar="START/END|N", help="A window, or a snapshot's number.")]


def query(
    stores: Stores,
    start: Start = None,
    end: End = None,
    snapshot: Snapshot = None,
    n_clusters: Count = None,
    method: By = None,
    columns: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Show the centres of these columns in the table.")
    ] = None,
    json: Json = False,
) -> None:
    """Show the latest clusters, a snapshot's, or those of a window of time."""
    from birchstream.app import answers

    store = birchstream.open(*stores)
    found = store.clusters(start, end, snapshot=snapshot, n_clusters=n_clusters, method=method)
    if json:
        return show_json(answers.clusters(found))
    reports.clusters(out, found, split(columns or []))
    if not found.rows and (whole := store.clusters()).rows:
        say(out, f"The store has {reports.coverage(whole)}", "dim")


def anomalies(stores: Stores, start: Start = None, end: End = None, limit: Limit = None, json: Json = False) -> None:
    """List the anomaly groups, each with its reasons."""
    _listing(birchstream.open(*stores).anomalies(start, end), reports.anomalies, "anomaly groups", limit, json)


def changes(stores: Stores, start: Start = None, end: End = None, limit: Limit = None, json: Json = False) -> None:
    """List the births, splits, merges and ends of clusters."""
    _listing(birchstream.open(*stores).changes(start, end), reports.changes, "changes", limit, json)


def snapshots(stores: Stores, limit: Limit = None, json: Json = False) -> None:
    """List the snapshots that can be queried."""
    _listing(birchstream.open(*stores).snapshots(), reports.snapshots, "snapshots", limit, json)


def rejected(stores: Stores, limit: Limit = None, json: Json = False) -> None:
    """List the rows that could not be used, and why."""
    _listing(birchstream.open(*stores).rejected(), reports.rejected, "rejected rows", limit, json)


def status(stores: Stores, json: Json = False) -> None:
    """Show the counts of rows, the columns' roles and the source positions."""
    facts = birchstream.open(*stores).newest().facts
    if json:
        show_json(facts["status"])
    else:
        reports.status(out, facts["status"], facts["writer"])


def diff(
    stores: Stores,
    before: Side,
    after: Side = None,
    n_clusters: Count = None,
    method: By = None,
    json: Json = False,
) -> None:
    """Compare two windows or snapshots: what is new, gone, grown, shrunk or moved.

    Either end of a window may be left out, as in --before -2h/-1h --after -1h/.
    Without --after, the comparison is with the latest clusters.
    """
    from birchstream.app.answers import plain, side

    sides, store = [side("--before", before), side("--after", after)], birchstream.open(*stores)
    old, new = (store.clusters(**each, n_clusters=n_clusters, method=method) for each in sides)
    if json:
        show_json(new.diff(old))
    else:
        reports.diff(out, old, new, plain(new.diff(old)))


def _listing(table: "pa.Table", report: Any, what: str, limit: int | None, json: bool) -> None:
    from birchstream.app.answers import plain

    shown = table.slice(max(0, len(table) - (limit or (len(table) if json else TABLE_ROWS))))
    if json:
        show_json(shown)
    elif not len(table):
        say(out, f"No {what}.")
    else:
        report(out, plain(shown))
        if len(shown) < len(table):
            say(out, f"The last {len(shown):,} of {len(table):,} {what}. --limit N shows more, and --json all.", "dim")
