"""A slow BIRCH that keeps every row and searches every entry. It shares nothing with the real tree."""

import math


def centroid(rows):
    total = sum(weight for weight, _ in rows)
    return [sum(weight * row[column] for weight, row in rows) / total for column in range(len(rows[0][1]))]


def radius(rows):
    middle = centroid(rows)
    return math.sqrt(sum(weight * math.dist(row, middle) ** 2 for weight, row in rows) / sum(w for w, _ in rows))


def diameter(rows):
    total = sum(weight for weight, _ in rows)
    squares = sum(w * v * math.dist(one, other) ** 2 for w, one in rows for v, other in rows)
    return math.sqrt(squares / (total * (total - 1))) if total > 1 else 0.0


def birch(rows, weights, threshold, measure):
    """The entries, each a list of (weight, row)."""
    entries = []
    for weight, row in zip(weights, rows, strict=True):
        nearest = min(entries, key=lambda entry: math.dist(centroid(entry), row), default=None)
        if nearest is not None and measure([*nearest, (weight, row)]) <= threshold:
            nearest.append((weight, row))
        else:
            entries.append([(weight, row)])
    return entries
