"""One of several stores, seen in the layout that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder, align
from birchstream.history.frames import NO_CELL, Frames
from birchstream.history.layouts import encoder_of
from birchstream.history.summary import Summary
from birchstream.store.parts import Checkpoint, Part
from birchstream.tree.features import Features


@dataclass
class Member:
    checkpoint: Checkpoint
    move: Callable[[Features], Features] | None
    """None if its layout is the shared one."""

    def held(self, *kinds: str) -> list[Part]:
        parts = self.checkpoint.of_kind(*kinds)
        for part in parts:
            part.hold()
        return parts

    def summary(self, part: Part) -> Summary:
        summary = Summary.of(part)
        if self.move is None:
            return summary
        # A slot that is new to the store takes its `present` from the same column, and so its scale too.
        scale = self.move(Features(np.ones(1), *[summary.scale[None]] * 3)).present[0]
        return replace(summary, features=self._moved(summary.features), scale=scale)

    def snapshots(self) -> list[Part]:
        parts = self.checkpoint.of_kind("snapshot")
        if self.move is None:
            return parts
        return [Part.made_from(part, lambda part: self.summary(part).part("snapshot").table()) for part in parts]

    def frames(self, number: int, count: int) -> list[Part]:
        """Its frames, with cells that differ from those of the other `count` - 1 stores."""

        def convert(part: Part) -> pa.Table:
            frames = Frames.of(part)
            cell = np.where(frames.cell == NO_CELL, NO_CELL, frames.cell * count + number)
            return replace(frames, cell=cell, features=self._moved(frames.features)).part().table()

        return [Part.made_from(part, convert) for part in self.checkpoint.of_kind("frames")]

    def _moved(self, features: Features) -> Features:
        if self.move is None:
            return features
        moved = self.move(features)
        return moved if features.has_nulls else Features.complete(*moved.arrays[:3])


def aligned(checkpoints: Sequence[Checkpoint]) -> tuple[Encoder | None, list[Member]]:
    """The encoder of the shared layout, which extends the first store's, and each store as a member."""
    members = [Member(checkpoint, None) for checkpoint in checkpoints]
    started = [member for member in members if member.checkpoint.facts["encoder"]]
    if not started:
        return None, members
    encoders = [encoder_of(member.checkpoint) for member in started]
    joint, moves = align(encoders)
    for member, encoder, move in zip(started, encoders, moves, strict=True):
        member.move = None if _layout(encoder, encoder) == _layout(joint, encoder) else move
    return joint, members


def _layout(encoder: Encoder, used: Encoder) -> list[Any]:
    """What each slot means, as far as `used` has given out slots to categories."""
    return [
        (column.name, column.role, column.size, column.vocabulary[: len(other.vocabulary)])
        for column, other in zip(encoder.columns, used.columns, strict=True)
    ]
