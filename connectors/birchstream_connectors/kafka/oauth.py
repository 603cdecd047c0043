"""Tokens for SASL OAUTHBEARER, from an endpoint that takes client credentials (RFC 6749, section 4.4)."""

import threading
import time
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


class Tokens(AbstractTokenProvider):
    """One token for all the connections to a cluster. While the endpoint is down, it serves until it expires."""

    def __init__(self, options: KafkaOptions) -> None:
        self._options, self._url = options, options.oauth_token_url or ""
        login = quote_plus(options.oauth_client_id or ""), quote_plus(reveal(options.oauth_client_secret))
        self._endpoint = Endpoint(self._url, options, options.oauth_ca, login)
        self._token = ""
        self._renew_at = self._expires_at = self._issued_at = float("-inf")
        self._lock = threading.Lock()

    def token(self) -> str:
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._token, life = self._ask()
                    self._issued_at, self._renew_at, self._expires_at = now, now + RENEW_AFTER * life, now + life
                except Unavailable:
                    if time.time() >= self._expires_at:
                        raise
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(pair.strip().split("=", 1) for pair in self._options.oauth_extensions.split(",") if pair)

    def refused(self, seconds: float) -> bool:
        """Forget the token, which a broker did not take. Returns whether it was issued within the last `seconds`."""
        with self._lock:
            self._renew_at = self._expires_at = float("-inf")
            return time.time() - self._issued_at <= seconds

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
