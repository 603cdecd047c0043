"""Tokens for SASL OAUTHBEARER, from an endpoint that takes client credentials (RFC 6749, section 4.4)."""

import threading
import time
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import quote_plus, urlencode

from kafka.net.sasl.oauth import AbstractTokenProvider

from birchstream_connectors.kafka.connection import Unavailable, reveal
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.kafka.web import Endpoint, json_object
from birchstream_connectors.source import SourceError

RENEW_AFTER = 0.8
"""The share of a token's life after which a new one is asked for."""
UNSTATED_LIFE_SECONDS = 60.0


@dataclass(frozen=True)
class Token(AbstractTokenProvider):
    """What one login presents."""

    text: str = field(repr=False)
    pairs: dict[str, str]
    new: bool
    """Whether it was issued for this login, so that asking for another would not help."""

    def token(self) -> str:
        return self.text

    def extensions(self) -> dict[str, str]:
        return self.pairs


class Tokens:
    """One token for all the connections to a cluster. While the endpoint is down, it serves until it expires."""

    def __init__(self, options: KafkaOptions) -> None:
        self._options, self._url = options, options.oauth_token_url or ""
        login = quote_plus(options.oauth_client_id or ""), quote_plus(reveal(options.oauth_client_secret))
        self._endpoint = Endpoint(self._url, options, options.oauth_ca, login)
        self._extensions = dict(pair.strip().split("=", 1) for pair in options.oauth_extensions.split(",") if pair)
        self._text = ""
        self._renew_at = self._expires_at = 0.0
        self._lock = threading.Lock()

    def current(self) -> Token:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._text, life = self._ask()
                    self._renew_at, self._expires_at = now + RENEW_AFTER * life, now + life
                    return Token(self._text, self._extensions, new=True)
                except Unavailable:
                    if time.time() >= self._expires_at:
                        raise
            return Token(self._text, self._extensions, new=False)

    def forget(self, refused: Token) -> None:
        with self._lock:
            if refused.text == self._text:
                self._renew_at = self._expires_at = 0.0

    def _ask(self) -> tuple[str, float]:
        scope = {"scope": self._options.oauth_scope} if self._options.oauth_scope else {}
        try:
            answer = self._endpoint.ask(form=urlencode({"grant_type": "client_credentials", **scope}))
        except (OSError, HTTPException) as error:
            passing = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600))
            if not isinstance(error, HTTPError) or error.code in passing:
                raise Unavailable(f"the token endpoint {self._url}: {error}") from None
            raise SourceError(
                f"The token endpoint {self._url} refused the login (HTTP {error.code},"
                f" {str(json_object(error).get('error', 'no reason'))[:60]!r}):"
                " check oauth_token_url, oauth_client_id, oauth_client_secret and oauth_scope."
            ) from None
        token, life = answer.get("access_token"), str(answer.get("expires_in"))
        if not (isinstance(token, str) and token and token.isprintable()):
            raise SourceError(f"{self._url} does not answer as an OAuth token endpoint does.")
        return token, float(life) if life.isdecimal() else UNSTATED_LIFE_SECONDS
