"""The regular expression that a user gives for the lines of a log."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from birchstream_connectors.source import SourceError

_UNNAMED_GROUP = re.compile(r"(\\.|\[\^?\]?(?:\\.|\[:\w+:\]|[^]])*\])|\((?!\?)")


def checked(pattern: str) -> str:
    """The pattern as Arrow takes it, with no groups but the named ones."""
    pattern = _UNNAMED_GROUP.sub(lambda found: found[1] or "(?:", pattern)
    try:
        names = pc.extract_regex(pa.array([""]), pattern).type.names
    except pa.ArrowInvalid as error:
        raise SourceError(f"--pattern is not a regular expression in the syntax of RE2: {error}") from None
    if not names or len(set(names)) < len(names):
        raise SourceError("--pattern needs groups with distinct names, such as (?P<message>.*), to make columns of")
    return pattern
