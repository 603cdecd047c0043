"""Looks schemas up in a Schema Registry."""

import base64
import json
import threading
import time
import urllib.request
from http import HTTPStatus
from http.client import HTTPException
from typing import Any, NamedTuple
from urllib.error import HTTPError
from urllib.parse import quote
from uuid import UUID

from birchstream_connectors.kafka.avro import AvroDecoder
from birchstream_connectors.kafka.connection import reveal, tls_context
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.source import SourceError

RETRY_SECONDS = 0.5
MAX_ANSWER_BYTES = 16 << 20
MAX_REFERENCES = 500


class Schema(NamedTuple):
    """How to read the values behind one prefix: as Avro, not at all, or else as JSON."""

    avro: AvroDecoder | None = None
    refusal: str | None = None


class Registry:
    """A registry that is down holds the stream up. Only its word that it lacks a schema rejects a message."""

    def __init__(self, options: KafkaOptions, closed: threading.Event) -> None:
        self._options, self._closed = options, closed
        self._url = (options.schema_registry or "").rstrip("/")
        self._tls = tls_context(options, options.registry_ca) if self._url.lower().startswith("https") else None
        self._schemas: dict[bytes, Schema] = {}
        self._lock = threading.Lock()
        self._outage = Outage(f"The Schema Registry at {self._url}")
        self._answered = False

    def schema(self, prefix: bytes) -> Schema:
        with self._lock:
            if prefix not in self._schemas:
                kind, name = ("guids", UUID(bytes=prefix[1:])) if prefix[0] else ("ids", int.from_bytes(prefix[1:]))
                if (entry := self._get(f"schemas/{kind}/{name}")) is None:
                    return Schema(refusal=f"marked with the schema {name}, which the Schema Registry does not have")
                self._schemas[prefix] = self._understand(entry, name)
            return self._schemas[prefix]

    def _understand(self, entry: dict[str, Any], name: object) -> Schema:
        kind = entry.get("schemaType", "AVRO")
        if kind == "JSON":
            return Schema()
        if kind != "AVRO":
            return Schema(refusal=f"{kind.title()} (schema {name}), which is not supported")
        try:
            return Schema(AvroDecoder(*self._with_references(entry, set())))
        except ValueError as error:
            return Schema(refusal=f"Avro whose schema {name} cannot be used: {error}")

    def _with_references(self, entry: dict[str, Any], seen: set[str]) -> list[str]:
        """The schema's text, after those of the schemas that it depends on."""
        texts = []
        for reference in entry.get("references") or ():
            path = f"subjects/{quote(reference['subject'], safe='')}/versions/{int(reference['version'])}?deleted=true"
            if path not in seen and len(seen) < MAX_REFERENCES:
                seen.add(path)
                if (found := self._get(path)) is None:
                    raise SourceError(f"The Schema Registry lacks {reference['subject']!r}, which a schema refers to.")
                texts += self._with_references(found, seen)
        return [*texts, entry["schema"]]

    def _get(self, path: str) -> dict[str, Any] | None:
        request = urllib.request.Request(f"{self._url}/{path}")
        if self._options.registry_username:
            login = f"{self._options.registry_username}:{reveal(self._options.registry_password)}"
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(login.encode()).decode())
        deadline = time.monotonic() + self._options.broker_timeout
        while True:
            try:
                entry = self._ask(request)
            except (OSError, HTTPException) as error:
                self._outage.note(error)
                if (not self._answered and time.monotonic() > deadline) or self._closed.wait(RETRY_SECONDS):
                    raise SourceError(f"Cannot reach the Schema Registry at {self._url}: {error}") from None
            else:
                self._answered = True
                self._outage.end()
                return entry

    def _ask(self, request: urllib.request.Request) -> dict[str, Any] | None:
        try:
            with urllib.request.urlopen(request, timeout=self._options.broker_timeout, context=self._tls) as answer:
                entry = _parse(answer)
            if isinstance(entry.get("schema"), str):
                return entry
        except HTTPError as error:
            with error:
                if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise SourceError(
                        f"The Schema Registry at {self._url} refused the login (HTTP {error.code}):"
                        " check registry_username and registry_password."
                    ) from None
                if error.code != HTTPStatus.NOT_FOUND:
                    raise
                # The registry's own codes are 404xx. A bare 404 comes from a wrong URL or a proxy.
                if _parse(error).get("error_code") in range(40400, 40500):
                    return None
        raise SourceError(f"{self._url} does not answer as a Schema Registry does.")


def _parse(answer: Any) -> dict[str, Any]:
    try:
        body = json.loads(answer.read(MAX_ANSWER_BYTES))
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}
