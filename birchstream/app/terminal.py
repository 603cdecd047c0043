"""Writing to the terminal. Whatever may come from users' data is shown as text, never as markup or control codes."""

import logging
import math
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit. Without a reader of the progress the work goes on; without one of the answer it ends."""
        self.quiet = True
        if not self.stderr:
            raise BrokenPipeError


out, err = (_Console(stderr=stderr, markup=False, emoji=False, highlight=False) for stderr in (False, True))


def printable(value: Any, most: int | None = None) -> str:
    """One line of at most about `most` characters, with escapes for those that a terminal would act on."""
    text = str(value)
    if most and len(text) > most:
        text = text[: most - 3] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(console: Console, text: str = "", style: str = "") -> None:
    """Print one line, whole, so that it can be searched for."""
    console.print(Text(printable(text), style), soft_wrap=True)


def show_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[str | list[str]]]) -> None:
    """A header that starts with > is for numbers, and one with = never wraps. A cell that is a list has lines."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        justify = "right" if header[0] == ">" else "left"
        table.add_column(printable(header[1:], 40), justify=justify, no_wrap=header[0] in ">=", overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        table.add_row(*(Text("\n".join(map(printable, cell if isinstance(cell, list) else [cell]))) for cell in row))
    console.print(table)


def show_json(answer: Any) -> None:
    from birchstream.app.answers import dumps

    print(dumps(answer, 2 if sys.stdout.isatty() else None), flush=True)


def number(value: float | None, beside: float | None = None) -> str:
    """Three digits, or as many as tell it from the value `beside` it."""
    if value is None:
        return "-"
    digits = 3
    if value and beside is not None and (gap := abs(value - beside)):
        digits = min(15, max(3, 2 + math.ceil(math.log10(abs(value)) - math.log10(gap))))
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"


def share(value: float) -> str:
    if 0 < value < 0.001 or 0.999 < value < 1 - 1e-9:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:.1%}" if 1e-9 < value < 0.1 or 0.99 < value < 1 - 1e-9 else f"{value:.0%}"


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def moment(time: str | None) -> str:
    """An ISO time in UTC, to the second."""
    return "-" if time is None else time[:19] + "Z"


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        serious = record.levelno >= logging.WARNING
        say(err, "Warning: " * serious + record.getMessage(), "yellow" if serious else "dim")


def prepare() -> None:
    """Send warnings and logs to standard error as plain lines, and let no character be fatal to print."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for name in ("birchstream", "birchstream_connectors"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Lines()], False
        logger.setLevel(logging.INFO)
    warnings.showwarning = lambda message, *_, **__: say(err, f"Warning: {message}", "yellow")
