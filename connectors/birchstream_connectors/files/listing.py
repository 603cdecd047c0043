"""The files that a path, folder or glob stands for, in the order that they are read."""

import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from urllib.parse import unquote

from pyarrow.fs import FileInfo, FileSelector, FileType

from birchstream_connectors.files.formats import EXTENSIONS, extension
from birchstream_connectors.locations import Location
from birchstream_connectors.source import SourceError

log = logging.getLogger(__name__)

WILDCARD = re.compile(r"[*?[]")
UNFINISHED = re.compile(r"^[._]|^~\$|(~|\.(tmp|temp|part|partial|crdownload|inprogress|swp|crc|_copying_))$", re.I)
STORE_MANIFEST = re.compile(rb'\{"format": \d+, "crc32c"')
NOTES = re.compile(r"(readme|licen[cs]e|notice|changelog)(\.\w+)?$", re.I)


@dataclass(frozen=True)
class File:
    location: Location = field(compare=False)
    path: str
    name: str
    size: int
    modified: int | None
    partition: dict[str, str | None] = field(default_factory=dict, compare=False)
    """The columns that folders named like `region=eu` give to its rows."""


def inode_of(path: str) -> int | None:
    """A local file's number on its disk. It outlasts a rename, but may pass to a new file after a deletion."""
    try:
        return os.stat(path).st_ino
    except OSError:
        return None


class Listing:
    def __init__(self, location: Location, any_extension: bool) -> None:
        self.location = location
        self._any_extension = any_extension
        self._passed_over: set[str] = set()

    def files(self) -> list[File]:
        info = self.location.filesystem.get_file_info(self.location.path)
        parts = self.location.path.split("/")
        wild = next((index for index, part in enumerate(parts) if WILDCARD.search(part)), None)
        if info.type == FileType.NotFound and wild is not None:
            root = "/".join(parts[:wild]) or "/"
            found = list(self._glob(root, parts[wild:]))
        else:
            root, found = info.path, list(self._walk(info))
        unique = {info.path: info for info in found}
        return [self._file(unique[path], root) for path in sorted(unique, key=_natural)]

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
        manifest = next((child for child in children if child.base_name == "manifest.json" and child.is_file), None)
        if manifest is not None and not f"{self.location.path}/".startswith(f"{folder}/"):
            self._pass_over(folder, "it holds manifest.json, like a store")
            return []
        if manifest is not None and folder == self.location.path:
            with self.location.filesystem.open_input_stream(manifest.path) as stream:
                if STORE_MANIFEST.match(stream.read(64)):
                    raise SourceError(
                        f"{self.location.name(folder)} is a store, not a source; a store needs a folder of its own"
                    )
        return [child for child in children if child is not manifest]

    def _walk(self, info: FileInfo) -> Iterator[FileInfo]:
        if info.type == FileType.File:
            yield info
        elif info.type == FileType.Directory:
            for child in self._children(info.path):
                if UNFINISHED.search(child.base_name) or NOTES.match(child.base_name):
                    continue
                if child.is_file and not self._any_extension and extension(child.base_name) not in EXTENSIONS:
                    self._pass_over(child.path, "its extension names no format (--format reads it)")
                else:
                    yield from self._walk(child)

    def _glob(self, folder: str, patterns: list[str]) -> Iterator[FileInfo]:
        pattern, *rest = patterns
        if pattern == "**" and rest:
            yield from self._glob(folder, rest)
        for child in self._children(folder):
            hidden = UNFINISHED.search(child.base_name) and not UNFINISHED.search(pattern)
            if hidden or not fnmatchcase(child.base_name, pattern):
                continue
            if not rest:
                yield from self._walk(child)
            elif child.type == FileType.Directory:
                yield from self._glob(child.path, patterns if pattern == "**" else rest)

    def _pass_over(self, path: str, why: str) -> None:
        if path not in self._passed_over:
            self._passed_over.add(path)
            log.warning("passing over %s: %s", self.location.name(path), why)


def _natural(path: str) -> tuple[list[str | int], str]:
    """A key that puts part-2 before part-10."""
    return [int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", path))], path
