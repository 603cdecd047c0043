"""Noise: what lies sparse, and far from every dense region."""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import PANEL, panels_of, per_lane, squared_distances, squared_norms, to_panel
from birchstream.macro.sketch import Sketch, evenly
from birchstream.macro.strays import groups_apart
from birchstream.tree.features import Features

_SAMPLE = 256


def find_noise(features: Features, unit_weight: float = 1.0, sketch: Sketch | None = None) -> np.ndarray:
    """A mask of the entries that are noise; never all of them. `unit_weight` is the weight of a typical row.

    An entry is dense if a handful of rows lie within one range of it, and noise if no dense entry lies within one and
    a half. The range comes from the inner three quarters of the weight, so noise is found while it is under a quarter.
    A loose group that stands apart from the dense ones is a cluster, not noise.
    """
    none = np.zeros(len(features), np.bool_)
    rows = features.weight.sum() / unit_weight
    if rows <= 10 or len(features) < 2:
        return none
    handful = unit_weight * min(rows / 10, max(5.0, min(50.0, rows / 4000)))
    sketch = sketch or Sketch.of(features)
    spread = sketch.error / sketch.weight
    limit = _squared_range(sketch, spread, max(0.01, 5 / rows))
    panels, points = panels_of(sketch.points), readonly(sketch.points)
    dense = (sketch.weight >= handful) & (2 * spread <= limit)
    _mark_near(panels, points, per_lane(spread), per_lane(sketch.weight), limit, handful, dense)
    if dense.all() or not dense.any():
        return none
    near = dense.copy()
    _mark_near(panels, points, per_lane(spread), per_lane(dense), 1.5**2 * limit, 1.0, near)
    noise = ~near
    if features.weight[noise].sum() >= handful:
        noise[noise] = groups_apart(features[noise], features.mean[dense], 2 * handful) < 0
    return noise


def reach(features: Features, labels: np.ndarray, clusters: Features, scale: np.ndarray) -> np.ndarray:
    """For each of the `clusters` that the labels pool, the squared distance past which a new row is noise.

    Find the row's nearest centre if the partition is `by_center`, else its nearest entry that is not noise. With `c`
    the cluster found and `d` the squared distance found, in scaled units, the row is noise if `d > reach[c]`.
    The reach covers every entry of the cluster with room to spare, and at least six times the cluster's radius.
    """
    gaps = clusters.mean[labels]
    gaps -= features.mean
    gaps *= scale
    edge = np.sqrt(squared_norms(gaps)) + 2 * np.sqrt(features.scaled_error(scale) / features.weight)
    farthest, error, weight = np.zeros(len(clusters) + 1), clusters.scaled_error(scale), clusters.weight
    np.maximum.at(farthest, labels, edge)  # The last place takes the negative labels.
    # A cluster of one row, or of copies, has no spread of its own to go by.
    usual = (error.sum() or 1e-4 * clusters.whole.scaled_error(scale)[0]) / weight.sum()
    rounding = 1e-24 * squared_norms(clusters.mean * scale)
    return np.maximum((1.5 * farthest[:-1]) ** 2, 36 * np.maximum(error / weight, usual)) + rounding


def _squared_range(sketch: Sketch, spread: np.ndarray, share: float) -> float:
    """The larger of most of the bulk's radius and three times the distance that holds `share` of the weight."""
    sample = evenly(sketch.weight, _SAMPLE)
    points, spread = sketch.points[sample], spread[sample]
    outward = np.sort(squared_norms(points - np.sort(points, axis=0)[_SAMPLE // 2]) + spread)
    copies = np.count_nonzero(outward == 0)  # Copies of one row say nothing of scale, unless there is little else.
    bulk = outward[(copies + 3 * _SAMPLE) // 4] if copies < 0.98 * _SAMPLE else 0.0
    between = squared_distances(points[::8], points) + spread[::8, None] + spread
    local = np.sort(np.sort(between, axis=1)[:, int(share * _SAMPLE) + 1])
    return max(0.75**2 * bulk, 3**2 * local[3 * len(local) // 4])


@kernel
def _mark_near(
    panels: np.ndarray,
    points: np.ndarray,
    spread: np.ndarray,
    mass: np.ndarray,
    limit: float,
    needed: float,
    marked: np.ndarray,
) -> None:
    """Mark each point that has `needed` mass within a mean squared distance of `limit`."""
    for point in range(len(points)):
        panel, found, room = point // PANEL, 0.0, limit - spread[point]
        for _ in range(0 if marked[point] else len(panels)):
            at = panel * PANEL
            low, high = to_panel(panels, panel, points, point)
            near = simd.where(low + simd.load(spread, at) <= room, simd.load(mass, at), 0.0)
            at += WIDE_LANES
            found += simd.total(near + simd.where(high + simd.load(spread, at) <= room, simd.load(mass, at), 0.0))
            if found >= needed:
                marked[point] = True
                break
            panel = panel + 1 if panel + 1 < len(panels) else 0
