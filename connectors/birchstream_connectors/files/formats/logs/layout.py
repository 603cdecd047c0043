"""What every kind of log offers, and the ways to cut lines into fields that they share."""

from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.cells import TEXT
from birchstream_connectors.records import spans, unpack

Columns = dict[str, pa.Array]


class Sample(NamedTuple):
    lines: pa.LargeStringArray
    """The first lines of a log."""
    written: int
    """When it was last written to, in microseconds."""


class Layout:
    fault: ClassVar[str]
    """Why a line that does not fit is rejected."""
    traces = True
    """Whether a line may be followed by a stack trace."""
    free = False
    """Whether every line that does not fit belongs to the one before it."""
    comment: str | None = None

    def parse(self, lines: pa.LargeStringArray) -> tuple[Columns, np.ndarray]:
        """Columns with a row for each line, and which lines fit."""
        raise NotImplementedError


def matches(lines: pa.Array, pattern: str) -> np.ndarray:
    """For patterns in ASCII, on which bytes match faster than text and need not be valid."""
    return flags(pc.match_substring_regex(lines.view(pa.large_binary()), pattern))


def flags(values: pa.Array) -> np.ndarray:
    return values.fill_null(False).to_numpy(zero_copy_only=False, writable=True)


def groups(lines: pa.LargeStringArray, pattern: str, rest: str) -> tuple[Columns, np.ndarray]:
    """The named groups of a pattern for the start of a line, and the text after it as `rest`. Empty ones are null.

    The pattern should stop early: to find groups takes many times longer than to pass over text.
    """
    found = pc.extract_regex_span(lines.view(pa.large_binary()), f"^{pattern}(?P<{rest}>)")
    data, bounds = unpack(lines)
    columns = {}
    for name, group in zip(found.type.names, found.flatten(), strict=True):
        starts, sizes = np.zeros((2, len(lines)), np.int64)
        present = flags(group.is_valid())
        starts[present], sizes[present] = group.drop_null().flatten().to_numpy().reshape(-1, 2).T
        starts += bounds[:-1]
        columns[name] = texts_at(
            data, starts, np.where(present, bounds[1:], starts) if name == rest else starts + sizes
        )
    return columns, flags(found.is_valid())


def texts_at(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.LargeStringArray:
    """Spans that follow each other without overlapping. Empty ones are null."""
    with_gaps = spans(data, np.append(np.column_stack([starts, ends]), ends[-1:] if len(ends) else 0))
    return with_gaps.take(pa.array(np.arange(0, 2 * len(starts), 2), mask=starts == ends)).view(TEXT)


def unless(values: pa.Array, *blanks: str) -> pa.Array:
    """The values, with null for these ways to write that there is none."""
    blank = pc.is_in(values, pa.array(blanks, values.type)) if len(blanks) > 1 else pc.equal(values, blanks[0])
    return pc.if_else(blank, None, values) if blank.true_count else values


def integers(values: pa.Array, fits: np.ndarray) -> pa.Array:
    return (values if fits.all() else pc.if_else(fits, values, None)).cast(pa.int64())
