"""`birchstream run`."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import birchstream
from birchstream.app import reports
from birchstream.app.flags import Config, RunOptions, given, with_flags
from birchstream.app.terminal import counted, err, out, say, show_json
from birchstream.errors import OptionError
from birchstream.extras import needs
from birchstream.options import EngineOptions, parse
from birchstream_connectors.options import SourceOptions

if TYPE_CHECKING:
    from birchstream.engine import Engine


@with_flags(RunOptions, EngineOptions, SourceOptions)
def run(
    sources: Annotated[
        list[str],
        typer.Argument(metavar="SOURCE...", help="Files, globs, folders, URLs, - or kafka://host:port/topic."),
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
    parse(EngineOptions, engine_options)
    store = _checked(targets, sources)
    streams = "-" in (targets.alerts, targets.labelled)

    with stopped_by_signals() as stop, contextlib.ExitStack() as stack:
        from birchstream.app.labelled import open_labelled
        from birchstream.app.progress import Meter
        from birchstream.app.watch import Watch
        from birchstream_connectors import open_sink, open_source

        # The store comes last, so that nothing else can fail after it is made.
        source = None if targets.dask else stack.enter_context(contextlib.closing(open_source(sources, reading)))
        alerts = stack.enter_context(open_sink(targets.alerts, reading)) if targets.alerts else None
        if alerts:
            alerts.send([])  # A file that cannot be written fails now, not at the first alert.
        engine = stack.enter_context(_engine(store, engine_options, source.replayable)) if source else None
        # Only the holder of the store's lock may touch the labelled rows.
        labelled = stack.enter_context(open_labelled(targets.labelled, reading)) if targets.labelled else None
        meter = stack.enter_context(Meter(streams_to_stdout=streams))
        watch = Watch(meter, alerts, labelled, stdout_taken=streams or json)
        if engine and source:
            status = watch.run(engine, source, stop)
        else:
            with needs("dask"):
                from birchstream.app.dask_run import run_on_dask
            hooks: dict[str, Any] = {"on_alert": watch.alert, "on_progress": watch.progress, "stop": stop}
            status = run_on_dask(sources, store, targets.dask, engine_options, source_options, **hooks)

    if json:
        return show_json(status)
    console = err if streams else out
    say(
        console, f"{'Stopped' if stop.is_set() else 'Done'}: {counted(meter.rows, 'new row')} in {meter.seconds:.1f} s."
    )
    say(console, f"{store}: {reports.accounts(status)}")
    if status["rows_rejected"]:
        say(console, "`birchstream rejected` shows why rows were rejected.", "yellow")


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


def refuse_overwrite(target: str, sources: list[str]) -> None:
    if target != "-" and os.path.realpath(target) in map(os.path.realpath, sources):
        raise OptionError("The output is also a source. Write it somewhere else.")


def _checked(targets: RunOptions, sources: list[str]) -> str:
    if targets.store is None:
        raise OptionError("Name the store's folder with --store DIR.")
    if targets.dask and targets.labelled:
        raise OptionError("--labelled does not work with --dask. Use `birchstream label` after the run.")
    if targets.alerts and targets.alerts == targets.labelled:
        raise OptionError("--alerts and --labelled need different targets.")
    for target in filter(None, (targets.alerts, targets.labelled)):
        refuse_overwrite(target, sources)
    return targets.store


@contextlib.contextmanager
def _engine(store: str, options: dict[str, Any], replayable: bool) -> Iterator["Engine"]:
    """An Engine that takes its new folder away again if the run fails with nothing to show for it."""
    folder = Path(store).expanduser()
    new = not folder.exists()
    engine = birchstream.Engine(store, **options)
    try:
        with engine:
            yield engine
    except Exception:
        with contextlib.suppress(Exception):
            status = birchstream.open(folder).status()
            if new and (not status["rows_read"] or (status["problem"] and replayable)):
                shutil.rmtree(folder)
        raise
