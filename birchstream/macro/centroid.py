"""Centroid linkage: merge the two groups whose centres are nearest. Exact on a summary; heights can go down."""

from birchstream.macro.centers import agglomerate
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request


def centroid(request: Request) -> Answer:
    pairs, squared = agglomerate(request.features.mean, request.features.weight, ward=False)
    return request.cut(Merges(pairs, squared**0.5))
