"""A log's lines as records: each line that fits its layout, with the stack trace that follows it."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.cells import TEXT, joined
from birchstream_connectors.files.formats.logs.layout import Layout, flags, matches, texts_at
from birchstream_connectors.files.formats.logs.lines import TRACE_LINE
from birchstream_connectors.files.text import Parsed, Text, line_bounds
from birchstream_connectors.limits import CHUNK_ROWS, MAX_RECORD_BYTES
from birchstream_connectors.records import NOT_UTF8, TOO_LONG, not_utf8, spans


def parse(layout: Layout, text: Text, window: bytes, final: bool) -> Parsed | None:
    bounds = line_bounds(window, final)
    if len(bounds) == 1:
        return None
    raws = spans(window, bounds)
    reasons = dict.fromkeys(not_utf8(raws), NOT_UTF8)
    reasons |= dict.fromkeys(np.flatnonzero(np.diff(bounds) > MAX_RECORD_BYTES).tolist(), TOO_LONG)
    broken = np.isin(np.arange(len(raws)), list(reasons))
    lines = pc.ascii_rtrim((pc.if_else(broken, b"", raws) if reasons else raws).view(TEXT), "\r\n")
    columns, fits = layout.parse(lines)
    fits &= ~broken
    heads = np.flatnonzero(_starts_record(layout, lines, fits, broken))

    n_lines = len(lines)
    if layout.traces and len(heads) and not (text.dry and bounds[-1] == len(window)):
        n_lines, heads = int(heads[-1]), heads[:-1]  # the last record's trace may still be to come
        if not n_lines and len(bounds) > CHUNK_ROWS:
            n_lines, heads = len(lines), np.zeros(1, np.int64)
        elif not n_lines:
            return None
    ends = np.append(heads[1:], n_lines)[: len(heads)] if layout.traces else heads + 1
    good, bad = heads[fits[heads]], heads[~fits[heads]]
    table = pa.table(columns if len(good) else {})
    if len(good) and len(good) != len(lines):
        table = table[: len(good)] if good[-1] == len(good) - 1 else table.take(good)
    data = np.frombuffer(window, np.uint8)
    if (ends[fits[heads]] > good + 1).any():
        table = _with_traces(table, texts_at(data, bounds[good + 1], bounds[ends[fits[heads]]]))
    rejected = texts_at(data, bounds[bad], bounds[ends[~fits[heads]]]).view(pa.large_binary())
    why = [reasons.get(line, layout.fault) for line in bad.tolist()]
    size = int(bounds[n_lines])
    return Parsed(size, n_lines - (window[size - 1] != ord("\n")), table, good, bad, why, rejected)


def _starts_record(layout: Layout, lines: pa.LargeStringArray, fits: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """Lines that fit do; and those that do not, unless they are blank, comments or part of a trace."""
    others = np.flatnonzero(~fits & ~broken)
    starts, texts = np.ones(len(lines), bool), lines.take(others)
    skipped = matches(texts, rf"^\s*$|^{layout.comment}" if layout.comment else r"^\s*$")
    starts[others[skipped]] = False
    if layout.traces:
        indented = np.zeros(len(lines) + 2, bool)
        indented[others + 1] = matches(texts, r"^\s+\S")
        in_trace = layout.free | matches(texts, TRACE_LINE) | indented[others + 2]
        first = others[~skipped][:1]
        starts[others[in_trace]] = False
        starts[first] |= ~starts[: first.sum()].any()  # it has no line to belong to
    return starts


def _with_traces(table: pa.Table, traces: pa.LargeStringArray) -> pa.Table:
    traces = pc.replace_substring(pc.ascii_rtrim_whitespace(traces), "\r\n", "\n")
    present = flags(pc.not_equal(traces, ""))
    if not present.any():
        return table
    if "message" not in table.schema.names or table["message"].type not in (pa.string(), TEXT):
        return table.append_column("trace", pc.if_else(present, traces, None))
    message = table["message"].cast(TEXT)
    whole = pc.if_else(present, joined(message.fill_null(""), traces, separator="\n"), message)
    return table.set_column(table.schema.get_field_index("message"), "message", whole)
