"""Looks schemas up in a Schema Registry."""

import base64
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode
from uuid import UUID

import pyarrow as pa

from birchstream_connectors.kafka.avro import AvroDecoder
from birchstream_connectors.kafka.connection import reveal
from birchstream_connectors.kafka.decoded import refused
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.outages import Outage
from birchstream_connectors.kafka.web import Endpoint, json_object
from birchstream_connectors.records import Decoded
from birchstream_connectors.source import SourceError

RETRY_SECONDS = 0.5
MAX_REFERENCES = 500
MAX_ID = 2**31 - 1
NOT_UNDERSTOOD = (400, 404, 405, 422, 501)

Decode = Callable[[pa.LargeBinaryArray], Decoded]
Entry = dict[str, Any]


class _Unclear(Exception):
    """An answer that is neither a schema nor the registry's word that it has none."""


class Registry:
    """A registry that is down holds the stream up. Only one that answers, and lacks a schema, rejects a message."""

    def __init__(self, options: KafkaOptions, closed: threading.Event) -> None:
        self._options, self._closed = options, closed
        self._url = (options.schema_registry or "").rstrip("/")
        login = (options.registry_username, reveal(options.registry_password)) if options.registry_username else None
        self._endpoint = Endpoint(self._url + "/", options, options.registry_ca, login)
        self._decoders: dict[tuple[bytes, str], Decode | None] = {}
        self._lock = threading.Lock()
        self.outage = Outage(f"The Schema Registry at {self._url}")
        self._answered = False

    def decoder(self, prefix: bytes, topic: str) -> Decode | None:
        """How to read a topic's values behind this prefix; None if they are JSON."""
        with self._lock:
            if (prefix, topic) not in self._decoders:
                name = UUID(bytes=prefix[1:]) if prefix[0] else int.from_bytes(prefix[1:])
                for path, query in _places(name, topic):
                    if entry := self._get(path, query):
                        break
                else:
                    return partial(refused, f"marked with the schema {name}, which the Schema Registry does not have")
                self._decoders[prefix, topic] = self._understand(entry, name, path, query)
            return self._decoders[prefix, topic]

    def _understand(self, entry: Entry, name: object, path: str, query: dict[str, str]) -> Decode | None:
        kind = entry.get("schemaType", "AVRO")
        if kind == "JSON":
            return None
        if kind == "PROTOBUF":
            return self._protobuf(name, path, query)
        if kind != "AVRO":
            return partial(refused, f"{kind} (schema {name}), which is not supported")
        try:
            return AvroDecoder(*(text for _, text in self._with_references("", entry, {}, set()))).decode
        except ValueError as error:
            return partial(refused, f"Avro whose schema {name} cannot be used: {error}")

    def _protobuf(self, name: object, path: str, query: dict[str, str]) -> Decode:
        from birchstream_connectors.kafka.protobuf import MessageTypes

        form = {"format": "serialized"}
        try:
            entry = self._get(path, query | form) or {"schema": "?"}
            texts = self._with_references("registered.proto", entry, form, set())
            files = [(file, base64.b64decode(text, validate=True)) for file, text in texts]
        except ValueError:
            raise SourceError(
                f"The Schema Registry at {self._url} cannot give the Protobuf schema {name} as a descriptor"
                " (format=serialized). Give protobuf_schema in place of schema_registry."
            ) from None
        try:
            return MessageTypes.registered(files).decode
        except ValueError as error:
            return partial(refused, f"Protobuf whose schema {name} cannot be used: {error}")

    def _with_references(self, name: str, entry: Entry, form: dict[str, str], seen: set[str]) -> list[tuple[str, str]]:
        """The schema's name and text, after those of the schemas that it depends on, which share its context."""
        texts, context = [], re.match(r":\.[^:]*:|", entry.get("subject") or "")
        for reference in entry.get("references") or ():
            subject = reference["subject"]
            subject = context[0] + subject if context and not subject.startswith(":.") else subject
            path = f"subjects/{quote(subject, safe='')}/versions/{int(reference['version'])}"
            if path not in seen and len(seen) < MAX_REFERENCES:
                seen.add(path)
                if (found := self._get(path, {"deleted": "true", **form})) is None:
                    raise SourceError(f"The Schema Registry lacks {subject!r}, which a schema refers to.")
                texts += self._with_references(reference["name"], found, form, seen)
        return [*texts, (name, entry["schema"])]

    def _get(self, path: str, query: dict[str, str]) -> Entry | None:
        """An older registry has no path for GUIDs, and says so as a wrong URL would. A plain question tells which."""
        path += f"?{urlencode(query)}" if query else ""
        with suppress(_Unclear):
            return self._patiently(path)
        try:
            self._patiently(f"schemas/ids/{MAX_ID}")
        except _Unclear:
            raise SourceError(f"{self._url} does not answer as a Schema Registry does.") from None
        with suppress(_Unclear):
            return self._patiently(path)
        return None

    def _patiently(self, path: str) -> Entry | None:
        deadline = time.monotonic() + self._options.broker_timeout
        while True:
            try:
                entry = self._ask(path)
            except (OSError, HTTPException) as error:
                self.outage.note(error)
                if (not self._answered and time.monotonic() > deadline) or self._closed.wait(RETRY_SECONDS):
                    raise SourceError(f"Cannot reach the Schema Registry at {self._url}: {error}") from None
            else:
                self._answered = True
                self.outage.end()
                return entry

    def _ask(self, path: str) -> Entry | None:
        try:
            if isinstance((entry := self._endpoint.ask(path)).get("schema"), str):
                return entry
        except HTTPError as error:
            code = json_object(error).get("error_code")
            if error.code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise SourceError(
                    f"The Schema Registry at {self._url} refused the login (HTTP {error.code}):"
                    " check registry_username and registry_password."
                ) from None
            if error.code not in NOT_UNDERSTOOD:
                raise
            if code in range(40400, 40500):  # The registry's own codes for what it lacks.
                return None
        raise _Unclear


def _places(name: UUID | int, topic: str) -> list[tuple[str, dict[str, str]]]:
    """Where to ask for a schema. Each context has its own ids, and the topic's subject tells which is meant."""
    if isinstance(name, UUID):
        return [(f"schemas/guids/{name}", {})]
    return [(f"schemas/ids/{name}", query) for query in ({"subject": f"{topic}-value"}, {}) if name <= MAX_ID]
