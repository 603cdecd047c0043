"""The checks on where a command writes, which come before anything is opened."""

import fnmatch
import os
from pathlib import Path

from birchstream.app.settings import RunOptions
from birchstream.errors import OptionError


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


def checked_targets(targets: RunOptions, sources: list[str]) -> tuple[str, list[str]]:
    """The store, and the files, topics and URLs that the run writes to."""
    from birchstream.alerts.targets import Target, page_address

    if targets.store is None:
        raise OptionError("Name the store's folder with --store DIR.")
    if Path(targets.store).expanduser().resolve() in (Path(source).expanduser().resolve() for source in sources):
        raise OptionError(f"store: {targets.store} is a source. A store needs a folder of its own.")
    if targets.dask and targets.labelled:
        raise OptionError("--labelled does not work with --dask. Use `birchstream label` after the run.")
    if targets.shards and not targets.dask:
        raise OptionError("--shards goes only with --dask.")
    if targets.link:
        page_address(targets.link)
    places = [Target.parse(text).place for text in targets.alerts]
    if targets.labelled in places:
        raise OptionError("--alerts and --labelled need different targets.")
    places += filter(None, [targets.labelled])
    for place in places:
        if "://" not in place:
            refuse_overwrite(place, sources)
    return targets.store, places


def check_format(output: str, output_format: str | None) -> None:
    from birchstream_connectors.files.formats import FORMATS, extension
    from birchstream_connectors.sinks.writers import WRITERS

    path = Path(output).expanduser()
    streamed = output == "-" or output.startswith("kafka://") or path.is_fifo() or path.is_char_device()
    if not (output_format or streamed or any(extension(output) in FORMATS[name].extensions for name in WRITERS)):
        raise OptionError(
            f"cannot write {path.name}: end it in .parquet, .csv, .tsv or .jsonl, or give --output-format"
        )
