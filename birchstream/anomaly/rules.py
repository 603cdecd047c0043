"""The numbers that decide what an incident is. Kernels take them as a record, so that each can be ablated."""

import functools
from typing import NamedTuple

import numpy as np

from birchstream.units.times import HOUR


class Rules(NamedTuple):
    sensitivity: float = 1.0
    """Divides every threshold."""
    quiet: float = 24.0
    """A signal ends after this many ticks that add nothing to it."""
    patience: float = 120.0
    """For a value that hardly ever comes, after this many."""
    lasting: float = 288.0
    """A signal that goes on for this many ticks, and for six hours, is the new normal."""
    cycles: float = 1.0
    """Whether daily and weekly cycles are learned."""
    unlearned: float = 1.0
    """Whether signals are kept out of a series' past, so that they cannot hide their own return."""

    evidence: float = 40.0
    """The least log likelihood ratio of a signal in rates, means or nulls."""
    margin: float = 2.5
    """Such a signal must also pass the series' own past peaks by this factor."""
    pooled: float = 1.0
    """For means, nulls and rare values, it must pass those of the key's other values too."""
    shift: float = 3.0
    """The change of a mean that is looked for, in deviations of the series' rows."""
    dispersion: float = 1.0
    """Whether evidence about a rate is weighed by how bursty the series is."""

    novelty: float = 1.3
    """A metric's state must be this many times as far from its past states as the usual peak."""
    noise: float = 2.5
    """It must also differ from them by this many deviations of the noise in some measure."""
    wariness: float = 0.4
    """Each signal raises that threshold by this share, which fades over some hundreds of rows."""
    trend: float = 0.8
    """The weight of a metric's running mean in its state."""

    joining: float = 1.0
    """Whether signals that share rows are one group."""
    habits: float = 1.0
    """Whether what returns at the same hour, or all day long, stops raising alerts."""


@functools.lru_cache(16)
def for_ticks(rules: Rules, length: int) -> np.ndarray:
    """The rules as a record, for ticks of this length in event time, or 0 without.

    With slow ticks two quiet hours will do, and with fast ones it takes more of them to last.
    """
    if length:
        two_hours = max(2 * HOUR / length, rules.quiet / 2)
        lasting = min(max(6 * HOUR / length, rules.lasting), 10 * rules.lasting)
        rules = rules._replace(
            quiet=min(rules.quiet, two_hours), patience=min(rules.patience, two_hours), lasting=lasting
        )
    return np.array([tuple(rules)], np.dtype([(name, "f8") for name in Rules._fields], align=True))
