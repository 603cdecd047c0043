"""The command line's options, and their values: from flags, the environment and a TOML file."""

import csv
import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, SecretStr

from birchstream.encoding.options import ColumnOptions
from birchstream.errors import OptionError
from birchstream.options import EngineOptions
from birchstream_connectors.kafka.options import KafkaOptions
from birchstream_connectors.options import SourceOptions

HOST, PORT = "127.0.0.1", 8000
WHOLE_ITEMS = {"alerts"}
"""The lists whose items may hold commas."""


class RunOptions(BaseModel):
    """Where a run happens, and where its results go."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    store: str | None = Field(None, min_length=1, description="The store's folder. If it exists, the run resumes.")
    alerts: tuple[str, ...] = Field(
        (),
        description="Send alerts to a file, to -, or to a kafka://, http(s)://, slack+https:// or "
        "alertmanager+http(s):// URL. It may be repeated.",
    )
    min_severity: float = Field(0, ge=0, allow_inf_nan=False, description="Send only alerts of at least this severity.")
    link: str | None = Field(None, description="The dashboard's address, for the link in each alert.")
    serve: bool = Field(False, description="Also serve the dashboard, until Ctrl-C.")
    host: str = Field(HOST, description="The dashboard's address. Any but loopback needs BIRCHSTREAM_TOKEN.")
    port: int = Field(PORT, ge=0, le=65535, description="The dashboard's port; 0 takes a free one.")
    token: SecretStr | None = Field(None, description="The token that the dashboard requires.")
    labelled: str | None = Field(
        None, description="Add each row with its cluster, score and group to a file, a folder/, - or a kafka:// topic."
    )
    dask: str | None = Field(None, description="Share the work on Dask: a scheduler's address, or local.")
    shards: int | None = Field(None, ge=1, description="The shards of a new store on Dask. By default one a worker.")


PANELS: dict[type[BaseModel], str] = {
    RunOptions: "Run",
    ColumnOptions: "Columns",
    EngineOptions: "Clusters and history",
    KafkaOptions: "Kafka",
    SourceOptions: "Files",
}
"""A field is listed under the first of these that has it."""
FIELDS = {name: field for model in PANELS for name, field in model.model_fields.items()}


def flag(name: str) -> str:
    return "--clusters" if name == "n_clusters" else "--" + name.replace("_", "-")


def is_secret(name: str) -> bool:
    return SecretStr in kinds_of(FIELDS[name].annotation)


def given(flags: dict[str, Any], config: Path | None, *models: type[BaseModel]) -> list[dict[str, Any]]:
    """For each model, only the options that the user set: by a flag, else in the environment, else in the file."""
    options = _from_file(config) if config else {}
    for name in (*KafkaOptions.model_fields, "alerts", "token"):
        if value := os.environ.get(f"BIRCHSTREAM_{name.upper()}"):
            options[name] = value.split() if name in WHOLE_ITEMS else value
    options |= {name: value for name, value in flags.items() if value is not None}
    for name, value in options.items():
        if isinstance(value, str) or flags.get(name) is not None:
            options[name] = _structured(name, value)
    return [{name: value for name, value in options.items() if name in model.model_fields} for model in models]


def split(texts: Iterable[str]) -> list[str]:
    """The items of comma-separated lists. One that holds a comma goes in double quotes."""
    return [item for row in csv.reader("\n".join(texts).splitlines(), skipinitialspace=True) for item in row if item]


def naming_flags(message: str) -> str:
    """An error about options, with each one's flag beside its name."""

    def both(found: re.Match) -> str:
        return f"{found[0]} ({flag(found[0])})" if found[0] in FIELDS and not is_secret(found[0]) else found[0]

    return re.sub(r"(?:^|(?<=; ))\w+(?=: )", both, message)


def kinds_of(annotation: Any) -> Iterator[Any]:
    """A type and all those inside it."""
    yield get_origin(annotation) or annotation
    if get_origin(annotation) is not Literal:
        for inner in get_args(annotation):
            yield from kinds_of(inner)


def _structured(name: str, value: Any) -> Any:
    kinds = set(kinds_of(FIELDS[name].annotation))
    if not kinds & {list, tuple, dict}:
        return value
    items = [value] if isinstance(value, str) else value
    if name in WHOLE_ITEMS:
        return items
    items = split(items)
    if dict not in kinds:
        return items
    if not all("=" in item for item in items):
        raise OptionError(f"{name}: write pairs, such as port=category,bytes=log")
    return dict(item.rsplit("=", 1) for item in items)


def _from_file(path: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise OptionError(f"cannot read the config file {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise OptionError(f"{path} is not valid TOML: {error}") from None
    names = {key: name for name in FIELDS for key in (name, flag(name)[2:])}
    options = {}
    for key, value in document.items():
        if key not in names:
            hint = "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(key, FIELDS, 1))
            hint = "; options go at the top, in no section" if isinstance(value, dict) else hint
            raise OptionError(f"{path}: there is no option {key!r}{hint}")
        if names[key] in options:
            raise OptionError(f"{path}: {names[key]} is set twice")
        options[names[key]] = value
    return options
