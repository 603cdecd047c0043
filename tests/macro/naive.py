"""Slow, plain versions of the hierarchies that SciPy lacks. Each gives its heights, and its groups as sets."""

import itertools

import numpy as np
from scipy.spatial.distance import cdist, pdist


def agglomerate(count, cost):
    """Of equally cheap merges, that of the earliest groups."""
    groups, made = [[row] for row in range(count)], []
    while len(groups) > 1:
        height, left, right = min(
            (cost(groups[i], groups[j]), i, j) for i, j in itertools.combinations(range(len(groups)), 2)
        )
        groups[left] = sorted(groups[left] + groups.pop(right))
        made.append((height, set(groups[left])))
    return made


def gaac(rows):
    return agglomerate(len(rows), lambda left, right: pdist(rows[left + right]).mean())


def complete(rows):
    return agglomerate(len(rows), lambda left, right: cdist(rows[left], rows[right]).max())


def cure(rows, most, shrink):
    def representatives(group):
        points = rows[group]
        center = points.mean(axis=0)
        chosen = [points[cdist(points, [center]).argmax()]]
        while len(chosen) < min(most, len(points)):
            chosen.append(points[cdist(points, chosen).min(axis=1).argmax()])
        return chosen + shrink * (center - chosen)

    return agglomerate(len(rows), lambda left, right: cdist(representatives(left), representatives(right)).min())


def diana(rows):
    table, pending, made = cdist(rows, rows), [list(range(len(rows)))], []
    while pending:
        rest, splinter = pending.pop(), []
        made.append((table[np.ix_(rest, rest)].max(), set(rest)))
        while len(rest) > 1:
            keenness = table[np.ix_(rest, rest)].sum(axis=1) / (len(rest) - 1)
            keenness -= table[np.ix_(rest, splinter)].mean(axis=1) if splinter else 0
            if keenness.max() <= 0:
                break
            splinter.append(rest.pop(keenness.argmax()))
        pending += [group for group in (rest, splinter) if len(group) > 1]
    return sorted(made, key=lambda split: (split[0], len(split[1])))


def groups_of(linkage):
    groups = [{row} for row in range(len(linkage) + 1)]
    for left, right in linkage[:, :2].astype(int):
        groups.append(groups[left] | groups[right])
    return groups[len(linkage) + 1 :]
