"""Typer's flags, made from the pydantic models that declare the options."""

import inspect
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from birchstream.app.settings import FIELDS, PANELS, WHOLE_ITEMS, flag, is_secret, kinds_of

Config = Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Read options from a file. Flags override it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]
Where = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only the rows with this value. It may be repeated.")
]


def with_flags(*models: type[BaseModel]) -> Callable[[Callable], Callable]:
    """Give a command's `**flags` a flag for each field but the secrets, which a process list would show."""

    def decorate(command: Callable) -> Callable:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        made = [_parameter(name, FIELDS[name]) for name in _names(models) if not is_secret(name)]
        command.__signature__ = inspect.Signature(own + made)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in own + made}
        return command

    return decorate


def _names(models: Iterable[type[BaseModel]]) -> list[str]:
    return [name for name in FIELDS if any(name in model.model_fields for model in models)]


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay text, so that the model alone decides what is valid."""
    kinds, names, text = set(kinds_of(field.annotation)), flag(name), field.description or ""
    kind: Any = str
    metavar = "N" if kinds & {int, float} and str not in kinds else "PATH" if Path in kinds else "TEXT"
    if bool in kinds:
        kind, names = bool, names if field.default is False else f"{names}/--no-{names[2:]}"
    elif name in WHOLE_ITEMS:
        kind, metavar = list[str], "TARGET"
    elif kinds & {list, tuple, dict}:
        kind, metavar = list[str], "A=X,B=Y" if dict in kinds else "A,B"
    for choice in (field.annotation, *get_args(field.annotation)):
        if kind is str and get_origin(choice) is Literal and not all(each in text for each in get_args(choice)):
            text += f" One of: {' | '.join(get_args(choice))}."
    if field.default:
        text += f" Default: {field.default}."
    panel = next(title for model, title in PANELS.items() if name in model.model_fields)
    option = typer.Option(names, help=text, metavar=None if kind is bool else metavar, rich_help_panel=panel)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind | None, option]
    )
