"""The Engine's options, declared once for Python, flags and TOML."""

import difflib
import operator
import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from birchstream.encoding.options import ColumnOptions
from birchstream.errors import OptionError
from birchstream.units.times import SECOND, duration, spelled

Method = Literal[
    "auto",
    "kmeans",
    "graph",
    "hdbscan",
    "gmm",
    "ward",
    "single",
    "complete",
    "average",
    "centroid",
    "gaac",
    "diana",
    "bisect",
    "cure",
    "chameleon",
]
Options = TypeVar("Options", bound=BaseModel)

UNSTORED = frozenset({"n_jobs", "max_rejected", "accept_loss"})
"""The options that hold for one run only."""


def _positive_count(value: Any) -> int | None:
    if isinstance(value, str) and (digits := re.fullmatch(r"([0-9_]{1,18})( ?rows)?", value.strip())):
        value = int(digits[1])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        return None
    if not 0 < operator.index(value) < 2**60:
        raise ValueError("must be at least 1" if value < 1 else "is too large")
    return operator.index(value)


def _period(value: Any) -> str:
    if (length := duration(value)) <= 0:
        raise ValueError("must be longer than zero")
    return spelled(length)


def _frame(value: Any) -> str:
    if duration(value) < SECOND:
        raise ValueError("must be at least 1s")
    return _period(value)


def _wall_clock(value: Any) -> str:
    value = f"{value:f}" if isinstance(value, int | float) else value
    return spelled(duration(f"{value}s" if isinstance(value, str) and value.replace(".", "").isdecimal() else value))


def _folder(value: Any) -> Any:
    return os.path.abspath(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else value


def _cluster_count(value: Any) -> int | str:
    if (count := value if value == "auto" else _positive_count(value)) is None:
        raise ValueError('must be a whole number or "auto"')
    return count


def _jobs(value: Any) -> Any:
    if value in (0, "0"):
        raise ValueError("must not be zero")
    return value


ClusterCount = Annotated[int | Literal["auto"], BeforeValidator(_cluster_count)]
Span = Annotated[int | str, BeforeValidator(lambda value: _positive_count(value) or _period(value))]
"""A number of rows, or a duration of event time in its one spelling."""


class EngineOptions(ColumnOptions):
    model_config = ConfigDict(frozen=True, extra="forbid")

    schema_from: Annotated[str | None, BeforeValidator(_folder)] = Field(
        None, description="A store whose columns and transforms a new store takes, so that the two can be combined."
    )
    n_clusters: ClusterCount = Field("auto", description="How many clusters to find, or auto.")
    method: Method = Field("auto", description="How leaf entries are grouped into clusters.")
    max_leaves: int = Field(2000, ge=2, le=1_000_000, description="The most leaf entries to keep. It sets the memory.")
    half_life: Span | None = Field(None, description="Old rows count half after this time (6h) or number of rows.")
    sensitivity: float = Field(1.0, gt=0, le=100, description="Above 1 flags more rows as anomalies, below 1 fewer.")
    refresh_every: Span | None = Field(
        None, description="The event time (1h) or number of rows between snapshots. By default it adapts."
    )
    checkpoint_every: Annotated[str, BeforeValidator(_wall_clock)] = Field(
        "10s", description="The wall-clock time between checkpoints."
    )
    frame: Annotated[str, BeforeValidator(_frame)] = Field("5m", description="The finest step of a window query.")
    retention: Annotated[str, BeforeValidator(_period)] | None = Field(
        None, description="Drop history older than this (90d). By default nothing is dropped."
    )
    max_rejected: float = Field(
        0.5, ge=0, le=1, description="Stop when more than this share of the last 1,000 rows is bad; 1 never stops."
    )
    accept_loss: bool = Field(
        False, description="If the last checkpoint is damaged, go back to the one before although rows are lost."
    )
    n_jobs: Annotated[int | None, BeforeValidator(_jobs)] = Field(-1, description="Threads; -1 is all cores.")


class QueryOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    n_clusters: ClusterCount | None = None
    method: Method | None = None
    snapshot: int | None = None


def parse(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """Validate options, with an error that names each wrong one. It never repeats a secret."""
    try:
        return kind(**given)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            name = str(problem["loc"][0]) if problem["loc"] else "options"
            if problem["type"] == "extra_forbidden":
                near = difflib.get_close_matches(name, kind.model_fields, 1)
                problem["msg"] = "there is no such option" + (f"; did you mean {near[0]}?" if near else "")
            problems.setdefault(name, problem["msg"].removeprefix("Value error, "))
        raise OptionError("; ".join(f"{name}: {message}" for name, message in problems.items())) from None
