"""The files that a path, folder or glob stands for."""

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote
from zlib import crc32

from pyarrow.fs import FileInfo, FileSelector, FileType

from birchstream_connectors.files.chunks import READ_ERRORS
from birchstream_connectors.files.formats import CODEC_SUFFIXES, EXTENSIONS, FORMAT_EXTENSIONS, extension
from birchstream_connectors.files.lakes import refuse_lake_table
from birchstream_connectors.locations import Location
from birchstream_connectors.source import SourceError

log = logging.getLogger(__name__)

WILDCARD = re.compile(r"[*?[]")
UNFINISHED = re.compile(
    r"^\.|^~\$|^_+(te?mp(orary)?|spark_metadata|logs|macosx|magic)$"
    r"|(~|\.(tmp|temp|part|partial|crdownload|inprogress|swp|crc|_copying_))$",
    re.IGNORECASE,
)
NOTES = re.compile(r"_|(readme|licen[cs]e|notice|changelog)(\.\w+)?$", re.IGNORECASE)
STORE_MANIFEST = re.compile(rb'\{"format": \d+, "crc32c"')
_PACKED = rf"(?:\.(?:{'|'.join(CODEC_SUFFIXES)}))?$"
ROTATIONS = (
    re.compile(rf"(.+?)[._-]\d[\d._:T-]*(){_PACKED}"),
    re.compile(rf"(.+?)(?:\.\d{{1,3}}|[._-]\d{{4}}-?\d\d[\d._:T-]*)(\.[A-Za-z]+){_PACKED}"),
)
"""The names of rotated logs, such as app.log.1.gz and app-2026-03-14.log. The groups make up the live log's name."""
MOST_NOTICES = 5


@dataclass(frozen=True)
class File:
    location: Location = field(compare=False)
    path: str
    name: str
    size: int
    modified: int | None
    partition: dict[str, str | None] = field(default_factory=dict, compare=False)
    """The columns that folders named like `region=eu` give to its rows."""

    @property
    def salt(self) -> int:
        """The same bytes in another partition are other rows."""
        folders = [folder for folder in self.path.split("/")[:-1] if "=" in folder]
        return crc32("/".join(folders).encode(errors="replace"))


class Notices:
    """Warnings, of which only the first few of each wording are shown. The others are logged as information."""

    def __init__(self) -> None:
        self._counts = Counter[str]()

    def give(self, wording: str, *names: str | None) -> None:
        self._counts[wording] += 1
        count = self._counts[wording]
        wording += " (and no more such notices are shown)" * (count == MOST_NOTICES)
        log.log(logging.WARNING if count <= MOST_NOTICES else logging.INFO, wording, *names)


