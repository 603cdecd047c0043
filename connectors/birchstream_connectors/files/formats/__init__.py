"""The file formats. Each is a module with `read(reading) -> Iterator[Piece]`, and a line in `FORMATS`."""

import lzma
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

import pyarrow as pa

from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import SourceError


class Format(NamedTuple):
    module: str
    extensions: tuple[str, ...]
    magic: tuple[bytes, ...] = ()
    """How its files start. Only text formats have none."""


FORMATS = {
    "parquet": Format("parquet", ("parquet", "parq", "pq"), (b"PAR1\x15",)),
    "arrow": Format("arrow", ("arrow", "arrows", "feather", "ipc"), (b"ARROW1\0", b"\xff\xff\xff\xff")),
    "csv": Format("delimited", ("csv", "psv")),
    "tsv": Format("delimited", ("tsv", "tab")),
    "jsonl": Format("json_lines", ("jsonl", "ndjson", "json", "jsonlines")),
    **dict.fromkeys(("log", "access", "syslog", "logfmt", "zeek"), Format("log", ())),
}
FORMAT_EXTENSIONS = {name for entry in FORMATS.values() for name in entry.extensions}
EXTENSIONS = FORMAT_EXTENSIONS | {"", "txt", "log", "dat", "data"}
"""What is read from a folder."""

CODECS = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
    "bz2": rb"BZh\d1AY",
    "xz": rb"\xfd7zXZ",
}
CODEC_SUFFIXES = {codec: codec for codec in CODECS} | {"gz": "gzip", "zst": "zstd"}
UNREADABLE = {
    rb"PK\x03\x04": "a zip archive or a workbook: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "a workbook: save it as CSV",
    rb"Obj\x01": "an Avro file: convert it to Parquet",
    rb"SQLite format": "a database: export a table as Parquet or CSV",
    rb"\x93NUMPY": "a NumPy file: save it as Parquet or CSV",
}
HEAD_BYTES = 64


def extension(name: str) -> str:
    """The lower-case extension, less any that names a compression or numbers a rotated log."""
    bare = re.sub(rf"(\.({'|'.join(CODEC_SUFFIXES)}|[\d-]+))+$", "", name.rpartition("/")[2].lower())
    return bare.rpartition(".")[2] if "." in bare else ""


def codec_of(head: bytes) -> str | None:
    return next((codec for codec, magic in CODECS.items() if re.match(magic, head)), None)


def decompressed(raw: Any, codec: str) -> Any:
    return lzma.open(raw) if codec == "xz" else pa.CompressedInputStream(raw, codec)


def format_of(name: str, head: bytes, options: SourceOptions) -> str:
    """The format of a file that starts with `head` once decompressed. A "log" may turn out to be a table."""
    for magic, what in UNREADABLE.items():
        if re.match(magic, head):
            raise SourceError(f"{name} is {what}")
    by_magic = (key for key, entry in FORMATS.items() if head.startswith(entry.magic))
    by_name = (key for key, entry in FORMATS.items() if extension(name) in entry.extensions)
    by_look = "jsonl" if re.match(rb'[\s\xef\xbb\xbf\xfe\xff[]*\{\s*["}]', head.replace(b"\0", b"")) else None
    by_look = "log" if head.startswith((b"#separator \\", b"#fields\t")) else by_look
    chosen = "log" if options.pattern else options.format
    return next(by_magic, None) or chosen or by_look or next(by_name, "log")


def read_as(format: str, reading: Reading) -> Iterator[Piece]:
    return import_module(f"{__name__}.{FORMATS[format].module}").read(reading)
