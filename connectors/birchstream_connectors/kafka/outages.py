"""Telling the user of a server that does not answer."""

import logging
import time

WARN_EVERY_SECONDS = 30.0

log = logging.getLogger("birchstream")


class Outage:
    """Warns when something stops answering, now and then while that lasts, and when it is back."""

    def __init__(self, name: str, grace: float = 1.0) -> None:
        """A failure that passes within `grace` seconds, such as a change of leader, is no news."""
        self._name, self._grace = name, grace
        self._since: float | None = None
        self._warned: float | None = None
        self.trouble: str | None = None

    def note(self, error: object) -> None:
        now = time.monotonic()
        self._since = self._since or now
        if now - self._since >= self._grace:
            self.trouble = f"{self._name} is unavailable ({error})."
            if self._warned is None or now - self._warned > WARN_EVERY_SECONDS:
                log.warning("%s Retrying.", self.trouble)
                self._warned = now

    def end(self) -> None:
        if self._warned:
            log.warning("%s is available again.", self._name)
        self._since = self._warned = self.trouble = None