class Listing:
    def __init__(self, location: Location, any_extension: bool) -> None:
        self.location, self.name = location, location.name(location.path)
        self.may_rotate = False
        """Whether this is a local file or glob, whose logs may be rotated to names that it does not cover."""
        self._any_extension = any_extension
        self._notices = Notices()
        self._stamps: dict[str, tuple[int, int | None]] = {}
        self._verdicts: dict[str, bool] = {}
        """Whether each entry of a folder is read, as of the last look."""

    def check(self, *, waits: bool) -> None:
        """Refuse a location that names nothing to read."""
        try:
            if next(self._found()[1], None):
                return
            exists = self.location.filesystem.get_file_info(self.location.path).type != FileType.NotFound
        except READ_ERRORS as error:
            raise self.location.failure("list", self.location.path, error) from None
        # A log is missing between its rotation and its next line.
        rotated = waits and self.may_rotate and not exists and any(self._rotated([self.location.path], 0))
        if not exists and not rotated and not WILDCARD.search(self.location.path):
            raise SourceError(f"no such file or folder: {self.name}")
        if not waits:
            raise SourceError(f"no data files in {self.name}; --follow waits for some")

    def changes(self, rotated_since: int | None, *, everything: bool = False) -> list[File]:
        """The files that are new or have changed since the last call, in natural order."""
        try:
            root, infos = self._found()
            found = {info.path: info for info in infos}
            if rotated_since is not None:
                found |= {info.path: info for info in self._rotated({*found, self.location.path}, rotated_since)}
        except READ_ERRORS as error:
            raise self.location.failure("list", self.location.path, error) from None
        known = {} if everything else self._stamps
        self._stamps = {path: (info.size, info.mtime_ns) for path, info in found.items()}
        changed = [path for path, stamp in self._stamps.items() if known.get(path) != stamp]
        return [self._file(found[path], root) for path in sorted(changed, key=_natural)]

    def has(self, file: File) -> bool:
        return self._stamps.get(file.path) == (file.size, file.modified)

    def may_have(self, name: str) -> bool:
        """Whether a file of this name exists. A remote one is taken to, unless this listing would have shown it."""
        if "://" not in name:
            return os.path.exists(name)
        return not name.startswith(WILDCARD.split(self.name)[0]) or self.location.path_of(name) in self._stamps

    def _found(self) -> tuple[str, Iterator[FileInfo]]:
        info = self.location.filesystem.get_file_info(self.location.path)
        self.may_rotate = not self.location.origin and info.type != FileType.Directory
        self._earlier_verdicts, self._verdicts = self._verdicts, {}
        parts = self.location.path.split("/")
        wild = next((index for index, part in enumerate(parts) if WILDCARD.search(part)), None)
        if info.type == FileType.NotFound and wild is not None:
            root = "/".join(parts[:wild]) or "/"
            return root, self._glob(root, parts[wild:])
        return info.path, self._walk(info)

    def _rotated(self, live: Collection[str], since: int) -> Iterator[FileInfo]:
        for folder in {path.rpartition("/")[0] for path in live}:
            for child in self.location.filesystem.get_file_info(FileSelector(folder or "/", allow_not_found=True)):
                if child.is_file and child.mtime_ns >= since and any(path in live for path in live_paths(child.path)):
                    yield child

    def _file(self, info: FileInfo, root: str) -> File:
        folders = (folder.partition("=") for folder in info.path[len(root) :].split("/")[:-1])
        partition = {
            unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for key, equals, value in folders
            if key and equals
        }
        return File(self.location, info.path, self.location.name(info.path), info.size, info.mtime_ns, partition)

    def _children(self, folder: str) -> list[FileInfo]:
        children = self.location.filesystem.get_file_info(FileSelector(folder, allow_not_found=True))
        by_name = {child.base_name: child for child in children}
        refuse_lake_table(self.location, folder, by_name, look_above=f"{self.location.path}/".startswith(f"{folder}/"))
        if (manifest := by_name.get("manifest.json")) is None or not manifest.is_file:
            return children
        if not f"{self.location.path}/".startswith(f"{folder}/"):
            self._judge(folder, "it holds manifest.json, like a store")
            return []
        if folder == self.location.path:
            with self.location.filesystem.open_input_stream(manifest.path) as stream:
                if STORE_MANIFEST.match(stream.read(64)):
                    raise SourceError(f"{self.name} is a store, not a source; a store needs a folder of its own")
        self._judge(manifest.path, "it describes other files")
        return [child for child in children if child is not manifest]

    def _walk(self, info: FileInfo) -> Iterator[FileInfo]:
        if info.is_file:
            yield info
        elif info.type == FileType.Directory:
            for child in self._children(info.path):
                path = child.path
                if (read := self._earlier_verdicts.get(path)) is None:
                    read = self._judge(path, self._objection(child), empty=child.size == 0)
                self._verdicts[path] = read
                if read:
                    yield from self._walk(child)

    def _objection(self, child: FileInfo) -> str | None:
        kind = extension(child.base_name)
        if UNFINISHED.search(child.base_name):
            return "its name marks it as hidden or unfinished"
        if child.is_file and kind not in FORMAT_EXTENSIONS and NOTES.match(child.base_name):
            return "its name marks it as a note on the data"
        if child.is_file and kind not in EXTENSIONS and not self._any_extension:
            return "its extension names no format (--format reads it)"
        return None

    def _glob(self, folder: str, patterns: list[str]) -> Iterator[FileInfo]:
        pattern, *rest = patterns
        if pattern == "**" and rest:
            yield from self._glob(folder, rest)
        for child in self._children(folder):
            if not fnmatchcase(child.base_name, pattern) or (rest and child.type != FileType.Directory):
                continue
            hidden = UNFINISHED.search(child.base_name) or (
                child.is_file and child.base_name.startswith("_") and self._objection(child)
            )
            if hidden and not UNFINISHED.search(pattern) and not pattern.startswith("_"):
                self._judge(child.path, self._objection(child), empty=child.size == 0)
            elif rest:
                yield from self._glob(child.path, patterns if pattern == "**" else rest)
            else:
                yield from self._walk(child)

    def _judge(self, path: str, objection: str | None, *, empty: bool = False) -> bool:
        """Whether an entry is read. If not, say why, once."""
        known = self._earlier_verdicts.get(path, self._verdicts.get(path)) is False
        if objection and not known and not empty:
            self._notices.give(f"passing over %s: {objection}", self.location.name(path))
        self._verdicts[path] = not objection
        return not objection


def live_paths(path: str) -> list[str]:
    """The logs that this file may have been rotated from, by its name."""
    folder, _, name = path.rpartition("/")
    return [f"{folder}/{found[1]}{found[2]}" for pattern in ROTATIONS if (found := pattern.match(name))]


def _natural(path: str) -> tuple[list[str | int], str]:
    """A key that puts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", path))], path
