"""A cluster's name and colour. Both follow from its id alone, so they hold still from one picture to the next."""

import colorsys
from typing import Any

from birchstream.history.identity import FIRST_TEMPORARY_ID
from birchstream.history.summary import NOISE

GREY = "#9aa1ab"
ALARM = "#d62839"
"""For anomaly groups. No cluster has it."""

_FIRST = ["#3b7dd8", "#f29a2e", "#2fa87a", "#9467d0", "#3cc0d4", "#e377b5", "#a3b83a", "#9c6b4e", "#2c4a8c", "#e8c93a"]
_GOLDEN = 0.6180339887


def colour(cluster: int) -> str:
    if cluster == NOISE:
        return GREY
    if cluster < len(_FIRST):
        return _FIRST[cluster]
    hue = 0.06 + 0.86 * (cluster * _GOLDEN % 1)
    channels = colorsys.hls_to_rgb(hue, (0.40, 0.68, 0.54)[cluster % 3], (0.62, 0.45)[cluster % 2])
    return "#" + "".join(f"{round(255 * channel):02x}" for channel in channels)


def name(cluster: int) -> str:
    """The id, or a letter and a number for a cluster that only this query has."""
    if cluster == NOISE:
        return "noise"
    return str(cluster) if cluster < FIRST_TEMPORARY_ID else f"q{cluster - FIRST_TEMPORARY_ID}"


def key(cluster: int) -> dict[str, Any]:
    return {"id": cluster, "name": name(cluster), "colour": colour(cluster)}
