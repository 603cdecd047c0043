"""Reading history that was stored under an earlier layout of the columns.

When a field is taken up or a role changes, the stored frames and snapshots are not rewritten. Each gets the fact
`layout`, a key of the checkpoint's `layouts`, and is translated to today's layout whenever it is read.
"""

import functools
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from birchstream.store.packing import unpack
from birchstream.store.parts import Checkpoint, Part

if TYPE_CHECKING:
    from birchstream.encoding import Encoder
    from birchstream.history.summary import Summary

_OF_FEATURES = ("frames", "snapshot", "latest")


def encoder_of(checkpoint: Checkpoint) -> "Encoder":
    """The checkpoint's encoder, with the names and templates that it remembers."""
    from birchstream.encoding import Encoder  # It loads numba, which some questions do without.

    memory = checkpoint.of_kind("memory")
    return Encoder.from_state(checkpoint.facts["encoder"], unpack(memory[0].table()) if memory else None)


def in_current_layout(checkpoint: Checkpoint) -> Checkpoint:
    if not (layouts := checkpoint.facts["layouts"]):
        return checkpoint
    return Checkpoint(checkpoint.facts, translated(checkpoint.parts, layouts, checkpoint.facts["encoder"]))


def outdated(parts: Iterable[Part], key: str) -> list[Part]:
    """The parts, of which those in the layout that is ending are marked with its key."""
    return [
        part.read_through(None, layout=key) if part.kind in _OF_FEATURES and "layout" not in part.facts else part
        for part in parts
    ]


def translated(parts: Iterable[Part], layouts: dict[str, Any], current: dict[str, Any]) -> list[Part]:
    """The parts, set to hand out their features in the `current` layout."""

    @functools.cache
    def mover(key: str) -> Callable[[Part], Part]:
        from birchstream.encoding import Encoder

        return translator(layouts[key], Encoder.from_state(current))

    def convert(kind: str, key: str, table: pa.Table) -> pa.Table:
        return mover(key)(Part(kind, table)).table()

    return [
        part.read_through(functools.partial(convert, part.kind, part.facts["layout"]))
        if "layout" in part.facts
        else part
        for part in parts
    ]


def translator(layout: dict[str, Any], new: "Encoder") -> Callable[[Part], Part]:
    """A function that moves a part of frames or leaf entries from one layout to another."""
    from birchstream.encoding import Encoder, translation
    from birchstream.history.frames import Frames
    from birchstream.history.one_hot import with_one_hot
    from birchstream.history.summary import Summary

    move = translation(Encoder.from_layout(layout), new)

    def translate(part: Part) -> Part:
        if part.kind == "frames":
            frames = Frames.of(part)
            frames = replace(frames, notes=with_one_hot(frames.notes, frames.features, layout))
            return (replace(frames, features=move(frames.features)) if move else frames).part()
        summary = Summary.of(part)
        summary = replace(summary, notes=with_one_hot(summary.noted, summary.features, layout))
        return (translated_summary(summary, move) if move else summary).part(part.kind)

    return translate


def translated_summary(summary: "Summary", move: Any) -> "Summary":
    """The same entries and clusters after the `encoding.translation` `move`."""
    scale = move.scale(summary.scale)
    return replace(summary, features=move(summary.features), scale=scale)
