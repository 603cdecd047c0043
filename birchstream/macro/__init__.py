"""Macro-clustering: from weighted leaf entries to clusters. `methods.py` has the table of methods."""

from birchstream.macro.cells import broader, condense
from birchstream.macro.methods import METHODS, METRICS, Partition, check_options, cluster, dendrogram
from birchstream.macro.mixture import Mixture
from birchstream.macro.noise import find_noise, reach
from birchstream.macro.prototypes import prototypes
from birchstream.macro.sketch import Sketch
from birchstream.macro.strays import adopted
from birchstream.macro.validity import stability, validity

__all__ = [
    "METHODS",
    "METRICS",
    "Mixture",
    "Partition",
    "Sketch",
    "adopted",
    "broader",
    "check_options",
    "cluster",
    "condense",
    "dendrogram",
    "find_noise",
    "prototypes",
    "reach",
    "stability",
    "validity",
]
