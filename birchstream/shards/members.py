"""One of several stores, seen in the layout that they share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder, align, translation
from birchstream.history.frames import NO_CELL, Frames
from birchstream.history.layouts import encoder_of, translated_summary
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
        return translated_summary(Summary.of(part), self.move) if self.move else Summary.of(part)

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
            return (
                replace(frames, cell=cell, features=self.move(frames.features) if self.move else frames.features)
                .part()
                .table()
            )

        return [Part.made_from(part, convert) for part in self.checkpoint.of_kind("frames")]


def aligned(stores: Sequence[Checkpoint], record: Checkpoint | None) -> tuple[Encoder | None, list[Member]]:
    """The encoder of the layout that the stores share, and each as a member; last the record of a Dask run, if any."""
    checkpoints = [*stores, record] if record else stores
    encoders = [encoder_of(checkpoint) if checkpoint.facts["encoder"] else None for checkpoint in checkpoints]
    started = list(filter(None, encoders[: len(stores)])) or list(filter(None, encoders))
    joint = align(started)[0] if started else None
    moves = [translation(encoder, joint) if encoder and joint else None for encoder in encoders]
    return joint, [Member(*pair) for pair in zip(checkpoints, moves, strict=True)]
