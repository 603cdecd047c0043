"""The routes that list, set and undo mutes and the names of clusters. No other route writes."""

from fastapi import APIRouter, Response

from birchstream.app import answers
from birchstream.app.server import parameters as given
from birchstream.app.server.responses import as_response
from birchstream.query.reader import Store


def router(store: Store) -> APIRouter:
    routes = APIRouter(prefix="/api", tags=["mutes and names"])

    @routes.get("/mutes")
    def mutes() -> Response:
        """The mutes in force."""
        return as_response([answers.mute(each) for each in answers.feedback(store).mutes()])

    @routes.post("/mutes")
    def mute(asked: given.NewMute) -> Response:
        """Silence the incidents that meet all of these conditions. They are still recorded."""
        return as_response(answers.mute(answers.add_mute(store, **asked.model_dump())))

    @routes.delete("/mutes/{id}")
    def unmute(id: int) -> Response:
        """End a mute, and list the others."""
        answers.feedback(store).unmute(id)
        return mutes()

    @routes.get("/names")
    def names() -> Response:
        """The names that people have given to clusters."""
        return as_response(answers.names(store))

    @routes.put("/names/{id}")
    def name(id: int, asked: given.NewName) -> Response:
        """Name a cluster, and list the names."""
        answers.name_cluster(store, id, asked.name)
        return names()

    @routes.delete("/names/{id}")
    def unname(id: int) -> Response:
        """Give a cluster its automatic name back, and list the names."""
        answers.name_cluster(store, id, None)
        return names()

    return routes
