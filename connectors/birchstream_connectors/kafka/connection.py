"""One blocking connection to a broker, speaking kafka-python's protocol classes and SASL mechanisms.

Its own transport reads a socket 4 KiB at a time, taking the interpreter lock for each piece, and logs the bytes of a
login at debug level. Here a response is read straight into one buffer, and nothing is logged.
"""

import io
import socket
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from kafka import errors
from kafka.net.sasl import get_sasl_mechanism
from kafka.protocol.broker_version_data import BrokerVersionData
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest
from pydantic import SecretStr

from birchstream_connectors.kafka.address import Broker
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.source import SourceError

if TYPE_CHECKING:
    from birchstream_connectors.kafka.oauth import Tokens

MAX_RESPONSE_BYTES = 256 << 20
TLS_RECORD_TYPES = (0x15, 0x16)
PASSING = (errors.RetriableError, errors.UnknownError, errors.BrokerNotAvailableError)


class Unavailable(Exception):
    """A failure that may pass by itself."""


class Unsupported(SourceError):
    """The broker has no version of a request that we speak."""


def check(code: int, subject: str) -> None:
    """Raise for a broker's error code: `Unavailable` if asking again may help."""
    if code:
        error = errors.for_code(code)
        if issubclass(error, PASSING):
            raise Unavailable(f"{subject}: {error.message}")
        raise SourceError(f"Kafka refused {subject}: {error.message}.")


def reveal(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


def tls_context(options: KafkaOptions, authority: Path | None) -> ssl.SSLContext:
    """A context that verifies the server's certificate and name."""
    if options.tls_key and not options.tls_cert:
        raise SourceError("tls_key needs tls_cert.")
    files = f"the certificates in {authority}"
    try:
        context = ssl.create_default_context(cafile=authority)
        if authority:
            # From Python 3.13 the default refuses an authority without the extensions that plain `openssl req` omits.
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if options.tls_cert:
            files = f"tls_cert {options.tls_cert} with its key (is tls_key or tls_key_password wrong?)"
            context.load_cert_chain(options.tls_cert, options.tls_key, reveal(options.tls_key_password))
    except OSError as error:
        raise SourceError(f"Cannot load {files}: {error.strerror}") from None
    return context


class Connection:
    """Serves one thread at a time; any thread may `interrupt` it."""

    def __init__(self, broker: Broker) -> None:
        self.broker = broker
        self.active_at = time.monotonic()
        """When it was last taken into use, or received a byte."""
        self._socket: socket.socket | None = None
        self._versions: Any = None

    def open(self, options: KafkaOptions, tls: ssl.SSLContext | None, tokens: "Tokens | None", timeout: float) -> None:
        self._connect(timeout)
        try:
            if tls and self._socket:
                self._socket = secure = tls.wrap_socket(
                    self._socket, server_hostname=self.broker.host, do_handshake_on_connect=False
                )
                secure.do_handshake()
            versions = self.ask(ApiVersionsRequest(version=0)).api_keys
        except ssl.SSLCertVerificationError as error:
            raise SourceError(f"Cannot trust the broker {self.broker}: {error.verify_message} (see tls_ca).") from None
        except (ssl.SSLError, ConnectionError) as error:
            hint = "does it use TLS, and does it want a client certificate?" if tls else "does it need tls?"
            raise ConnectionError(f"{error.strerror or error} ({hint})") from None
        self._versions = BrokerVersionData(api_versions={v.api_key: (v.min_version, v.max_version) for v in versions})
        if options.sasl_mechanism:
            self._log_in(options, tokens)

    def ask(self, request: Any, timeout: float | None = None) -> Any:
        """Send a request in the newest version that both sides speak, and return the response."""
        assert self._socket
        if timeout:
            self._socket.settimeout(timeout)
        if self._versions:
            try:
                request.API_VERSION = self._versions.api_version(request)
            except errors.IncompatibleBrokerVersion:
                raise Unsupported(f"{self.broker} is not a broker of Kafka 2.1 or later.") from None
        request.with_header(client_id="birchstream")
        self._socket.sendall(request.encode(header=True, framed=True))

        prefix = self._receive(4)
        if prefix[0] in TLS_RECORD_TYPES:
            raise SourceError(f"The broker {self.broker} speaks TLS: set tls, or tls_ca.")
        if int.from_bytes(prefix) > MAX_RESPONSE_BYTES:
            raise SourceError(f"{self.broker} does not answer as a Kafka broker does.")
        body = self._receive(int.from_bytes(prefix))
        kind, head = request.header.get_response_class(), io.BytesIO(body[:1024])
        try:
            kind.parse_header(head)
            return kind.decode(body[head.tell() :])
        except Exception:
            raise SourceError(f"{self.broker} does not answer as a Kafka broker does.") from None

    def interrupt(self) -> None:
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        if self._socket:
            self._socket.close()

    def _connect(self, timeout: float) -> None:
        # Not socket.create_connection: the socket must be known while it connects, so that it can be interrupted.
        places = socket.getaddrinfo(*self.broker, type=socket.SOCK_STREAM)
        for left, (family, kind, _, _, place) in zip(range(len(places), 0, -1), places, strict=True):
            try:
                self._socket = socket.socket(family, kind)
                self._socket.settimeout(timeout)
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return self._socket.connect(place)
            except OSError:
                self.close()
                if left == 1:
                    raise

    def _receive(self, size: int) -> memoryview:
        assert self._socket
        whole = rest = memoryview(pa.allocate_buffer(size)).cast("B")  # Arrow's pool reuses its pages.
        while len(rest):
            if not (count := self._socket.recv_into(rest)):
                raise ConnectionError("it closed the connection")
            rest, self.active_at = rest[count:], time.monotonic()
        return whole

    def _log_in(self, options: KafkaOptions, tokens: "Tokens | None") -> None:
        name, token = options.sasl_mechanism, tokens.current() if tokens else None
        offer = self.ask(SaslHandshakeRequest(mechanism=name, min_version=1, max_version=1))
        if offer.error_code:
            offered = ", ".join(offer.mechanisms) or "no SASL at all"
            raise SourceError(f"The broker {self.broker} does not take {name}: it offers {offered}.")
        mechanism = get_sasl_mechanism(name)(
            sasl_mechanism=name,
            sasl_plain_username=options.sasl_username,
            sasl_plain_password=reveal(options.sasl_password),
            sasl_oauth_token_provider=token,
        )
        while not mechanism.is_done():
            answer = self.ask(SaslAuthenticateRequest(auth_bytes=mechanism.auth_bytes()))
            if tokens and token and (answer.error_code or answer.auth_bytes):
                why = bytes(answer.auth_bytes).decode(errors="replace")[:200] or "are the oauth_extensions right?"
                tokens.forget(token)
                if not token.new:
                    raise Unavailable(f"{self.broker} no longer takes the OAuth token")
                raise SourceError(f"The broker {self.broker} refused a new OAuth token: {why}")
            if answer.error_code:
                raise SourceError(f"The broker {self.broker} refused the {name} login: wrong user name or password.")
            try:
                mechanism.receive(bytes(answer.auth_bytes))
            except (ValueError, KeyError):
                raise SourceError(f"The broker {self.broker} could not prove that it knows the password.") from None
