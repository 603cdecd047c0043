"""The features of the events in a span of time: a sum of whole frames."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from birchstream.history.frames import NO_CELL, Frames, coarsest, condensed_labels
from birchstream.history.notes import Notes
from birchstream.store.parts import Part
from birchstream.tree.features import Features
from birchstream.units.times import HOUR

_HELD_CELLS = 2**22
_MOST_VALUES = 1024
"""Of each key in each feature of a window."""
_FOREVER = 2**62


def overlapping(parts: Sequence[Part], start: int | None, end: int | None, frame: int) -> list[Part]:
    """The parts that a window may need, however its edges are rounded."""
    low, high = _rounded(start, end, coarsest(frame))
    return [part for part in parts if part.facts["start"] < high and part.facts["end"] > low]


def window(
    parts: Sequence[Part],
    start: int | None,
    end: int | None,
    frame: int,
    most: int,
    scale: np.ndarray,
    read: Callable[[Part], Frames] = Frames.of,
    select: Callable[[Frames], Frames] = lambda frames: frames,
) -> tuple[Features, Notes, int | None, int | None]:
    """At most `most` features of the frames that meet `[start, end)`, their notes, and the span that they make up."""
    low, high = _rounded(start, end, frame)
    parts = overlapping(parts, start, end, frame)
    at_edges: dict[Part, Frames] = {}
    # An edge that falls inside a frame of an hour moves out to that hour, and takes in its late rows too.
    for part in parts:
        if any(edge % HOUR and part.facts["start"] < edge < part.facts["end"] for edge in (low, high)):
            frames = at_edges[part] = read(part)
            low = int(frames.start[frames.end > low].min(initial=low))
            high = int(frames.end[frames.start < high].max(initial=high))
    held: list[Frames] = []
    first, last = _FOREVER, -_FOREVER
    for part in parts:
        frames = at_edges.pop(part) if part in at_edges else read(part)
        inside = (frames.start >= low) & (frames.end <= high)
        if inside.any():
            first, last = min(first, int(frames.start[inside].min())), max(last, int(frames.end[inside].max()))
            if len(frames := select(frames if inside.all() else frames[inside])):
                held.append(_timeless(frames))
        if sum(map(len, held)) > max(4 * most, _HELD_CELLS // len(scale)):
            held = [_condensed(held, 2 * most, scale)]
    frames = _condensed(held, most, scale) if held else Frames.of_span(Features.zeros(0, len(scale)), 0, 1)
    if first > last:
        return frames.features, frames.notes, None if start is None else low, None if end is None else high
    return frames.features, frames.notes, first if start is None else low, last if end is None else high


def _rounded(start: int | None, end: int | None, step: int) -> tuple[int, int]:
    return -_FOREVER if start is None else start // step * step, _FOREVER if end is None else -(-end // step) * step


def _timeless(frames: Frames) -> Frames:
    """One feature for each cell, where that saves much: fewer features blur the clusters' edges more."""
    frames = replace(frames, start=np.zeros_like(frames.start), end=np.ones_like(frames.end))
    return frames if len(frames) <= 4096 else frames.by_cell()


def _condensed(held: list[Frames], most: int, scale: np.ndarray) -> Frames:
    frames = Frames.concatenate(held)
    frames = frames.by_cell() if len(frames) > most else frames
    if len(frames) <= most:
        return frames
    frames = frames.pooled(condensed_labels(frames.features, most, scale), _MOST_VALUES)
    return replace(frames, cell=np.full(len(frames), NO_CELL))
