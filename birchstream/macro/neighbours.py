"""Each point's nearest others, by comparing every pair in float32.

No heap is kept. Each of the 16 lanes of a vector remembers the three nearest points that passed through it, and those
48 are sorted. That loses a neighbour only when four of the wanted ones share a lane: one of ten, for one point in 30.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel
from birchstream._kernels.simd import LANES
from birchstream.tree.panels import NO_KEY, REACH, TILE, aligned, tile_distances

_KEPT = 3


def neighbours(points: np.ndarray, few: int, step: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """For every `step`-th point, its `few` nearest others in order, and their distances to about three digits."""
    count, width = points.shape
    offsets = points - np.median(points[:: count // 31 + 1], axis=0)
    zoom = REACH / max(np.abs(offsets).max(), 1e-290)
    lanes = np.full((-(-count // LANES) * LANES, width), np.inf, np.float32)
    lanes[:count] = offsets * zoom
    panels = aligned((len(lanes) // LANES, width, LANES), np.float32)
    panels[:] = lanes.reshape(-1, LANES, width).transpose(0, 2, 1)
    asked = np.arange(0, count, step)
    tiles = lanes[np.resize(asked, (-(-len(asked) // TILE), TILE))]
    # The low bits of a distance are given up to hold the point's number.
    numbers = 2 ** (len(lanes) - 1).bit_length() - 1
    keys = np.full((len(tiles) * TILE, _KEPT * LANES), NO_KEY, np.int32)
    _scan(panels, tiles, step, NO_KEY - numbers, keys)
    keys = np.sort(keys[: len(asked)], axis=1)[:, :few]
    return (keys & numbers).astype(np.int64), np.sqrt((keys & ~numbers).view(np.float32)).astype(np.float64) / zoom


@kernel
def _scan(panels: np.ndarray, tiles: np.ndarray, step: int, distance_bits: int, keys: np.ndarray) -> None:
    for tile in range(len(tiles)):
        for panel in range(len(panels)):
            distances = tile_distances(panels, (panel * panels.shape[1] * LANES,), tiles[tile], False, None)
            numbers = simd.lane_numbers() + panel * LANES
            for place in range(TILE):
                row = tile * TILE + place
                key = simd.where(numbers == row * step, NO_KEY, simd.bits(distances[place]) & distance_bits | numbers)
                for rank in range(_KEPT):
                    held = simd.load(keys, (row * _KEPT + rank) * LANES)
                    simd.store(keys, (row * _KEPT + rank) * LANES, simd.minimum(held, key))
                    key = simd.maximum(held, key)
