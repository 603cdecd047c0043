"""How much a stream usually varies, learned from pairs of its ordinary periods."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from birchstream.history.summary import Summary
from birchstream.units.times import DAY

Span = tuple[int, int]
Pair = tuple[Span, Span]

STEADY, FITFUL, LONE = _SORTS = range(3)
"""An item that is in both periods of a pair, in one of them and also in others, or in that one alone."""
CHANCE = 4.0
"""A difference of fewer standard errors than this is never reported."""
_MARGIN = 1.5
"""A change must stand out this many times as far as anything did between ordinary periods."""
_FEWEST_PAIRS, _MOST_PAIRS = 3, 14
"""Two weeks of days hold two weekends."""
_ONE_ODD_IN = 6
"""One pair in so many is taken to hold an incident, and is left out."""


class Usual(NamedTuple):
    periods: list[Summary]
    pairs: list[tuple[int, int]]
    """Places in `periods`."""
    alarming: Sequence[tuple[str, str | None]] = ()
    """The columns and values that anomaly groups named in those periods."""
    brevity: float = 1.0
    """How many times shorter they are than the periods compared."""


class Change(NamedTuple):
    """How some items differ between two periods. The first axis of each array goes by item."""

    size: np.ndarray
    noise: np.ndarray
    """The standard error of `size`, from sampling alone."""
    matters: np.ndarray
    """Whether it is large enough to tell, if it is no chance."""
    sort: np.ndarray
    """STEADY, FITFUL or LONE. Each item is held against those of its own sort."""


def ordinary_pairs(before: Span, after: Span, kept: Span, grain: int) -> list[Pair]:
    """Pairs of periods within what is `kept`, that show how much `before` would differ from `after` with no news.

    They are as long as those, and a day apart if they are shorter than a day. A stream too short for that gives
    neighbouring periods, and then halves and quarters of them. `grain` is the width of its frames.
    """
    length = min(before[1] - before[0], after[1] - after[0])
    found = _pairs(before, after, kept, length, DAY) if 0 < length < DAY else []
    for parts, enough in (1, _ONE_ODD_IN), (2, _FEWEST_PAIRS), (4, _FEWEST_PAIRS):
        if (step := length // parts // grain * grain) > 0 and len(found) < enough:
            found = max(found, _pairs(before, after, kept, step, step), key=len)
    return found


def _pairs(before: Span, after: Span, kept: Span, step: int, lag: int) -> list[Pair]:
    """The nearest in time. One that lies between the two periods may hold the change itself, so it needs company."""
    apart = before[1] <= after[0] or after[1] <= before[0]
    gap = min(before[1], after[1]), max(before[0], after[0])

    def around(anchor: int) -> Iterator[Pair]:
        for number in range(-_MOST_PAIRS, _MOST_PAIRS):
            first = anchor + number * lag
            pair = (first, first + step), (first + lag, first + lag + step)
            if kept[0] <= first and pair[1][1] <= kept[1] and not (apart and any(_meet(each, after) for each in pair)):
                yield pair

    anchors = {before[0] % lag: before[0]} | ({after[0] % lag: after[0]} if lag > step else {})
    pairs = sorted({pair for anchor in anchors.values() for pair in around(anchor)})
    pairs.sort(key=lambda pair: abs(pair[1][0] - before[0]))
    zone = min(gap[0], after[0]), max(gap[1], after[1])
    clear = [pair for pair in pairs if not (apart and _meet((pair[0][0], pair[1][1]), zone))]
    rest = [pair for pair in pairs if pair not in clear] if len(pairs) > 2 * _ONE_ODD_IN - 1 else []
    return [*clear, *rest][:_MOST_PAIRS]


def _meet(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def unusual(
    change: Change, ordinary: list[Change], pairs: list[tuple[int, int]], alarming: np.ndarray | None, brevity: float
) -> np.ndarray:
    """A mask of the items whose `change` is beyond both their own usual change and what any item usually reaches.

    The second test is what keeps thousands of values, some of which come and go every day, from filling the answer.
    The items in the mask `alarming` have a say in it only if most pairs have their like.
    """
    if not ordinary or not change.size.size:
        return _score(change, np.empty((0, *change.size.shape))) >= CHANCE
    excess = np.array([np.maximum(each.size**2 - each.noise**2, 0.0) for each in ordinary])
    peaks = []
    for each, pair in zip(ordinary, pairs, strict=True):
        others = np.array([set(pair).isdisjoint(other) for other in pairs])
        scores = _score(each, excess[others if others.any() else np.array([pair != other for other in pairs])])
        calm = scores if alarming is None else (scores.T * ~alarming).T
        peaks.append([[some[each.sort == sort].max(initial=0.0) for sort in _SORTS] for some in (calm, scores)])
    calm_peaks, all_peaks = np.sort(peaks, axis=0).swapaxes(0, 1)
    usual = np.maximum(calm_peaks[-1 - len(peaks) // _ONE_ODD_IN], all_peaks[(len(peaks) - 1) // 2])
    usual[[FITFUL, LONE]] *= brevity**0.25  # A longer period holds more bursts, and so larger ones.
    return _score(change, excess) >= np.maximum(CHANCE, _MARGIN * usual)[change.sort]


def _score(change: Change, excess: np.ndarray) -> np.ndarray:
    """The change in standard errors, given the variance beyond sampling that each ordinary pair showed.

    An item takes the typical item's variance if that is larger than its own, since a few pairs can miss it.
    """
    usual = np.sort(excess, axis=0)[: len(excess) - len(excess) // _ONE_ODD_IN]
    own = usual.sum(axis=0) / max(len(usual), 1)
    variance = np.where(change.sort == LONE, own, np.maximum(own, np.median(own, axis=0))) if own.size else own
    return change.matters * np.abs(change.size) / np.maximum(np.sqrt(change.noise**2 + variance), 1e-300)
