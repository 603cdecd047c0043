"""A cluster's name and colour. Both follow from its id alone, so they hold still from one picture to the next."""

import colorsys
from typing import Any

from birchstream.history.identity import FIRST_TEMPORARY_ID
from birchstream.history.summary import NOISE

GREY = "#9aa1ab"
ALARM = "#d62839"
"""For anomaly groups. No cluster has it."""

_FIRST = [
    *("#3b7dd8", "#f29a2e", "#2fa87a", "#9467d0", "#3cc0d4", "#e377b5", "#a3b83a", "#9c6b4e", "#8e3a78", "#e8c93a"),
    *("#1c7480", "#f2a08a", "#34549c", "#8fb8f0", "#5a7a2a", "#c4621c", "#c4a8e8", "#86d4a8", "#b09a5a", "#5c48b0"),
]
_GOLDEN = 0.6180339887


def colour(cluster: int) -> str:
    if cluster == NOISE:
        return GREY
    if cluster < len(_FIRST):
        return _FIRST[cluster]
    hue = 0.06 + 0.86 * (cluster * _GOLDEN % 1)
    channels = colorsys.hls_to_rgb(hue, (0.54, 0.68, 0.40)[cluster % 3], (0.42, 0.55)[cluster % 2])
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def name(cluster: int) -> str:
    """The id, or a letter and a number for a cluster that only this query has."""
    if cluster == NOISE:
        return "noise"
    return str(cluster) if cluster < FIRST_TEMPORARY_ID else f"q{cluster - FIRST_TEMPORARY_ID}"


def key(cluster: int) -> dict[str, Any]:
    return {"id": cluster, "name": name(cluster), "colour": colour(cluster)}
