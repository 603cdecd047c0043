"""Choosing the number of clusters."""

import numpy as np

from birchstream.macro.cells import rough_ward
from birchstream.macro.sketch import Sketch, pool_points
from birchstream.tree.features import Features


def choose(features: Features, sketch: Sketch, previous: int | None) -> tuple[np.ndarray, dict]:
    cells, merges = rough_ward(sketch)
    rows = max(sketch.weight.sum(), len(features))
    most = int(min(200, len(merges.heights), rows / 4))
    if most < 2 or not merges.heights[-1] > 0:
        return np.zeros(len(features), np.int64), {"k": [], "score": [], "reason": "too few rows"}
    floor = sketch.error.sum() + pool_points(sketch.points, sketch.weight, cells).ssd.sum()
    within = floor + np.cumsum(merges.heights)[::-1][:most]
    k = np.arange(2, most + 1)
    score = (within[0] - within[1:]) / (k - 1) / (within[1:] + 1e-12 * within[0]) * (rows - k)
    best = int(k[np.argmax(score)])
    return merges.cut(best)[cells], {"k": k.tolist(), "score": score.tolist(), "reason": "best Calinski-Harabasz index"}
