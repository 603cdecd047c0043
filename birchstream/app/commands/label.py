"""`birchstream label`."""

import contextlib
import threading
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import birchstream
from birchstream.app.commands.read import By, Count, End, Snapshot, Start
from birchstream.app.flags import Config, with_flags
from birchstream.app.outputs import check_format, refuse_overwrite
from birchstream.app.settings import given
from birchstream.app.terminal import counted, err, say
from birchstream.errors import OptionError
from birchstream.options import parse
from birchstream_connectors.options import SourceOptions


@with_flags(SourceOptions)
def label(
    paths: Annotated[list[str], typer.Argument(metavar="DIR SOURCE", help="A store or several, then what to label.")],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="OUT", help="A .parquet, .csv, .tsv or .jsonl file, - or a topic.")
    ],
    output_format: Annotated[
        Literal["parquet", "csv", "tsv", "jsonl"] | None, typer.Option(help="When the name of OUT does not show it.")
    ] = None,
    start: Start = None,
    end: End = None,
    snapshot: Snapshot = None,
    n_clusters: Count = None,
    method: By = None,
    config: Config = None,
    **flags: Any,
) -> None:
    """Write a source's rows with their cluster, anomaly score and templates. The store does not change.

    The clusters are the latest, or those that the query options choose.
    """
    import pyarrow as pa

    from birchstream.app.label_problems import Troubles
    from birchstream.app.labelled import beside
    from birchstream.app.progress import Meter
    from birchstream.stream.feed import keeping_text, prefetched
    from birchstream_connectors import open_sink, open_source

    # The empty group keeps these offsets apart from those that a run commits.
    options = parse(SourceOptions, given(flags, config, SourceOptions)[0] | {"stop_at_end": True, "group": ""})
    if options.follow:
        raise OptionError("follow: label reads a source to its end. To label a live stream, use run --labelled")
    stores, sources = _parted(paths)
    refuse_overwrite(output, sources)
    check_format(output, output_format)
    store = birchstream.open(*stores)
    found = store.clusters(start, end, snapshot=snapshot, n_clusters=n_clusters, method=method)
    labeller = store.labeller(found)
    assert found.encoder is not None
    troubles = Troubles(found.encoder)
    with (
        contextlib.closing(open_source(sources, keeping_text(options, {}, store.status()["columns"]))) as source,
        open_sink(output, options, output_format) as sink,
        Meter(streams_to_stdout=output == "-") as meter,
    ):
        for chunk in filter(None, prefetched(source, {}, None, threading.Event())):
            troubles.note_unparsed(chunk.rejected)
            if len(chunk.table):
                labels = labeller(chunk.table)
                for name, templates in found.encoder.template_columns(chunk.table).items():
                    labels = labels.append_column(name, templates)
                sink.write(beside(chunk.table, labels))
                troubles.note_rows(chunk.table, labels["cluster"])
            meter.advance(len(chunk.table), chunk.progress, chunk.lag)
        troubles.tell()
        if not meter.rows:
            sink.write(labeller(pa.table({})))
    say(err, f"Labelled {counted(meter.rows, 'row')} in {meter.seconds:.1f} s.")


def _parted(paths: list[str]) -> tuple[list[str], list[str]]:
    """The leading stores, and the sources after them."""
    from birchstream.store.manifest import CURRENT

    if len(paths) < 2:
        raise OptionError("Name a store and then a source: birchstream label DIR SOURCE -o OUT")
    count = 1
    while count < len(paths) - 1 and (Path(paths[count]).expanduser() / CURRENT).exists():
        count += 1
    return paths[:count], paths[count:]
