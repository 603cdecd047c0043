"""The routes. Each is a plain function of the newest checkpoint; `gate.py` caches and limits them."""

import asyncio
import contextlib
import importlib.metadata
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import pyarrow.compute as pc
from fastapi import APIRouter, FastAPI, Query, Request, Response, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic_core import to_json

from birchstream.app import answers
from birchstream.app.server import parameters as given
from birchstream.app.server import watch
from birchstream.app.server.gate import Gate
from birchstream.app.server.guard import Guard
from birchstream.app.server.memo import Memo
from birchstream.app.server.workers import Workers
from birchstream.errors import BirchstreamError, DataError, OptionError
from birchstream.query.reader import Store
from birchstream.views.choice import choice
from birchstream.views.dendrogram import dendrogram
from birchstream.views.plane import plane
from birchstream.views.profiles import profiles

_STATIC = Path(__file__).with_name("static")
_ROWS_AT_ONCE = 8192
"""A row of one field is encoded to the store's whole width, so a small body can stand for a large matrix."""
_ROWS_SCHEMA = {"schema": {"type": "array", "items": {"type": "object"}}}
_ROWS_BODY = {"requestBody": {"required": True, "content": {"application/json": _ROWS_SCHEMA}}}


def application(store: Store, *, token: str | None = None, local: bool = True) -> FastAPI:
    """The ASGI application. Unless it is `local`, it takes any Host header."""
    memo, workers = Memo(store), Workers(_worker_application, *store.paths)

    def load_kernels() -> None:
        with contextlib.suppress(BirchstreamError, OSError):
            answers.clusters(memo.clusters())

    @contextlib.asynccontextmanager
    async def warmed(_: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().run_in_executor(None, load_kernels)
        starting = asyncio.create_task(workers.start("/api/profiles"))
        yield
        starting.cancel()

    version = importlib.metadata.version("birchstream")
    app = FastAPI(title="birchstream", version=version, docs_url=None, redoc_url=None, lifespan=warmed)

    @app.get("/healthz", tags=["monitoring"])
    async def healthz() -> Response:
        """Whether the server is up. It needs no token."""
        return _json({"status": "ok"})

    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    # This only tells the OpenAPI page to ask for the token. The guard is what checks it.
    _add_routes(app, store, memo, [Security(HTTPBearer(auto_error=False))] if token else [])
    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_middleware(Gate, version=store.version, costly=workers.answer)
    app.add_middleware(Guard, token=token, local=local)
    return app


def _worker_application(*paths: Path) -> FastAPI:
    app, store = FastAPI(), Store(*paths)
    _add_routes(app, store, Memo(store), [])
    return app


def _add_routes(app: FastAPI, store: Store, memo: Memo, dependencies: list) -> None:
    app.include_router(_queries(store, memo), prefix="/api", tags=["queries"], dependencies=dependencies)
    app.include_router(_views(store, memo), prefix="/api", tags=["views"], dependencies=dependencies)
    app.include_router(_monitoring(memo), tags=["monitoring"], dependencies=dependencies)
    app.add_exception_handler(RequestValidationError, _bad_parameters)
    app.add_exception_handler(BirchstreamError, _known_failure)
    app.add_exception_handler(OSError, _known_failure)


def _queries(store: Store, memo: Memo) -> APIRouter:
    router = APIRouter()

    @router.get("/clusters")
    def clusters(asked: Annotated[given.Question, Query()]) -> Response:
        """The latest clusters, one snapshot's, or those of the events in a window."""
        return _json(answers.clusters(memo.clusters(**asked.options())))

    @router.get("/anomalies")
    def anomalies(asked: Annotated[given.Groups, Query()]) -> Response:
        """The anomaly groups with a row in the window, oldest first."""
        groups = store.anomalies(asked.start, asked.end)
        if asked.limit:
            groups = groups.take(pc.sort_indices(groups["last_seen"])[-asked.limit :].sort())
        return _json(answers.plain(groups))

    @router.get("/changes")
    def changes(asked: Annotated[given.Window, Query()]) -> Response:
        """The births, splits, merges and ends of clusters."""
        return _json(answers.plain(store.changes(asked.start, asked.end)))

    @router.get("/snapshots")
    def snapshots(_: Annotated[given.Nothing, Query()]) -> Response:
        """The scheduled refreshes that are still kept."""
        return _json(answers.plain(store.snapshots()))

    @router.get("/status")
    def status(_: Annotated[given.Nothing, Query()]) -> Response:
        """Counts of rows, the columns' roles, and the source positions."""
        return _json(answers.plain(store.status()))

    @router.get("/diff")
    def diff(asked: Annotated[given.Comparison, Query()]) -> Response:
        """The clusters that are new, gone, grown, shrunk or moved between two windows or snapshots."""
        sides = answers.side("before", asked.before), answers.side("after", asked.after)
        old, new = (memo.clusters(**side, **asked.options()) for side in sides)
        return _json(answers.plain(new.diff(old)))

    @router.post("/predict", openapi_extra=_ROWS_BODY)
    async def predict(asked: Annotated[given.Question, Query()], request: Request) -> Response:
        """Each row's `cluster` (-1 is noise) and `score`, both null for a bad row. Nothing is learned."""
        if not (rows := given.rows_of(await request.body())):
            return _json([])
        label, starts = memo.labeller(**asked.options()), range(0, len(rows), _ROWS_AT_ONCE)
        return _json([row for start in starts for row in label(rows[start : start + _ROWS_AT_ONCE]).to_pylist()])

    return router


def _views(store: Store, memo: Memo) -> APIRouter:
    router = APIRouter()

    @router.get("/profiles")
    def get_profiles(asked: Annotated[given.Question, Query()]) -> Response:
        """The clusters, each with its colour and what sets it apart."""
        return _json(profiles(memo.clusters(**asked.options())))

    @router.get("/map")
    def get_map(asked: Annotated[given.Axes, Query()]) -> Response:
        """The leaf entries in two dimensions."""
        return _json(plane(memo.clusters(**asked.options()), asked.x, asked.y))

    @router.get("/dendrogram")
    def get_dendrogram(asked: Annotated[given.Tree, Query()]) -> Response:
        """The top of the hierarchy over the leaf entries, with a linkage in SciPy's format."""
        return _json(dendrogram(memo.clusters(**asked.options()), asked.leaves))

    @router.get("/choice")
    def get_choice(asked: Annotated[given.Question, Query()]) -> Response:
        """The curve from which the number of clusters is chosen."""
        return _json(choice(memo.clusters(**asked.options())))

    @router.get("/timeline")
    def get_timeline(asked: Annotated[given.Period, Query()]) -> Response:
        """The rows of each step of time under the latest clusters, and the largest anomaly groups."""
        return _json(store.timeline(**asked.options()))

    return router


def _monitoring(memo: Memo) -> APIRouter:
    router = APIRouter()

    @router.get("/api/state")
    def state() -> Response:
        """Whether the store is empty, warming up, live, stalled or closed, with its main counts."""
        return _json(watch.state(memo.facts()))

    @router.get("/metrics")
    def metrics() -> Response:
        """The same in Prometheus' text format."""
        return Response(generate_latest(watch.Metrics(memo)), media_type=CONTENT_TYPE_LATEST)

    return router


def _json(value: Any) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), media_type="application/json")


def _bad_parameters(_: Request, error: Any) -> Response:
    problems: dict[str, str] = {}
    for problem in error.errors():
        unknown = problem["type"] == "extra_forbidden"
        message = "there is no such parameter" if unknown else problem["msg"].removeprefix("Value error, ")
        problems.setdefault(str(problem["loc"][:2][-1]), message)
    return JSONResponse({"detail": "; ".join(f"{name}: {message}" for name, message in problems.items())}, 400)


def _known_failure(_: Request, error: Exception) -> Response:
    code = 400 if isinstance(error, OptionError) else 409 if isinstance(error, DataError) else 503
    return JSONResponse({"detail": str(error)}, code)
