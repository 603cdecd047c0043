"""`birchstream run`."""

import contextlib
import fnmatch
import os
import shlex
import shutil
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

import birchstream
from birchstream.app import reports
from birchstream.app.flags import Config, with_flags
from birchstream.app.settings import RunOptions, given
from birchstream.app.terminal import counted, err, out, say, show_json
from birchstream.errors import OptionError, StoreError
from birchstream.options import EngineOptions, parse
from birchstream_connectors.options import SourceOptions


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
    parse(EngineOptions, engine_options)  # A wrong option fails before anything is opened.
    store = _checked(targets, sources)
    streams = "-" in (targets.alerts, targets.labelled)

    with stopped_by_signals() as stop, contextlib.ExitStack() as stack:
        from birchstream.app.labelled import open_labelled
        from birchstream.app.progress import Meter
        from birchstream.app.watch import Watch
        from birchstream_connectors import open_sink, open_source

        source = None if targets.dask else stack.enter_context(contextlib.closing(open_source(sources, reading)))
        stack.enter_context(_removed_if_useless(Path(store).expanduser(), source is None or source.replayable))
        engine = stack.enter_context(birchstream.Engine(store, **engine_options)) if source else None
        # The outputs come after the store's lock, so that a second writer cannot touch them.
        alerts = stack.enter_context(open_sink(targets.alerts, reading)) if targets.alerts else None
        if alerts:
            alerts.send([])  # A file that cannot be written fails now, not at the first alert.
        labelled = stack.enter_context(open_labelled(targets.labelled, reading)) if targets.labelled else None
        meter = stack.enter_context(Meter(streams_to_stdout=streams))
        watch = Watch(meter, alerts, labelled, stdout_taken=streams or json)
        if engine and source:
            status = watch.run(engine, source, stop)
        elif targets.dask:
            settings = {"engine_options": engine_options, "source_options": source_options}
            status = watch.run_on_dask(sources, store, targets.dask, stop=stop, shards=targets.shards, **settings)

    if json:
        return show_json(status)
    console = err if streams else out
    say(
        console, f"{'Stopped' if stop.is_set() else 'Done'}: {counted(meter.rows, 'new row')} in {meter.seconds:.1f} s."
    )
    say(console, f"{store}: {reports.accounts(status)}")
    if status["rows_rejected"]:
        say(console, "`birchstream rejected` shows why rows were rejected.", "yellow")
    if status["rows_accepted"]:
        say(err, f"`birchstream query {shlex.quote(store)}` shows the clusters.", "dim")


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
    """An output must not replace a source, or be read as new input by the next run."""
    if target != "-" and _is_read(Path(target), sources):
        raise OptionError(f"{target} is also a source, or inside one. Write it somewhere else.")


def _is_read(file: Path, sources: list[str]) -> bool:
    file = file.expanduser().resolve()
    return any(
        file.is_relative_to(path)
        or file.match(str(path))
        or ("**" in path.parts and fnmatch.fnmatch(str(file), str(path).replace(f"**{os.sep}", "*")))
        for path in (Path(source).expanduser().resolve() for source in sources if source != "-")
    )


def _checked(targets: RunOptions, sources: list[str]) -> str:
    if targets.store is None:
        raise OptionError("Name the store's folder with --store DIR.")
    if Path(targets.store).expanduser().resolve() in (Path(source).expanduser().resolve() for source in sources):
        raise OptionError(f"store: {targets.store} is a source. A store needs a folder of its own.")
    if targets.dask and targets.labelled:
        raise OptionError("--labelled does not work with --dask. Use `birchstream label` after the run.")
    if targets.shards and not targets.dask:
        raise OptionError("--shards goes only with --dask.")
    if targets.alerts and targets.alerts == targets.labelled:
        raise OptionError("--alerts and --labelled need different targets.")
    for target in filter(None, (targets.alerts, targets.labelled)):
        refuse_overwrite(target, sources)
    return targets.store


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
