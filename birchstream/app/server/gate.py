"""What the API may cost: each answer is worked out once for a checkpoint, and only so many may wait."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from birchstream.app.server.workers import whole_answer

MAX_BODY_BYTES = 16 << 20
MAX_PENDING = 64
"""Different costly requests, working or waiting."""
CACHE_BYTES = 64 << 20
UPLOAD_SECONDS = 60

_CHEAP = {"/api/clusters", "/api/status", "/api/snapshots", "/api/changes"}
"""Without parameters these only read what the writer has stored, so they never wait behind a costly query."""
_UNCACHED = {"/api/state"}
_FEEDBACK = "/api/mutes", "/api/names"
"""These never wait either. Their bodies must be small, and say how long they are."""
MAX_FEEDBACK_BYTES = 64 << 10


class Gate:
    """Runs on the event loop alone, so it needs no lock, and a cached answer needs no thread."""

    def __init__(
        self, app: ASGIApp, version: Callable[[], Any], costly: Callable[[Scope, bytes], Awaitable[Response]]
    ) -> None:
        self.app, self._version_now, self._costly = app, version, costly
        self._version: Any = None
        self._answers: dict[tuple, Response] = {}
        self._bytes = 0
        self._working: dict[tuple, asyncio.Task[Response]] = {}
        self._pending = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/api/") or scope["path"] in _UNCACHED:
            return await self.app(scope, receive, send)
        if scope["path"].startswith(_FEEDBACK):
            return await (_unfit(Request(scope)) or self.app)(scope, receive, send)
        answer = await (self._cached(scope) if scope["method"] == "GET" else self._admitted(scope, receive))
        await answer(scope, receive, send)

    async def _cached(self, scope: Scope) -> Response:
        if (version := self._version_now()) != self._version:
            self._version, self._answers, self._bytes = version, {}, 0
        key = version, scope["path"], scope["query_string"]
        if key in self._answers:
            self._answers[key] = self._answers.pop(key)
            return self._answers[key]
        if key not in self._working:
            self._working[key] = asyncio.create_task(self._fill(key, scope))
        return await asyncio.shield(self._working[key])

    async def _fill(self, key: tuple, scope: Scope) -> Response:
        try:
            cheap = scope["path"] in _CHEAP and not scope["query_string"]
            answer = await (whole_answer(self.app, scope) if cheap else self._admitted(scope, None))
        finally:
            del self._working[key]
        if answer.status_code == 200 and key[0] == self._version:
            self._answers[key] = answer
            self._bytes += _size(key, answer)
            while self._bytes > CACHE_BYTES:
                oldest = next(iter(self._answers))
                self._bytes -= _size(oldest, self._answers.pop(oldest))
        return answer

    async def _admitted(self, scope: Scope, receive: Receive | None) -> Response:
        if self._pending >= MAX_PENDING:
            return JSONResponse({"detail": f"{MAX_PENDING} queries are waiting already"}, 503, {"Retry-After": "1"})
        self._pending += 1
        try:
            body = await asyncio.wait_for(_body(Request(scope, receive)), UPLOAD_SECONDS) if receive else b""
            if body is None:
                return JSONResponse({"detail": f"body: larger than {MAX_BODY_BYTES >> 20} MiB"}, 413)
            return await self._costly(scope, body)
        except (TimeoutError, ClientDisconnect):
            return JSONResponse({"detail": f"body: it did not arrive within {UPLOAD_SECONDS} s"}, 408)
        finally:
            self._pending -= 1


def _unfit(request: Request) -> Response | None:
    if "transfer-encoding" in request.headers:
        return JSONResponse({"detail": "body: send it with a Content-Length"}, 411)
    if int(request.headers.get("content-length", 0)) > MAX_FEEDBACK_BYTES:
        return JSONResponse({"detail": f"body: larger than {MAX_FEEDBACK_BYTES >> 10} KiB"}, 413)
    return None


async def _body(request: Request) -> bytes | None:
    """None if it is too large."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > MAX_BODY_BYTES:
            return None
    return bytes(body)


def _size(key: tuple, answer: Response) -> int:
    return len(answer.body) + len(key[2]) + 1000
