"""The routes that give what the commands give."""

from typing import Annotated

import pyarrow.compute as pc
from fastapi import APIRouter, Query, Request, Response

from birchstream.app import answers
from birchstream.app.server import parameters as given
from birchstream.app.server.memo import Memo
from birchstream.app.server.responses import as_response

_ROWS_AT_ONCE = 8192
"""A row of one field is encoded to the store's whole width, so a small body can stand for a large matrix."""
_ROWS_SCHEMA = {"schema": {"type": "array", "items": {"type": "object"}}}
_ROWS_BODY = {"requestBody": {"required": True, "content": {"application/json": _ROWS_SCHEMA}}}


def router(memo: Memo) -> APIRouter:
    routes, store = APIRouter(prefix="/api", tags=["queries"]), memo.store

    @routes.get("/clusters")
    def clusters(asked: Annotated[given.Question, Query()]) -> Response:
        """The latest clusters, one snapshot's, or those of the events in a window."""
        return as_response(answers.clusters(memo.clusters(**asked.options())))

    @routes.get("/anomalies")
    def anomalies(asked: Annotated[given.Groups, Query()]) -> Response:
        """The anomaly groups with a row in the window, oldest first."""
        groups = store.anomalies(asked.start, asked.end, where=asked.values)
        if asked.limit:
            groups = groups.take(pc.sort_indices(groups["last_seen"])[-asked.limit :].sort())
        return as_response(answers.plain(groups))

    @routes.get("/anomalies/{id}/rows")
    def anomaly_rows(id: int, _: Annotated[given.Nothing, Query()]) -> Response:
        """A group's stored rows, as they arrived."""
        return as_response(store.anomaly_rows(answers.group(store, id)["id"]))

    @routes.get("/templates")
    def templates(_: Annotated[given.Nothing, Query()]) -> Response:
        """The templates of the text columns, the commonest first."""
        return as_response(answers.plain(store.templates()))

    @routes.get("/series")
    def series(asked: Annotated[given.Steps, Query()]) -> Response:
        """The number of rows and each measure's mean over time, for the stream or one key value."""
        return as_response(answers.plain(store.series(asked.start, asked.end, where=asked.values, step=asked.step)))

    @routes.get("/changes")
    def changes(asked: Annotated[given.Window, Query()]) -> Response:
        """The births, splits, merges and ends of clusters."""
        return as_response(answers.plain(store.changes(asked.start, asked.end)))

    @routes.get("/snapshots")
    def snapshots(_: Annotated[given.Nothing, Query()]) -> Response:
        """The scheduled refreshes that are still kept."""
        return as_response(answers.plain(store.snapshots()))

    @routes.get("/status")
    def status(_: Annotated[given.Nothing, Query()]) -> Response:
        """Counts of rows, the columns' roles, and the source positions."""
        return as_response(answers.plain(store.status()))

    @routes.get("/diff")
    def diff(asked: Annotated[given.Comparison, Query()]) -> Response:
        """The clusters, values, templates and measures that changed between two windows or snapshots."""
        sides = answers.side("before", asked.before), answers.side("after", asked.after)
        old, new = (memo.clusters(**side, **asked.options()) for side in sides)
        return as_response(answers.plain(new.diff(old)))

    @routes.post("/predict", openapi_extra=_ROWS_BODY)
    async def predict(asked: Annotated[given.Question, Query()], request: Request) -> Response:
        """Each row's `cluster` (-1 is noise) and `score`, or nulls and a `reason`. Nothing is learned."""
        if not (rows := given.rows_of(await request.body())):
            return as_response([])
        label, starts = memo.labeller(**asked.options()), range(0, len(rows), _ROWS_AT_ONCE)
        found = [row for start in starts for row in label(rows[start : start + _ROWS_AT_ONCE]).to_pylist()]
        bad = [place for place, row in enumerate(found) if row["cluster"] is None][:_ROWS_AT_ONCE]
        if bad and (encoder := memo.clusters().encoder):
            refused = encoder.encode_all([rows[place] for place in bad])
            reasons = [reason for encoded, _ in refused for reason in encoded.reasons.to_pylist()]
            for place, reason in zip(bad, reasons, strict=False) if len(reasons) == len(bad) else ():
                found[place]["reason"] = reason
        return as_response(found)

    return routes
