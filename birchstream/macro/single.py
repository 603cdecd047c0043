"""Single linkage between the entries' means, as a minimum spanning tree by Prim's algorithm."""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import (
    PANEL,
    first_least,
    from_squared,
    lanes,
    panels_of,
    per_lane,
    place,
    to_panel,
    vacate,
)
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request


def single(request: Request) -> Answer:
    pairs, squared = spanning_tree(request.features.mean)
    return request.cut(Merges(pairs, from_squared(squared, request.angular)))


def spanning_tree(points: np.ndarray, floors: np.ndarray | None = None) -> Merges:
    """The tree's edges from short to long, with squared lengths. None is less than the `floors` of its ends."""
    edges, room = Merges.empty(len(points)), lanes(len(points))
    slots = (
        np.arange(room),
        np.full(room, np.inf),
        np.zeros(room),
        np.zeros(room) if floors is None else per_lane(floors),
    )
    _span(panels_of(points), readonly(points), *slots, *edges)
    return edges.ascending()


@kernel
def _span(
    panels: np.ndarray,
    points: np.ndarray,
    entry: np.ndarray,
    gap: np.ndarray,
    source: np.ndarray,
    floor: np.ndarray,
    pairs: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """The points outside the tree fill the first slots, each with its `gap` to the tree's nearest point, `source`."""
    slot = 0
    for step in range(len(pairs)):
        joined, least, last = entry[slot], floor[slot], len(pairs) - step
        entry[slot], gap[slot], source[slot], floor[slot] = entry[last], gap[last], source[last], floor[last]
        place(panels, slot, points, entry[last])
        vacate(panels, last)
        gap[last] = np.inf
        for panel in range((last + PANEL - 1) // PANEL):
            at = panel * PANEL
            for direct in to_panel(panels, panel, points, joined):
                squared, known = simd.maximum(simd.maximum(direct, least), simd.load(floor, at)), simd.load(gap, at)
                simd.store(source, at, simd.where(squared < known, np.float64(joined), simd.load(source, at)))
                simd.store(gap, at, simd.minimum(squared, known))
                at += WIDE_LANES
        slot = first_least(gap, 0, last)
        pairs[step, 0], pairs[step, 1], lengths[step] = source[slot], entry[slot], gap[slot]
