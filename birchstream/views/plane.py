"""The map: leaf entries in two dimensions, along two of the user's columns or along principal axes."""

from typing import Any

import numpy as np

from birchstream.encoding.columns import Column
from birchstream.errors import OptionError
from birchstream.history.answer import Answer
from birchstream.history.summary import NOISE
from birchstream.tree.features import Features
from birchstream.views import legend

MOST_POINTS = 4000

_BLOCK, _STEPS = 12, 8
_MARGIN = 0.06
_BULK = 0.9


def plane(clusters: Answer, x: str | None = None, y: str | None = None) -> dict[str, Any]:
    """Each entry's `x`, `y`, `count` and `cluster`. Data of just two numeric columns is shown in those."""
    summary, columns = clusters.summary, clusters.encoder.columns if clusters.encoder else []
    numeric = {column.name: column for column in columns if column.role in ("numeric", "boolean")}
    for option, given in ("x", x), ("y", y):
        if given is not None and given not in numeric:
            raise OptionError(f"{option}: there is no numeric column {given!r}")
    if x is None and y is None and len(numeric) == len(columns) == 2:
        x, y = numeric
    answer = {"columns": list(numeric), "entries": len(summary.features)}
    if not len(summary.features):
        return answer | {"axes": [], "clusters": [], "x": [], "y": [], "count": [], "cluster": []}

    kept = _sample(summary.features.weight, summary.labels)
    features, labels = summary.features[kept], summary.labels[kept]
    framing = labels != NOISE if (labels != NOISE).any() else np.ones(len(labels), bool)
    # The square root lets a small cluster have a say in the axes, and a single row next to none.
    say = np.sqrt(features.weight) * framing
    principal = iter(_principal(_drawn_in(features, summary.scale), say, columns) if None in (x, y) else ())
    axes, values = [], []
    for name in x, y:
        column = None if name is None else numeric[name]
        along, label = next(principal) if column is None else (features.mean[:, column.start], column.name)
        limits = _limits(along[framing])
        if column is not None:
            along = np.where(features.present[:, column.start] > 0, column.restore(along), np.nan)
            limits = column.restore(limits)
        axes.append({"label": label, "column": name, "limits": limits.tolist(), "knee": column.knee if column else 0})
        values.append(along)
    shown = ~np.isnan(values).any(axis=0)
    points = {"x": values[0], "y": values[1], "count": features.weight}
    points["cluster"] = np.append(summary.ids, NOISE)[labels]
    keys = [legend.key(cluster) for cluster in [*summary.ids.tolist(), NOISE]]
    return answer | {"axes": axes, "clusters": keys} | {name: each[shown].tolist() for name, each in points.items()}


def _sample(weight: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The entries to draw, heaviest first so that none hides a lighter one. Small clusters lose the fewest."""
    sizes = np.bincount(labels + 1)[labels + 1]
    kept = np.argsort(np.random.default_rng(0).random(len(weight)) * np.sqrt(sizes))[:MOST_POINTS]
    return kept[np.argsort(-weight[kept], kind="stable")]


def _drawn_in(features: Features, scale: np.ndarray) -> np.ndarray:
    """The scaled means, with those far from the bulk pulled toward it, so that they cannot shrink it to a dot."""
    points, weight = features.mean * scale, features.weight
    distance = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    near = distance <= np.median(distance)
    points = points - np.average(points[near], axis=0, weights=weight[near])
    distance = np.linalg.norm(points, axis=1)
    bulk = 1.25 * max(np.quantile(distance, _BULK, weights=weight, method="inverted_cdf"), np.median(distance))
    if bulk > 0:
        ratio = np.maximum(distance / bulk, 1.0)
        points *= ((2 - 1 / ratio) / ratio)[:, None]
    return points


def _principal(points: np.ndarray, weight: np.ndarray, columns: list[Column]) -> list[tuple[np.ndarray, str]]:
    """The points along their two principal axes, each with a label. Subspace iteration keeps wide rows cheap."""
    points = points - np.average(points, axis=0, weights=weight)
    weighted = points * np.sqrt(weight / weight.sum())[:, None]
    basis = np.random.default_rng(0).standard_normal((points.shape[1], _BLOCK))
    for _ in range(_STEPS):
        basis = np.linalg.qr(weighted.T @ (weighted @ basis)).Q
    _, deviations, rotation = np.linalg.svd(weighted @ basis, full_matrices=False)
    found, total = [], np.square(weighted).sum()
    for deviation, axis in zip(deviations[:2], rotation[:2] @ basis.T, strict=True):
        if deviation > 1e-9 * deviations[0]:
            parts = np.add.reduceat(axis**2, [column.start for column in columns])
            names = [columns[at].name for at in np.argsort(-parts)[:3] if parts[at] >= parts.max() / 4]
            # The sign is arbitrary; fixing it stops a live map from flipping.
            along = points @ axis * np.sign(np.sum(axis**3) or 1.0)
            found.append((along, f"mostly {', '.join(names)} ({deviation**2 / total:.0%} of the spread)"))
    return found + [(np.zeros(len(points)), "no spread")] * (2 - len(found))


def _limits(values: np.ndarray) -> np.ndarray:
    low, high = values.min(), values.max()
    margin = _MARGIN * ((high - low) or abs(high) or 1.0)
    return np.array([low - margin, high + margin])
