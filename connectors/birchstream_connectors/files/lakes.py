"""Tables of Delta Lake, Iceberg and Hudi. Their folders keep replaced files, whose rows would count twice."""

from collections.abc import Mapping
from contextlib import suppress

from pyarrow.fs import FileInfo, FileSelector, FileType

from birchstream_connectors.locations import Location
from birchstream_connectors.source import SourceError

MARKERS = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}


def refuse_lake_table(location: Location, folder: str, children: Mapping[str, FileInfo], *, look_above: bool) -> None:
    """With `look_above`, also refuse a folder that is a partition or the data folder of such a table."""
    markers = [children[name] for name in MARKERS if name in children]
    while look_above and ("=" in (name := folder.rpartition("/")[2]) or name == "data") and "/" in folder:
        folder = folder.rpartition("/")[0]
        with suppress(OSError):  # the reader may have no rights above what it was given
            markers += location.filesystem.get_file_info([f"{folder}/{name}" for name in MARKERS])
    for marker in markers:
        if marker.type != FileType.Directory:
            continue
        if marker.base_name == "metadata":
            notes = location.filesystem.get_file_info(FileSelector(marker.path))
            if not any(".metadata.json" in note.base_name for note in notes):
                continue
        raise SourceError(
            f"{location.name(marker.path.rpartition('/')[0])} is {MARKERS[marker.base_name]} table, whose folder also "
            "keeps rows that were replaced or deleted. Export its live rows to Parquet, or pass the Arrow batches "
            "from its own library to Engine.ingest."
        )
