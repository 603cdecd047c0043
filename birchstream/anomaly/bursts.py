"""Strays, which are flagged rows in no group, and the test that finds a burst among them.

A burst is concentrated in space and in time: its rows are more alike than the strays around them, and they come far
faster than rows like them used to. Noise fails the first test; heavy tails and rare steady groups fail the second.
"""

import math
from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline
from birchstream.anomaly.spots import blank_spots, unlikeness

STRAY = np.dtype([("row", "i8"), ("time", "i8"), ("weight", "f8"), ("group", "i8")])

FEWEST = 10
"""The fewest rows that open a group."""
_RECENT = 96
"""A burst shows itself within this many strays."""
_RADII = (0.01, 0.04, 0.16, 0.45, 1.0)
"""The unlikeness within which a burst may lie. Each is judged against the shell out to the next."""
_LEADS = (FEWEST, FEWEST, 14, 24)
"""By how many rows the inside must lead three times its shell."""
_EVIDENCE = 22.0
"""The log likelihood ratio that a change of rate must reach..."""
_RISE = 8.0
"""...and by what factor the rate must rise."""


class Strays(NamedTuple):
    """The latest strays, in a ring, and what else is known about rows that are flagged at a steady rate."""

    spots: np.ndarray
    log: np.ndarray
    known: np.ndarray
    """Spots of past rows that passed in their day, and that the present baseline would flag."""
    known_share: np.ndarray
    """The share of the stream that each of those stands for."""
    unlike: np.ndarray
    """Scratch: the unlikeness of each stray to the newest, by age."""

    @classmethod
    def empty(cls, width: int) -> "Strays":
        size = int(np.clip(2**17 // width, 128, 1024))
        return cls(blank_spots(size, width), np.zeros(size, STRAY), blank_spots(0, width), np.zeros(0), np.zeros(size))


@inline
def place_of(strays: Strays, count: int, age: int) -> int:
    """Where the stray is that came `age` before the newest of `count`."""
    return (count - 1 - age) % len(strays.log)


@helper
def _compare_with_newest(strays: Strays, count: int, first: int, stop: int) -> None:
    newest = place_of(strays, count, 0)
    place = place_of(strays, count, first)
    for age in range(first, stop):
        free = strays.log[place].group < 0
        strays.unlike[age] = unlikeness(strays.spots, newest, strays.spots, place) if free else np.inf
        place = place - 1 if place else len(strays.log) - 1


@helper
def _stands_out(unlike: np.ndarray, recent: int, level: int) -> bool:
    lead = 0
    for age in range(recent):
        lead += 4 * (unlike[age] <= _RADII[level]) - 3 * (unlike[age] <= _RADII[level + 1])
        if lead >= _LEADS[level]:
            return True
    return False


@inline
def _surprise(count: float, span: float) -> float:
    return count * math.log(count / span)


@helper
def _onset(strays: Strays, count: int, radius: float, memory: int) -> int:
    """The age of the stray at which the rate of those within `radius` rose, or -1 if it has not in `memory` rows."""
    newest = place_of(strays, count, 0)
    now, held, alike, known = strays.log[newest].row + 1, min(count, len(strays.log)), 0, 0.0
    for age in range(held):
        alike += strays.unlike[age] <= radius and now - strays.log[place_of(strays, count, age)].row <= memory
    for spot in range(len(strays.known)):
        if unlikeness(strays.spots, newest, strays.known, spot) <= radius:
            known += strays.known_share[spot]
    onset, best, since = -1, _EVIDENCE, 0
    for age in range(held):
        if strays.unlike[age] <= radius:
            since += 1
            span = now - strays.log[place_of(strays, count, age)].row
            if span >= memory:
                break
            earlier = memory - span
            before = max(alike - since, known * earlier, 1e-9)
            if since >= FEWEST and since * earlier >= _RISE * before * span:
                evidence = _surprise(since, span) + _surprise(before, earlier) - _surprise(since + before, memory)
                if evidence > best:
                    onset, best = age, evidence
    return onset


@helper
def find_burst(strays: Strays, count: int, memory: int) -> tuple[int, float]:
    """The age of the first stray of a burst that the newest completes, or -1, and the burst's radius."""
    recent, held = min(count, _RECENT), min(count, len(strays.log))
    _compare_with_newest(strays, count, 0, recent)
    for level in range(len(_LEADS)):
        if _stands_out(strays.unlike, recent, level):
            _compare_with_newest(strays, count, recent, held)
            return _onset(strays, count, _RADII[level], memory), _RADII[level]
    return -1, 0.0
