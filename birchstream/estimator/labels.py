"""Labels that hold from one reading of the clusters to the next."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from birchstream.macro import Partition


def renumbered(partition: Partition, previous: np.ndarray, now: np.ndarray, weight: np.ndarray) -> Partition:
    """The partition under the numbering that leaves the most of the earlier entries' weight with its label.

    Those entries had the labels `previous`, and have `now` in this partition. Labels still run from 0 to
    `n_clusters - 1`, so when there are fewer clusters, the last labels fill the gaps.
    """
    count, labels = partition.n_clusters, partition.labels
    known = (now >= 0) & (previous >= 0) & (previous < count)
    shared = np.bincount(previous[known] * count + now[known], weight[known], count * count)
    order = linear_sum_assignment(shared.reshape(count, count), maximize=True)[1]
    mixture = partition.mixture and partition.mixture.reordered(order)
    return replace(partition, labels=np.append(np.argsort(order), -1)[labels], mixture=mixture)
