"""The errors that birchstream raises on purpose. Their messages are written for the user."""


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
