"""The HTTP services beside a cluster, which answer in JSON: a Schema Registry, a token endpoint."""

import base64
import json
import urllib.request
from contextlib import closing
from pathlib import Path
from typing import Any

from birchstream_connectors.kafka.connection import tls_context
from birchstream_connectors.kafka.options import KafkaOptions

MAX_ANSWER_BYTES = 16 << 20


class Endpoint:
    def __init__(self, url: str, options: KafkaOptions, authority: Path | None, login: tuple[str, str] | None) -> None:
        self._url, self._timeout = url, options.broker_timeout
        self._tls = tls_context(options, authority) if url.lower().startswith("https") else None
        self._login = login and "Basic " + base64.b64encode(":".join(login).encode()).decode()

    def ask(self, path: str = "", form: str | None = None) -> dict[str, Any]:
        """GET a path, or POST a form. Raises what `urlopen` does. The login never follows a redirect."""
        request = urllib.request.Request(self._url + path, form.encode() if form else None)
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        return json_object(urllib.request.urlopen(request, timeout=self._timeout, context=self._tls))


def json_object(answer: Any) -> dict[str, Any]:
    """The body of an answer or of an `HTTPError`; empty if it is not a JSON object."""
    try:
        with closing(answer):
            body = json.loads(answer.read(MAX_ANSWER_BYTES))
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
