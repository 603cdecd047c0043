"""`birchstream demo`."""

import contextlib
import os
import shlex
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import birchstream
from birchstream.app.commands import share
from birchstream.app.commands.run import stopped_by_signals
from birchstream.app.flags import Config, Json
from birchstream.app.reports import clusters as cluster_report
from birchstream.app.reports import listings
from birchstream.app.settings import PORT, given
from birchstream.app.terminal import counted, err, out, say, show_json
from birchstream.errors import OptionError
from birchstream.options import parse
from birchstream_connectors.options import SourceOptions

if TYPE_CHECKING:
    from birchstream.engine import Engine

_MORNING, _AFTERNOON = ("06:00", "08:00"), ("16:00", "18:00")
_LIVE_SECONDS = 60.0


def demo(
    store: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the results in this new store.")] = None,
    to: Annotated[
        str | None, typer.Option(metavar="TARGET", help="Only write the stream: to a kafka:// topic, a file or -.")
    ] = None,
    serve: Annotated[bool, typer.Option("--serve", help="Watch it unfold for a minute in the dashboard.")] = False,
    port: share.Port = PORT,
    config: Config = None,
    json: Json = False,
) -> None:
    """Run on a generated stream with incidents, start to finish."""
    if to is not None:
        if store or serve or json:
            raise OptionError("--to only writes the stream, so it does not go with --store, --serve or --json.")
        return _produce(to, parse(SourceOptions, given({}, config, SourceOptions)[0]))
    if config or (serve and json):
        raise OptionError("--config goes only with --to." if config else "--json does not go with --serve.")
    from birchstream.app.precompile import share_compiling

    _refuse_other_data(store)
    share_compiling(-1)
    if serve:
        return _unfold(store, port)
    with birchstream.Engine(store) as engine:
        _tour(engine, store, json)


def _tour(engine: "Engine", store: Path | None, json: bool) -> None:
    from birchstream.app import answers
    from birchstream.app.demo_stream import DAY

    def heading(text: str) -> None:
        say(out)
        say(out, text, "bold cyan")

    say(err if json else out, "Five made-up days of requests to a web shop, with no options set.", "bold cyan")
    _consume(engine, 0.0, threading.Event(), stdout_taken=json)
    morning, afternoon = (engine.clusters(*(f"{DAY:%F}T{edge}" for edge in span)) for span in (_MORNING, _AFTERNOON))
    latest, groups, changes = (
        engine.clusters(),
        answers.plain(engine.anomalies()),
        answers.plain(afternoon.diff(morning)),
    )
    if json:
        found = {"clusters": answers.clusters(latest), "window": answers.clusters(morning)}
        return show_json(found | {"anomalies": groups, "diff": changes})
    heading("The incidents, in the end (birchstream anomalies)")
    listings.anomalies(out, groups)
    heading("The clusters of all five days (birchstream query)")
    cluster_report.table(out, latest, [])
    heading(
        f"Those of {' to '.join(_MORNING)} on the last day, from the history alone (birchstream query --start --end)"
    )
    cluster_report.table(out, morning, ["endpoint", "latency_ms"])
    heading("What had changed by the afternoon (birchstream diff)")
    cluster_report.diff(out, morning, afternoon, changes)
    heading("Next")
    if store:
        say(out, f"birchstream serve {shlex.quote(str(store))}")
    else:
        say(out, "birchstream demo --serve                    the same, live in a browser")
    say(out, "birchstream run events.csv --store events   your own data")


def _consume(engine: "Engine", seconds: float, stop: threading.Event, *, stdout_taken: bool = False) -> None:
    from birchstream.app.demo_stream import DemoSource
    from birchstream.app.progress import Meter
    from birchstream.app.watch import Watch

    with Meter() as meter:
        Watch(meter, stdout_taken=stdout_taken).run(engine, DemoSource(seconds), stop)


def _unfold(store: Path | None, port: int) -> None:
    from birchstream.app.server import Server

    with stopped_by_signals() as stop, contextlib.ExitStack() as stack:
        folder = store or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="birchstream-demo-")))
        server = Server(folder, port=port, token=os.environ.get("BIRCHSTREAM_TOKEN") or None)
        stack.callback(server.close)
        with birchstream.Engine(folder, checkpoint_every="1s") as engine:
            server.start()
            _consume(engine, _LIVE_SECONDS, stop)
        if not stop.is_set():
            say(err, "The stream has ended. The dashboard stays up until Ctrl-C.")
            stop.wait()


def _produce(target: str, options: SourceOptions) -> None:
    from birchstream.app.demo_stream import requests
    from birchstream_connectors import open_sink

    with open_sink(target, options) as sink:
        sink.write(table := requests())
    say(err, f"Wrote {counted(len(table), 'row')} to {target}")


def _refuse_other_data(store: Path | None) -> None:
    """Made-up rows must never join real ones."""
    from birchstream.app.demo_stream import STREAM
    from birchstream.store.manifest import CURRENT

    if store and (store.expanduser() / CURRENT).exists():
        positions = birchstream.open(store).status()["positions"]
        if not isinstance(positions, dict) or list(positions) != [STREAM]:
            raise OptionError(f"{store} is a store of other data. Give the demo a new folder.")
