"""Writing to the terminal. Whatever may come from users' data is shown as text, never as markup or control codes."""

import logging
import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from birchstream.units.digits import number

Rows = list[dict[str, Any]]

_PIPE_WIDTH = 120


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


def show_table(console: Console, headers: Sequence[str], rows: Iterable[Sequence[Sequence[str]]]) -> None:
    """A header starts with > for numbers, = for text kept whole, or a space. A cell that is a list has lines."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header in headers:
        kind, title = header[0], printable(header[1:], 40)
        table.add_column(title, justify="right" if kind == ">" else "left", no_wrap=kind in ">=", overflow="fold")
    for row in rows:
        table.add_row(*(Text("\n".join(map(printable, [cell] if isinstance(cell, str) else cell))) for cell in row))
    lines = [Text.assemble(*((part.text, part.style or "") for part in line)) for line in console.render_lines(table)]
    for line in lines:
        line.rstrip()
    console.print(Text("\n").join(lines), soft_wrap=True)


def show_json(answer: Any) -> None:
    from birchstream.app.answers import dumps

    print(dumps(answer, 2 if sys.stdout.isatty() else None), flush=True)


def counted(count: float, noun: str) -> str:
    return f"{number(count)} {noun}{'' if count == 1 else 's'}"


def moment(time: str | None) -> str:
    """An ISO time in UTC, to the second."""
    return "-" if time is None else time[:19] + "Z"


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        serious = record.levelno >= logging.WARNING
        cause = f" ({record.exc_info[1]!r})" if record.exc_info else ""
        say(err, "Warning: " * serious + record.getMessage().strip() + cause, "yellow" if serious else "dim")


def prepare() -> None:
    """Send warnings and logs to standard error as plain lines, and let no character be fatal to print."""
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for console in (out, err):
        if not console.is_terminal and "COLUMNS" not in os.environ:
            console.width = _PIPE_WIDTH
    for name in ("birchstream", "birchstream_connectors"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [_Lines()], False
        logger.setLevel(logging.INFO)
    logging.lastResort = _Lines(logging.WARNING)
    warnings.showwarning = lambda message, *_, **__: say(err, f"Warning: {message}", "yellow")


def finish() -> None:
    """Drop the output that cannot be written, or Python would try again on its way out, and complain."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
