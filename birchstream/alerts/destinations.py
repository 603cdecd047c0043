"""Each kind of destination, and the form in which it takes an alert."""

import html
import re
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from birchstream.alerts.posting import DeliveryError, Endpoint
from birchstream.alerts.targets import Target
from birchstream.store.outbox import Alert
from birchstream.units.times import iso
from birchstream_connectors import Sink, SourceError, open_sink
from birchstream_connectors.options import SourceOptions


class Destination:
    """Its methods return once the alerts have arrived, or raise DeliveryError."""

    resend_seconds: float | None = None
    """How often it must hear that an incident is still open, if it must."""

    def send(self, alert: Alert, opening: Alert) -> None:
        """`opening` is the alert that opened the same incident."""
        raise NotImplementedError

    def resend(self, incidents: list[tuple[Alert, Alert]]) -> None:
        """Each open incident as it is now, with its opening."""
        raise NotImplementedError

    def close(self) -> None:
        """Give up whatever is under way."""


class Lines(Destination):
    """A file, standard output or a topic. It is opened at once, so that a wrong name fails before the first alert."""

    def __init__(self, place: str, options: SourceOptions | None) -> None:
        self._place, self._options = place, options
        self._sink: Sink | None = None
        self._write([])

    def send(self, alert: Alert, opening: Alert) -> None:
        try:
            self._write([alert])
        except SourceError as error:
            self.close()  # A sink that has failed stays failed.
            raise DeliveryError(str(error).rstrip(".")) from None

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink:
            sink.__exit__(DeliveryError, None, None)

    def _write(self, alerts: list[Alert]) -> None:
        self._sink = sink = self._sink or open_sink(self._place, self._options)
        sink.send(alerts)
        sink.flush()


class Webhook(Destination):
    def __init__(self, url: str) -> None:
        self._endpoint = Endpoint(url)

    def send(self, alert: Alert, opening: Alert) -> None:
        self._endpoint.post(alert, alert["key"])


class Slack(Webhook):
    """An incoming webhook. Users' values go only where Slack reads no markup, and with its three escapes."""

    def send(self, alert: Alert, opening: Alert) -> None:
        title = f"Incident {alert['id']} {alert['event']}, severity {alert['severity']:.1f}"
        message = html.escape(alert["message"], quote=False)
        heading = f"<{html.escape(alert['link'], quote=False)}|{title}>" if "link" in alert else title
        light = ":red_circle:" if alert["event"] == "opened" else ":white_check_mark:"
        texts = (
            {"type": "mrkdwn", "text": f"{light} *{heading}*", "verbatim": True},
            {"type": "plain_text", "text": message, "emoji": False},
        )
        blocks = [{"type": "section", "text": text} for text in texts]
        as_text = {"mrkdwn": False, "parse": "none", "unfurl_links": False, "unfurl_media": False}
        self._endpoint.post({"text": f"{title}: {message}", "blocks": blocks} | as_text)


class Alertmanager(Destination):
    """Prometheus Alertmanager's API, version 2. It knows an alert by its labels, so those come from the opening."""

    resend_seconds = 30.0
    _PATH = "/api/v2/alerts"
    _VALID_FOR = timedelta(minutes=5)
    _RESERVED = re.compile(r"(alertname|kind|incident|key|severity)$|[\d_]|$")

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix(self._PATH) + self._PATH
        self._endpoint = Endpoint(parts._replace(path=path).geturl())

    def send(self, alert: Alert, opening: Alert) -> None:
        self.resend([(alert, opening)])

    def resend(self, incidents: list[tuple[Alert, Alert]]) -> None:
        self._endpoint.post([self._postable(alert, opening) for alert, opening in incidents])

    def _postable(self, alert: Alert, opening: Alert) -> dict[str, Any]:
        """Alertmanager goes by the wall clock, and the stream's time may be far from that."""
        now = datetime.now(UTC)
        return {
            "labels": self._labels(opening),
            "annotations": {"summary": alert["message"], "severity": f"{alert['severity']:.1f}"},
            "startsAt": iso(min(now, datetime.fromisoformat(opening["opened_at"]))),
            "endsAt": iso(now + self._VALID_FOR if alert["event"] == "opened" else now),
        } | ({"generatorURL": alert["link"]} if "link" in alert else {})

    def _labels(self, opening: Alert) -> dict[str, str]:
        values: dict[str, list[str]] = {}
        for item in opening["where"]:
            name = re.sub(r"\W", "_", item["column"], flags=re.ASCII)
            values.setdefault(f"column_{name}" if self._RESERVED.match(name) else name, []).append(item["value"])
        ours = {
            "alertname": "birchstream",
            "kind": opening["kind"],
            "incident": str(opening["id"]),
            "key": opening["key"],
        }
        return {name: ", ".join(each) for name, each in values.items()} | ours


def open_destination(target: Target, options: SourceOptions | None) -> Destination:
    service = {"webhook": Webhook, "slack": Slack, "alertmanager": Alertmanager}.get(target.kind)
    return service(target.place) if service else Lines(target.place, options)
