"""`birchstream mute` and `birchstream name`. Both work while a run writes the store."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import birchstream
from birchstream.app.flags import Json, Where
from birchstream.app.terminal import out, say, show_json, show_table
from birchstream.errors import OptionError

Store = Annotated[Path, typer.Argument(metavar="DIR", help="A store.")]


def mute(
    store: Store,
    where: Where = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="Incidents that blame this column.")] = None,
    kind: Annotated[
        Literal["unusual", "shift", "surge", "drop", "silence"] | None, typer.Option(help="Incidents of this kind.")
    ] = None,
    expected: Annotated[
        int | None, typer.Option("--expected", "--id", metavar="ID", help="This group, and later ones like it.")
    ] = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="DURATION", help="Such as 2h. Without it, for good.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever reads the list.")] = "",
    undo: Annotated[int | None, typer.Option(metavar="N", help="End the mute with this number.")] = None,
    json: Json = False,
) -> None:
    """Silence alerts. Muted incidents are still recorded. With no flags, list the mutes in force."""
    from birchstream.app import answers

    adding = bool(where or column or kind or note) or expected is not None or duration is not None
    if undo is not None and adding:
        raise OptionError("--undo goes with no other flag.")
    opened = birchstream.open(store)
    feedback = answers.feedback(opened)
    if adding:
        values = answers.pairs(where)
        made = answers.add_mute(
            opened, values, column=column, kind=kind, expected=expected, duration=duration, note=note
        )
        return show_json(answers.mute(made)) if json else say(out, f"Mute {made.id}: {made}")
    if undo is not None:
        feedback.unmute(undo)
    mutes = feedback.mutes()
    if json:
        show_json([answers.mute(each) for each in mutes])
    elif undo is not None:
        say(out, f"Ended mute {undo}.")
    elif mutes:
        show_table(out, [">mute", " silences"], [[str(each.id), str(each)] for each in mutes])
    else:
        say(out, "No mutes.")


def name(
    store: Store,
    cluster: Annotated[int | None, typer.Argument(metavar="ID", help="A cluster's id, as `query` shows it.")] = None,
    text: Annotated[str | None, typer.Argument(metavar="NAME", help="Its new name.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Give the cluster its automatic name back.")] = False,
    json: Json = False,
) -> None:
    """Name a cluster. With only a store, list the names that were given."""
    from birchstream.app import answers

    if (cluster is not None) != (text is not None or undo) or (text is not None and undo):
        raise OptionError("Write `birchstream name DIR ID NAME`, or `birchstream name DIR ID --undo`.")
    opened = birchstream.open(store)
    if cluster is not None:
        answers.name_cluster(opened, cluster, text)
    names = answers.names(opened)
    if json:
        show_json(names)
    elif names:
        show_table(out, [">cluster", " name"], [[str(each["id"]), each["name"]] for each in names])
    else:
        say(out, "No cluster has been given a name.")
