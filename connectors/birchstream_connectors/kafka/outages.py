"""Telling the user of a server that does not answer."""

import logging
import time

WARN_EVERY_SECONDS = 30.0

log = logging.getLogger("birchstream")


class Outage:
    """Warns when something stops answering, now and then while that lasts, and when it is back."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._since: float | None = None
        self._warned: float | None = None

    def note(self, error: Exception) -> None:
        now = time.monotonic()
        self._since = self._since or now
        # A change of leader passes within a moment, and is no news.
        if now - self._since > 1 and (self._warned is None or now - self._warned > WARN_EVERY_SECONDS):
            log.warning("%s is unavailable (%s). Retrying.", self._name, error)
            self._warned = now

    def end(self) -> None:
        if self._warned:
            log.warning("%s is available again.", self._name)
        self._since = self._warned = None
