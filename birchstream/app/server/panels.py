"""The routes that feed the dashboard's panels."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from birchstream.app import answers
from birchstream.app.server import parameters as given
from birchstream.app.server.comparison import comparison
from birchstream.app.server.memo import Memo
from birchstream.app.server.responses import as_response
from birchstream.views import incidents
from birchstream.views.choice import choice
from birchstream.views.courses import courses
from birchstream.views.dendrogram import dendrogram
from birchstream.views.plane import plane
from birchstream.views.profiles import profiles
from birchstream.views.timeline import marks, volume


def router(memo: Memo) -> APIRouter:
    routes, store = APIRouter(prefix="/api", tags=["views"]), memo.store

    @routes.get("/incidents")
    def get_incidents(asked: Annotated[given.Ranking, Query()]) -> Response:
        """The anomaly groups in brief: the open ones first, and then by severity."""
        groups = store.anomalies(asked.start, asked.end, where=asked.values)
        return as_response(incidents.ranked(groups, asked.kind, asked.state, asked.min_severity, asked.limit))

    @routes.get("/incidents/{id}")
    def get_incident(id: int, _: Annotated[given.Nothing, Query()]) -> Response:
        """One group, with its stored rows, and its series against their usual bands."""
        group, status = answers.group(store, id), memo.facts()["status"]
        keys = [column["name"] for column in status["columns"] if column["role"] in answers.KEY_ROLES]
        charts = courses(group, store.series, keys) if answers.is_timed(status) else []
        return as_response(incidents.told(group) | {"charts": charts, "keys": keys, "rows": store.anomaly_rows(id)})

    @routes.get("/comparison")
    def get_comparison(asked: Annotated[given.Against, Query()]) -> Response:
        """What changed in a window, against an earlier period."""
        return as_response(comparison(memo, asked))

    @routes.get("/profiles")
    def get_profiles(asked: Annotated[given.Question, Query()]) -> Response:
        """The clusters, each with its colour and what sets it apart."""
        return as_response(profiles(memo.clusters(**asked.options())) | {"given": answers.names(store)})

    @routes.get("/map")
    def get_map(asked: Annotated[given.Axes, Query()]) -> Response:
        """The leaf entries in two dimensions."""
        return as_response(plane(memo.clusters(**asked.options()), asked.x, asked.y))

    @routes.get("/dendrogram")
    def get_dendrogram(asked: Annotated[given.Tree, Query()]) -> Response:
        """The top of the hierarchy over the leaf entries, with a linkage in SciPy's format."""
        return as_response(dendrogram(memo.clusters(**asked.options()), asked.leaves))

    @routes.get("/choice")
    def get_choice(asked: Annotated[given.Question, Query()]) -> Response:
        """The curve from which the number of clusters is chosen."""
        return as_response(choice(memo.clusters(**asked.options())))

    @routes.get("/timeline")
    def get_timeline(asked: Annotated[given.Timeline, Query()]) -> Response:
        """The rows of each step of time under some clusters, and the most severe anomaly groups."""
        whose: dict[str, Any] = asked.options() | {"start": None, "end": None} | answers.side("under", asked.under)
        return as_response(store.timeline(asked.start, asked.end, under=memo.clusters(**whose), where=asked.values))

    @routes.get("/volume")
    def get_volume(asked: Annotated[given.Selection, Query()]) -> Response:
        """A timeline of all rows as one series, in finer steps. Where no series is kept, the timeline itself."""
        start, end, where = asked.start, asked.end, asked.values
        has_series = answers.is_timed(memo.facts()["status"]) and len(where) < 2
        if has_series and (found := volume(store.series(start, end, where=where)))["series"]:
            return as_response(found | marks(store.anomalies(start, end, where=where)))
        return as_response(store.timeline(start, end, under=memo.clusters(where=where, overview=True), where=where))

    return routes
