"""The API's parameters and request body, with their limits."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import from_json

from birchstream.errors import OptionError
from birchstream.options import ClusterCount, Method
from birchstream.units.times import instant
from birchstream.views.dendrogram import MOST_LEAVES

MAX_CLUSTERS = 1000
MAX_CELLS = 1 << 22
"""Rows times distinct fields in one body."""


def _time(text: str) -> str:
    instant(text, 0)
    return text


def _side(text: str) -> str:
    for edge in text.split("/") if "/" in text else ():
        instant(edge or "now", 0)
    return text


def _bounded(count: Any) -> Any:
    if count != "auto" and count > MAX_CLUSTERS:
        raise ValueError(f"must be at most {MAX_CLUSTERS:,}")
    return count


Time = Annotated[str, Field(max_length=100), AfterValidator(_time)] | None
Side = Annotated[str, Field(max_length=201), AfterValidator(_side)]
Count = Annotated[ClusterCount, AfterValidator(_bounded)] | None


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Window(Nothing):
    start: Time = Field(None, description="ISO 8601, or a duration before the stream's clock such as -1h.")
    end: Time = Field(None, description="Likewise; the window stops before it.")


class Groups(Window):
    limit: int | None = Field(None, ge=1, le=2**31, description="Only this many, the last to be seen.")


class Grouping(Nothing):
    n_clusters: Count = Field(None, description="Cluster again into this many, or auto.")
    clusters: Count = Field(None, description="The same, under the command line's name.")
    method: Method | None = Field(None, description="Cluster again by this method.")

    def options(self) -> dict[str, Any]:
        """The arguments of `Store.clusters`."""
        given = self.model_dump(include={"start", "end", "snapshot", "method"})
        return given | {"n_clusters": self.n_clusters or self.clusters}


class Period(Grouping, Window):
    pass


class Question(Period):
    snapshot: int | None = Field(None, description="A snapshot's number, instead of a window.")


class Comparison(Grouping):
    before: Side = Field(description="START/END, of which either may be left out, or a snapshot's number.")
    after: Side | None = Field(None, description="Likewise. By default, the latest clusters.")


class Axes(Question):
    x: str | None = Field(None, description="A numeric column. By default, a principal axis.")
    y: str | None = Field(None, description="Likewise.")


class Tree(Question):
    leaves: int | None = Field(None, ge=1, le=MOST_LEAVES, description="How many branches to show.")


def rows_of(body: bytes) -> list[dict[str, Any]]:
    """The rows of a list of objects, of `{"rows": [...]}`, or of one object."""
    try:
        rows = from_json(body)
    except ValueError as error:
        raise OptionError(f"body: not valid JSON: {error}") from None
    if isinstance(rows, dict):
        rows = rows["rows"] if list(rows) == ["rows"] and isinstance(rows["rows"], list) else [rows]
    if not isinstance(rows, list) or not set(map(type, rows)) <= {dict}:
        raise OptionError("body: must be a JSON list with an object for each row")
    if len(rows) * max(len(set().union(*rows)), 4) > MAX_CELLS:
        raise OptionError(f"body: rows times distinct fields must be at most {MAX_CELLS:,}; send fewer rows at a time")
    return rows
