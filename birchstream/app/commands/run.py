"""`birchstream run`."""

import contextlib
import shlex
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

import birchstream
from birchstream.app.flags import Config, with_flags
from birchstream.app.outputs import checked_targets
from birchstream.app.reports.status import accounts
from birchstream.app.settings import RunOptions, given
from birchstream.app.terminal import counted, err, out, say, show_json
from birchstream.errors import StoreError
from birchstream.options import EngineOptions, parse
from birchstream_connectors.options import SourceOptions

if TYPE_CHECKING:
    from birchstream.app.server import Server
    from birchstream.store.outbox import Outbox
    from birchstream_connectors import Source


@with_flags(RunOptions, EngineOptions, SourceOptions)
def run(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE", help="Files, globs, folders, URLs, - or kafka://host:port/topic."),
    ],
    config: Config = None,
    json: Annotated[bool, typer.Option("--json", help="Print the final status as JSON.")] = False,
    **flags: Any,
) -> None:
    """Cluster files or a topic into a store, and print alerts as they open.

    Ctrl-C checkpoints and stops. Run it again to read only what is new.
    """
    own, engine_options, source_options = given(flags, config, RunOptions, EngineOptions, SourceOptions)
    targets, reading = parse(RunOptions, own), parse(SourceOptions, source_options)
    options = parse(EngineOptions, engine_options)  # A wrong option fails before anything is opened.
    store, places = checked_targets(targets, sources)
    streams = "-" in places

    with stopped_by_signals() as stop, contextlib.ExitStack() as serving:
        from birchstream.app.labelled import open_labelled
        from birchstream.app.precompile import share_compiling
        from birchstream.app.progress import Meter
        from birchstream.app.watch import Watch

        share_compiling(options.n_jobs)
        server = serving.enter_context(contextlib.closing(_server(store, targets))) if targets.serve else None

        @contextlib.contextmanager
        def delivering(outbox: "Outbox") -> Iterator[None]:
            if server:
                server.start()
            with _delivery(outbox, store, targets, server, reading, stop):
                yield

        with contextlib.ExitStack() as stack:
            source = None if targets.dask else stack.enter_context(_source(sources, reading, store, options))
            stack.enter_context(_removed_if_useless(Path(store).expanduser(), source is None or source.replayable))
            # The outputs come after the store's lock, so that a second writer cannot touch them.
            if engine := stack.enter_context(birchstream.Engine(store, **engine_options)) if source else None:
                stack.enter_context(delivering(engine.outbox))
            labelled = stack.enter_context(open_labelled(targets.labelled, reading)) if targets.labelled else None
            meter = stack.enter_context(Meter(streams_to_stdout=streams))
            watch = Watch(meter, labelled, stdout_taken=streams or json)
            if engine and source:
                status = watch.run(engine, source, stop)
            elif targets.dask:
                settings = {"engine_options": engine_options, "source_options": source_options, "stop": stop}
                status = watch.run_on_dask(
                    sources, store, targets.dask, shards=targets.shards, delivering=delivering, **settings
                )
        ending = f"{'Stopped' if stop.is_set() else 'Done'}: {counted(meter.rows, 'new row')} in {meter.seconds:.1f} s."
        show_json(status) if json else _sum_up(err if streams else out, ending, store, status)
        if server and not stop.is_set():
            say(err, "The source has ended. The dashboard stays up until Ctrl-C.")
            stop.wait()


def _source(
    sources: list[str], reading: SourceOptions, store: str, options: EngineOptions
) -> "contextlib.closing[Source]":
    """It is opened before the store, so that a wrong source makes none."""
    from birchstream.stream.feed import keeping_text
    from birchstream_connectors import open_source

    columns = []
    with contextlib.suppress(StoreError):
        columns = birchstream.open(store).status()["columns"]
    return contextlib.closing(open_source(sources, keeping_text(reading, options.roles, columns)))


def _server(store: str, targets: RunOptions) -> "Server":
    from birchstream.app.server import Server

    token = targets.token.get_secret_value() if targets.token else None
    return Server(store, host=targets.host, port=targets.port, token=token)


def _delivery(
    outbox: "Outbox",
    store: str,
    targets: RunOptions,
    server: "Server | None",
    options: SourceOptions,
    stop: threading.Event,
) -> contextlib.AbstractContextManager:
    if not targets.alerts:
        return contextlib.nullcontext()
    from birchstream.alerts import Delivery

    return Delivery(
        outbox,
        targets.alerts,
        min_severity=targets.min_severity,
        link=targets.link or (server.public_url if server else None),
        options=options,
        anomalies=lambda: birchstream.open(store).anomalies(),
        stop=stop,
    )


def _sum_up(console: Console, ending: str, store: str, status: dict[str, Any]) -> None:
    say(console, ending)
    say(console, f"{store}: {accounts(status)}")
    if status["rows_rejected"]:
        say(console, "`birchstream rejected` shows why rows were rejected.", "yellow")
    if status["rows_accepted"]:
        say(err, f"`birchstream query {shlex.quote(store)}` shows the clusters, and `anomalies` the incidents.", "dim")


@contextlib.contextmanager
def stopped_by_signals() -> Iterator[threading.Event]:
    """An event that SIGINT and SIGTERM set. A second Ctrl-C interrupts whatever is slow to stop."""
    stop = threading.Event()

    def handle(number: int, _: Any) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    usual = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def _removed_if_useless(folder: Path, replayable: bool) -> Iterator[None]:
    """Take a new store away again if its run fails with nothing to show, and nothing that cannot be read again."""
    new = not folder.exists()
    try:
        yield
    except StoreError:
        raise  # Another writer may have made it.
    except Exception:
        with contextlib.suppress(StoreError, OSError):
            status = birchstream.open(folder).status()
            if new and (not status["rows_read"] or (status["problem"] and replayable)):
                shutil.rmtree(folder)
        raise
