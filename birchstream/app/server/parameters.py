"""The API's parameters and request body, with their limits."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field
from pydantic_core import from_json

from birchstream.anomaly.table import KINDS
from birchstream.app.answers import pairs
from birchstream.errors import OptionError
from birchstream.options import ClusterCount, Method
from birchstream.units.times import instant
from birchstream.views.dendrogram import MOST_LEAVES

MAX_CLUSTERS = 1000
MAX_INCIDENTS = 5000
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
Text = Annotated[str, Field(max_length=1000)]
Kind = Annotated[str, Field(pattern=f"^({'|'.join(KINDS)})$")] | None
Count = Annotated[ClusterCount, AfterValidator(_bounded)] | None


class Nothing(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Window(Nothing):
    start: Time = Field(None, description="ISO 8601, or a duration before the stream's clock such as -1h.")
    end: Time = Field(None, description="Likewise; the window stops before it.")


class Filter(Nothing):
    where: list[str] = Field([], max_length=10, description="COLUMN=VALUE: only the rows with this value.")

    @property
    def values(self) -> dict[str, str | None]:
        return pairs(self.where)


class Selection(Filter, Window):
    pass


class Groups(Selection):
    limit: int | None = Field(None, ge=1, le=2**31, description="Only this many, the last to be seen.")


class Ranking(Selection):
    kind: Kind = None
    state: Literal["open", "closed", "muted"] | None = None
    min_severity: float = Field(0, allow_inf_nan=False)
    limit: int = Field(50, ge=1, le=MAX_INCIDENTS)


class Steps(Selection):
    step: Text | None = Field(None, description="The length of a step, such as 1h.")


class Against(Selection):
    against: Side | None = Field(
        None, description="A time earlier such as 1d, START/END, or a snapshot's number. By default, just before."
    )


class Grouping(Filter):
    n_clusters: Count = Field(None, description="Cluster again into this many, or auto.")
    clusters: Count = Field(None, description="The same, under the command line's name.")
    method: Method | None = Field(None, description="Cluster again by this method.")

    def options(self) -> dict[str, Any]:
        """The arguments of `Memo.clusters`."""
        given = self.model_dump(include={"start", "end", "snapshot", "method", "overview", "inside"})
        return given | {"n_clusters": self.n_clusters or self.clusters, "where": self.values}


class Period(Grouping, Window):
    overview: bool = Field(False, description="If there are many clusters, join them into about twenty groups.")
    inside: list[int] = Field([], max_length=10, description="The parts of this cluster. Repeat it to go deeper.")


class Timeline(Period):
    under: Side | None = Field(None, description="Count under the clusters of this START/END or snapshot.")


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


class NewMute(Nothing):
    where: dict[Text, Text] = Field({}, description="Incidents in the rows with these key values.")
    column: Text | None = Field(None, description="Incidents that blame this column.")
    kind: Kind = None
    expected: int | None = Field(None, description="Instead: this group, and later ones like it.")
    duration: Text | None = Field(None, description="Such as 2h. Without it, for good.")
    note: Text = ""


class NewName(Nothing):
    name: Text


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
