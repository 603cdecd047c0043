"""Ward's linkage: merge the two groups whose union adds the least squared error. Exact on a summary."""

import numpy as np

from birchstream.macro.centers import agglomerate
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request


def ward(request: Request) -> Answer:
    """As in SciPy, a height is the square root of twice the rise in squared error."""
    pairs, costs = agglomerate(request.features.mean, request.features.weight, ward=True)
    return request.cut(Merges(pairs, np.sqrt(2 * costs)))
