"""The commands that turn a store into a picture, a service or another store."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import birchstream
from birchstream.app.commands.read import By, Count, End, Snapshot, Start, Stores
from birchstream.app.flags import Json
from birchstream.app.reports.status import accounts
from birchstream.app.settings import HOST, PORT
from birchstream.app.terminal import err, out, say, show_json

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port to listen on; 0 takes a free one.")]
Axis = Annotated[str | None, typer.Option(metavar="COLUMN", help="A numeric column for this axis of the map.")]


def plot(
    stores: Stores,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="A .png, .svg or .pdf file.")],
    kind: Annotated[Literal["map", "timeline", "dendrogram", "k"], typer.Option(help="What to draw.")] = "map",
    x: Axis = None,
    y: Axis = None,
    start: Start = None,
    end: End = None,
    snapshot: Snapshot = None,
    n_clusters: Count = None,
    method: By = None,
) -> None:
    """Draw the map of clusters, their timeline, the dendrogram or the choice of k."""
    store = birchstream.open(*stores)
    asked = {"start": start, "end": end, "snapshot": snapshot, "n_clusters": n_clusters, "method": method}
    store.plot(kind, output, x=x, y=y, **asked)
    say(err, f"Wrote {output}")


def serve(
    stores: Stores,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = HOST,
    port: Port = PORT,
    token: Annotated[
        str | None,
        typer.Option(
            envvar="BIRCHSTREAM_TOKEN", help="Require this token. The variable keeps it off the process list."
        ),
    ] = None,
) -> None:
    """Serve the dashboard and the JSON API, also while a run writes the store."""
    from birchstream.app import server

    try:
        server.serve(stores, host=host, port=port, token=token)
    except KeyboardInterrupt:
        return  # This is how a server is meant to end.


def merge(
    stores: Stores,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The new store's folder.")],
    json: Json = False,
) -> None:
    """Combine the stores of several shards into one."""
    from birchstream import merge_stores

    status = merge_stores(stores, output)
    if json:
        show_json(status)
    else:
        say(out, f"{output}: {accounts(status)}")
