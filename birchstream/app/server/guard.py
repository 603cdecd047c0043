"""Who may ask, and what a browser may do with the answer."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
]
_PUBLIC = re.compile(r"/|/docs|/openapi\.json|/healthz|/static/.*")
"""These hold nothing of a store, and a browser has to load them before it can send a token."""
_HOST = re.compile(r"(?:\[([0-9a-fA-F:]+)\]|([^:]+))(?::[0-9]+)?")


def is_loopback(host: str) -> bool:
    """By the name alone: whoever owns any other name can point it at this machine."""
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """A `local` server answers only to loopback names, which stops DNS rebinding. Any other relies on its token."""

    def __init__(self, app: ASGIApp, token: str | None, local: bool) -> None:
        self.app, self._token, self._local = app, token, local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        public = bool(_PUBLIC.fullmatch(scope["path"]))
        added = [*_HEADERS, (b"cache-control", b"no-cache" if public else b"no-store")]

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *added]}
            await send(message)

        await (self._refusal(scope, public) or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope, public: bool) -> Response | None:
        headers = Headers(scope=scope)
        host = _HOST.fullmatch(headers.get("host", ""))
        if self._local and not (host and is_loopback(host[1] or host[2])):
            return JSONResponse({"detail": "Host: this server answers only to localhost and loopback addresses"}, 400)
        if public:
            return None
        if headers.get("sec-fetch-site") == "cross-site" and headers.get("sec-fetch-dest") != "document":
            return JSONResponse({"detail": "Pages of other sites may not query this server"}, 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if self._token and not (
            scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), self._token.encode())
        ):
            detail = "Authorization: send the server's token as 'Bearer TOKEN'"
            return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})
        writes = scope["method"] not in ("GET", "HEAD") and scope["path"] != "/api/predict"
        if writes and not (self._token or _same_origin(headers)):
            detail = "A write needs a token, which this server does not have, or must come from its own page"
            return JSONResponse({"detail": detail}, 403)
        return None


def _same_origin(headers: Headers) -> bool:
    """A browser sets these headers itself. Without TLS it sends only Origin, which names the proxy if there is one."""
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = headers.get("origin", "").partition("://")[2]
    return bool(origin) and origin in (headers.get("host"), headers.get("x-forwarded-host"))
