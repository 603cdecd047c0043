"""Optional libraries."""

import contextlib
from collections.abc import Iterator

from birchstream.errors import BirchstreamError


class MissingExtraError(BirchstreamError, ImportError):
    """A feature needs libraries that are not installed."""


@contextlib.contextmanager
def needs(extra: str) -> Iterator[None]:
    """Around the imports of an extra's libraries: if one is missing, the error says how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("birchstream"):
            raise
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the {extra} extra. In a clone of birchstream, run: "
            f'pip install ".[{extra}]" (or: uv sync --extra {extra})'
        ) from None
