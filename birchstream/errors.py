"""The errors that birchstream raises on purpose. Their messages are written for the user."""

import contextlib
from collections.abc import Iterator


class BirchstreamError(Exception):
    """A failure with a known cause."""


class OptionError(BirchstreamError, ValueError):
    """An option or argument is wrong."""


class DataError(BirchstreamError, ValueError):
    """The input cannot be used. The model is as it was before the call."""


class AllRejectedError(DataError):
    """A source ended, and not one of its rows could be used."""


class StoreError(BirchstreamError):
    """A store is missing, locked, damaged or of another format."""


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
