"""The options that say how a table's columns are read."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Role = Literal["numeric", "log", "boolean", "category", "text", "vector", "context"]
Names = Annotated[list[str], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class ColumnOptions(BaseModel):
    """Which columns to use, and how. A struct's name stands for all of its fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    time: str | None = Field(
        default=None, description="The column of event times. By default a column that clearly is one."
    )
    features: Names | None = Field(
        default=None, description="The columns to cluster on. By default all but ids, prose and timestamps."
    )
    ignore: Names = Field(default=[], description="Columns to leave out of every file, answer and alert.")
    weight: str | None = Field(default=None, description="A column of positive row weights.")
    roles: dict[str, Role] = Field(
        default={},
        description="Roles in place of the inferred ones: numeric, log, boolean, category, text, vector or context.",
    )
    scale: Literal["auto", "none"] = Field(
        default="auto", description="auto scales columns and tames heavy tails; none takes values as they are."
    )
    metric: Literal["euclidean", "cosine", "correlation"] = Field(
        default="euclidean", description="How rows are compared. Under cosine and correlation no column is scaled."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark of numbers that arrive as text. By default inferred."
    )
    time_format: str | None = Field(
        default=None,
        description="How event times are written: a pattern such as '%d/%m/%Y %H:%M', s, ms, us or ns since 1970, "
        "or serial for a spreadsheet's days.",
    )
