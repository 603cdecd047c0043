"""Where alerts go, as users write it. A URL may hold a secret anywhere after its host, so no message repeats one."""

import hashlib
import math
import os
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, urlsplit

from birchstream.errors import OptionError

_SERVICES = {"": "webhook", "slack+": "slack", "alertmanager+": "alertmanager"}
_WEB = re.compile(r"(slack\+|alertmanager\+|)(https?://.*)", re.IGNORECASE | re.DOTALL)
_EVENTS = ("opened", "closed")


@dataclass(frozen=True)
class Target:
    kind: str
    """`webhook`, `slack`, `alertmanager`, `kafka`, or `file`, which includes `-`."""
    place: str = field(repr=False)
    """The path or URL, without the service's prefix and the settings."""
    closings: bool
    min_severity: float | None = None

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Read a path or URL, which may end in settings such as `#min_severity=3&events=opened,closed`."""
        place, mark, settings = text.rpartition("#")
        if not mark or ("://" not in text and not settings.startswith(("min_severity=", "events="))):
            place, settings = text, ""
        if web := _WEB.fullmatch(place.strip()):
            kind, place = _SERVICES[web[1].lower()], _checked_url("alerts", web[2])
        elif place.startswith("kafka://"):
            kind = "kafka"
        elif place and (place.startswith("file://") or not re.search(r"://|https?:", place)):
            kind = "file"
        else:
            raise OptionError(
                "alerts: write a file, -, or a URL that starts with kafka://, http(s)://, slack+https:// "
                "or alertmanager+http(s)://"
            )
        given = dict(parse_qsl(settings, keep_blank_values=True))
        if given.keys() - {"min_severity", "events"}:
            raise OptionError("alerts: only min_severity= and events= may follow #. Write a # in a password as %23")
        events = set(given.get("events", "opened,closed" if web else "opened").split(","))
        if events not in ({"opened"}, set(_EVENTS)):
            raise OptionError("alerts: write events=opened or events=opened,closed")
        return cls(
            kind, place, "closed" in events, severity(given["min_severity"]) if "min_severity" in given else None
        )

    @property
    def shown(self) -> str:
        """What messages call it."""
        if self.kind in ("file", "kafka"):
            return "standard output" if self.place == "-" else self.place
        return f"the {self.kind} at {urlsplit(self.place).netloc.rpartition('@')[2]}"

    @property
    def name(self) -> str:
        """What the store calls it. Its 16 bits of hash tell a few targets apart, and cannot give a secret away."""
        url = urlsplit(self.place) if self.kind in _SERVICES.values() else None
        place = f"{url.hostname}:{url.port}{url.path}" if url else self.place
        return f"{self.kind} {hashlib.sha256(os.fsencode(place)).hexdigest()[:4]}"


def severity(value: str | float) -> float:
    try:
        if 0 <= float(value) < math.inf:
            return float(value)
    except ValueError:
        pass
    raise OptionError("min_severity: write a number. An incident that just raises an alert has a severity of 1")


def page_address(link: str) -> str:
    """The dashboard's address, to which an incident's fragment can be added."""
    url = urlsplit(_checked_url("link", link))
    if url.username is not None or url.query or url.fragment:
        raise OptionError("link: every alert carries this address, so it may hold no login, query or token")
    return url.geturl().rstrip("/") + "/"


def _checked_url(option: str, text: str) -> str:
    try:
        url = urlsplit(text)
        # An @ after the host is most likely a password with a slash in it, whose start would be taken for the host.
        unclear = "@" in url.path and url.port is not None and url.username is None
        if (
            url.scheme in ("http", "https")
            and url.hostname
            and url.port != 0
            and not (unclear or re.search(r"\s", text))
        ):
            url.hostname.encode("idna")
            return text
    except ValueError:
        pass
    raise OptionError(
        f"{option}: a URL is malformed. Check its host and port, and percent-encode its password and spaces"
    )
