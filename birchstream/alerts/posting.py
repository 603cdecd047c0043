"""One HTTP POST of JSON, whose failures name their cause and never the URL."""

import base64
import contextlib
import json
import ssl
import time
import urllib.request
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException, responses
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit

TIMEOUT_SECONDS = 10.0
_LONGEST_WAIT = 3600.0
_ABOUT_THE_BODY = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)


class DeliveryError(Exception):
    """`wait` is the pause in seconds that the server asked for. `refused` says that it objects to this one alert."""

    def __init__(self, cause: str, wait: float = 0.0, refused: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.refused = wait, refused


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following a redirect would turn the POST into a GET, whose success would lose the alert."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Endpoint:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")
        path, query = (quote(part, safe="%/?:@!$&'()*+,;=") for part in (parts.path, parts.query))
        self._url = parts._replace(netloc=host, path=path, query=query).geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": "birchstream"}
        if login:
            pair = unquote_to_bytes(login if ":" in login else login + ":")
            self._headers["Authorization"] = "Basic " + base64.b64encode(pair).decode()
        self._opener = urllib.request.build_opener(_NoRedirects)

    def post(self, body: Any, key: str | None = None) -> None:
        """Raises DeliveryError unless the answer is 2xx. An answer's text may quote the request, so it is not read."""
        headers = self._headers | ({"Idempotency-Key": key} if key else {})
        request = urllib.request.Request(self._url, json.dumps(body).encode(), headers)
        try:
            self._opener.open(request, timeout=TIMEOUT_SECONDS).close()
        except HTTPError as answer:
            with answer:
                cause = f"it answered {answer.code} {responses.get(answer.code, '')}".strip()
                wait = _retry_after(answer.headers.get("Retry-After", ""))
                raise DeliveryError(cause, wait, answer.code in _ABOUT_THE_BODY) from None
        except (OSError, HTTPException, ValueError) as error:
            raise DeliveryError(_cause(error.reason if isinstance(error, URLError) else error)) from None


def _retry_after(header: str) -> float:
    """The header is a number of seconds or a date."""
    with contextlib.suppress(ValueError, OverflowError):
        seconds = float(header) if header[:1].isdigit() and " " not in header.strip() else None
        seconds = parsedate_to_datetime(header).timestamp() - time.time() if seconds is None else seconds
        return min(_LONGEST_WAIT, max(0.0, seconds))
    return 0.0


def _cause(error: object) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer within {TIMEOUT_SECONDS:g} s"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); SSL_CERT_FILE names an authority of your own"
    return getattr(error, "strerror", None) or f"the exchange broke off ({type(error).__name__})"
