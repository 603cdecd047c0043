"""Generated rows with known clusters, and small tools to compare answers."""

import numpy as np

from birchstream.tree.features import Features
from birchstream.tree.tree import Tree

SQUARE = np.array([[0.0, 0.0], [0.0, 10.0], [10.0, 0.0], [10.0, 10.0]])


def around(centers, rows=2000, sd=0.5, shares=None, seed=0):
    """Gaussian groups, and each row's group."""
    random, centers = np.random.default_rng(seed), np.reshape(centers, (len(centers), -1))
    truth = np.arange(rows) % len(centers) if shares is None else random.choice(len(centers), rows, p=shares)
    noise = random.normal(size=(rows, centers.shape[1])) * np.broadcast_to(sd, len(centers))[truth, None]
    return centers[truth] + noise, truth


def scattered(count, width, rows, seed=0):
    return around(np.random.default_rng(seed + 1).uniform(-10, 10, (count, width)), rows, 1.0, seed=seed)


def curves(count, rows, seed=0):
    """Groups that are long and bent, and lie among each other in six columns; and each row's group."""
    random = np.random.default_rng(seed)
    start, (heading, bend) = random.uniform(-1, 1, (count, 6)), random.normal(size=(2, count, 6)) * 0.8
    truth, along = random.integers(count, size=rows), random.uniform(-1, 1, (rows, 1))
    return start[truth] + along * heading[truth] + along**2 * bend[truth] + random.normal(0, 0.04, (rows, 6)), truth


def leaves(rows, most=2000) -> Features:
    tree = Tree(rows.shape[1], max_leaves=most)
    tree.add(rows)
    return tree.leaves()


def same(labels, others) -> bool:
    """Whether two labellings are one partition."""
    return len(set(labels)) == len(set(others)) == len(set(zip(labels, others, strict=True)))


def squared_error(rows, labels) -> float:
    return sum(((rows[labels == label] - rows[labels == label].mean(axis=0)) ** 2).sum() for label in set(labels))
