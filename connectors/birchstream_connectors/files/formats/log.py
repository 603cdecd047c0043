"""Logs, and text whose name does not say whether it is a log or a table."""

import re
import time
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from birchstream_connectors.cells import TEXT
from birchstream_connectors.files.formats import delimited, dialect
from birchstream_connectors.files.formats.header import FIGURE
from birchstream_connectors.files.formats.logs import access, lines, logfmt, records, syslog, zeek
from birchstream_connectors.files.formats.logs.layout import Layout, Sample, groups, matches
from birchstream_connectors.files.reading import Piece, Reading
from birchstream_connectors.files.text import Text
from birchstream_connectors.source import SourceError

WORD = re.compile(r"(?:^| )[^\W\d]{2}")
SIGNS = {"access": rf"^(?:\S+ )?{access.LINE}", "syslog": syslog.SIGNS, "logfmt": logfmt.SIGNS}


def read(reading: Reading) -> Iterator[Piece]:
    text, options = Text(reading), reading.options
    start = text.sample(partial(_enough, reading), options.skip_rows or 0)
    if start is None:
        return
    skipped = sum(map(len, start.splitlines(keepends=True)[: options.skip_rows or 0]))
    sample = Sample(_lines(start[skipped:]), (reading.modified or time.time_ns()) // 1000)
    kind = options.format if options.format in (*SIGNS, "zeek") else _kind(sample.lines)
    if not (options.format or options.pattern) and _is_table(reading, start, sample.lines, kind):
        yield from delimited.pieces(text, start)
    else:
        layout = lines.Pattern(options.pattern, sample) if options.pattern else _layout(kind, sample)
        parse = partial(records.parse, layout, text)
        if b"\n" not in start and b"\r" in start[:-1]:
            yield from text.pieces(lambda window, final: parse(window.replace(b"\r", b"\n"), final), skipped)
        else:
            yield from text.pieces(parse, skipped)


def _lines(text: bytes) -> pa.LargeStringArray:
    return pa.array([line.decode(errors="replace") for line in text.splitlines() if line.strip()], TEXT)


def _enough(reading: Reading, start: bytes) -> bool:
    """Whether the first lines of a log that is still being written show its kind."""
    first = _lines(start)
    if not len(first) or (kind := _kind(first)) == "zeek":
        return len(first) > 0 and not first[-1].as_py().startswith("#")
    told = reading.options.format or reading.options.pattern
    return bool(told) or kind in SIGNS or not _is_table(reading, start, first, kind) or dialect.enough(start)


def _kind(first: pa.LargeStringArray) -> str | None:
    """The kind of log that most lines belong to, other than those of stack traces."""
    if len(first) and first[0].as_py().startswith(("#separator ", "#fields\t")):
        return "zeek"
    first = first.filter(~matches(first, lines.TRACE_LINE))
    for kind, signs in SIGNS.items():
        fitting = matches(first, signs)
        if kind == "syslog":
            fitting &= ~matches(first, syslog.NOT_A_HOST)
        if 2 * fitting.sum() >= max(1, len(first)):
            return kind
    timed = matches(first, f"^{lines.TIMED}")
    return "timed" if timed[:1].any() or 2 * timed.sum() >= max(1, len(first)) else None


def _layout(kind: str | None, sample: Sample) -> Layout:
    if kind in (None, "logfmt"):
        return logfmt.Logfmt() if kind else lines.Messages()
    return {"access": access.Access, "syslog": syslog.Syslog, "zeek": zeek.Zeek}.get(kind, lines.TimedMessages)(sample)


def _is_table(reading: Reading, start: bytes, first: pa.LargeStringArray, kind: str | None) -> bool:
    options = reading.options
    if options.delimiter or options.header is not None or reading.cursor.get("key", 0) < 0 or not len(first):
        return True  # so the options say, or version 0.1 has read it as one
    if kind not in (None, "timed"):
        return False
    try:
        table = dialect.sniff(reading.name, start, options)
    except SourceError:
        table = None
    names = table.names if table and table.header else []
    regular = table is not None and table.fit >= 0.6
    headed = regular and bool(names) and max(len(name.split()) for name in names) <= (4 if len(names) > 1 else 2)
    if kind == "timed":
        words = " ".join(groups(first, lines.TIMED, "message")[0]["message"].drop_null()[:50].to_pylist()).split()
        figures = 2 * sum(FIGURE.fullmatch(word) is not None for word in words) > len(words)
        under_header = headed and not matches(first[:1], f"^{lines.TIMED}").any()
        return table is not None and (under_header or not words or (regular and (figures or table.delimiter == "\t")))
    if headed or (table and regular and not names and len(table.names) > 1):
        return True
    messages = first.filter(~matches(first, lines.TRACE_LINE)).to_pylist()
    return 3 * sum(len(WORD.findall(line)) >= 3 for line in messages) <= len(messages)
