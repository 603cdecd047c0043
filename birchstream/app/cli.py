"""The `birchstream` command: its list of commands, and how each way of ending becomes an exit status."""

import functools
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from birchstream.app import startup, terminal
from birchstream.app.commands import demo, feedback, label, read, run, share
from birchstream.app.settings import naming_flags
from birchstream.errors import BirchstreamError, OptionError

WRONG_CALL, FAILURE, INTERRUPTED = 2, 1, 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"birchstream {version('birchstream')}")
        raise typer.Exit


@app.callback()
def birchstream(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Turn an event stream into clusters, anomaly groups and a history that you can query. Start with demo."""


def _guarded(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
        except BrokenPipeError:
            sys.exit(FAILURE if command is run.run else 0)  # A run that was cut short has not done its job.
        except KeyboardInterrupt:
            sys.exit(INTERRUPTED)
        except Exception as error:
            if os.environ.get("BIRCHSTREAM_TRACEBACK"):
                raise
            terminal.say(terminal.err, f"Error: {_explained(error)}", "red")
            sys.exit(WRONG_CALL if isinstance(error, OptionError) else FAILURE)
        finally:
            terminal.finish()

    return guarded


def _explained(error: Exception) -> str:
    from birchstream_connectors import SourceError

    if isinstance(error, OptionError):
        return naming_flags(str(error))
    if isinstance(error, BirchstreamError | SourceError | OSError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    return f"unexpected {type(error).__name__}: {error}. For a bug report, repeat with BIRCHSTREAM_TRACEBACK=1"


_COMMANDS: dict[str, list[Any]] = {
    "Consume a stream": [demo.demo, run.run],
    "Ask a store": [
        *(read.anomalies, read.query, read.diff, read.series, read.templates),
        *(read.changes, read.snapshots, read.rejected, read.status),
    ],
    "Tell a store": [feedback.mute, feedback.name],
    "Use a store": [label.label, share.plot, share.serve, share.merge],
}
for _panel, _commands in _COMMANDS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel)(_guarded(_command))


def main(arguments: list[str] | None = None) -> None:
    terminal.prepare()
    startup.hasten()
    # So that drafts and temporary folders are removed after SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    app(arguments, prog_name="birchstream")
