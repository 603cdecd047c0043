"""The features of the events in a span of time: a sum of whole frames."""

from collections.abc import Sequence

import numpy as np

from birchstream.history.frames import Frames, coarsest, condensed_labels
from birchstream.store.parts import Part
from birchstream.tree.features import Features
from birchstream.units.times import HOUR

_HELD_CELLS = 2**22
_FOREVER = 2**62


def overlapping(parts: Sequence[Part], start: int | None, end: int | None, frame: int) -> list[Part]:
    """The parts that a window may need, however its edges are rounded."""
    low, high = _rounded(start, end, coarsest(frame))
    return [part for part in parts if part.facts["start"] < high and part.facts["end"] > low]


def window(
    parts: Sequence[Part], start: int | None, end: int | None, frame: int, most: int, scale: np.ndarray
) -> tuple[Features, int | None, int | None]:
    """At most `most` features of the frames that meet `[start, end)`, and the span that those frames make up."""
    low, high = _rounded(start, end, frame)
    parts = overlapping(parts, start, end, frame)
    read: dict[Part, Frames] = {}
    # An edge that falls inside a frame of an hour moves out to that hour, and takes in its late rows too.
    for part in parts:
        if any(edge % HOUR and part.facts["start"] < edge < part.facts["end"] for edge in (low, high)):
            frames = read[part] = Frames.of(part)
            low = int(frames.start[frames.end > low].min(initial=low))
            high = int(frames.end[frames.start < high].max(initial=high))
    held: list[Frames] = []
    first, last = _FOREVER, -_FOREVER
    for part in parts:
        frames = read.pop(part) if part in read else Frames.of(part)
        inside = (frames.start >= low) & (frames.end <= high)
        if inside.any():
            first, last = min(first, int(frames.start[inside].min())), max(last, int(frames.end[inside].max()))
            held.append(_timeless(frames if inside.all() else frames[inside]))
        if sum(map(len, held)) > max(4 * most, _HELD_CELLS // len(scale)):
            features = _condensed(held, 2 * most, scale)
            held = [Frames.of_span(features, 0, 1)]
    if not held:
        return Features.zeros(0, len(scale)), None if start is None else low, None if end is None else high
    return _condensed(held, most, scale), first if start is None else low, last if end is None else high


def _rounded(start: int | None, end: int | None, step: int) -> tuple[int, int]:
    return -_FOREVER if start is None else start // step * step, _FOREVER if end is None else -(-end // step) * step


def _timeless(frames: Frames) -> Frames:
    """One feature for each cell, where that saves much: fewer features blur the clusters' edges more."""
    if len(frames) <= 4096:
        return Frames.of_span(frames.features, 0, 1, frames.cell)
    return Frames.of_span(frames.features, 0, 1, frames.cell).by_cell()


def _condensed(held: list[Frames], most: int, scale: np.ndarray) -> Features:
    frames = Frames.concatenate(held)
    features = (frames.by_cell() if len(frames) > most else frames).features
    return features if len(features) <= most else features.pooled(condensed_labels(features, most, scale))
