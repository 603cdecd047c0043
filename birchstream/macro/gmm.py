"""A Gaussian mixture, fitted by expectation and maximisation from the clusters of k-means."""

from dataclasses import replace

import numpy as np

from birchstream.macro.kmeans import kmeans
from birchstream.macro.mixture import Mixture
from birchstream.macro.request import Answer, Request
from birchstream.tree.features import Features

_STEPS, _QUICK_STEPS = 200, 10
_GAIN = 1e-5
"""The fit ends when a step raises a row's mean log density by less."""


def gmm(request: Request) -> Answer:
    """Long, slanting groups mislead k-means, so it is also run on the rows with their correlations taken out."""
    features, starts = request.features, [kmeans(request).labels]
    if not request.quick and request.start is None and request.sketch.axes is None:
        whole = Mixture.fitted(features, np.ones((len(features), 1)))
        white = Features.of_rows((features.mean - whole.means) @ whole.whiteners[0], features.weight)
        starts.append(kmeans(replace(request, features=white, known_sketch=None)).labels)
    fits = [_fit(features, labels, _QUICK_STEPS if request.quick else _STEPS) for labels in starts]
    return max(fits, key=lambda fit: fit[0])[1]


def _fit(features: Features, labels: np.ndarray, steps: int) -> tuple[float, Answer]:
    """A row's mean log density, and the fit. It ends before a step that would leave a component with no entry."""
    labels, variance = np.unique(labels, return_inverse=True)[1], features.ssd / features.weight[:, None]
    count, density = int(labels.max()) + 1, -np.inf
    mixture = tried = Mixture.fitted(features, labels[:, None] == np.arange(count))
    for _ in range(steps):
        responsibilities, densities = tried.expected(features.mean, variance)
        likeliest = responsibilities.argmax(axis=1)
        if not np.bincount(likeliest, minlength=count).all():
            break
        mixture, labels = tried, likeliest
        before, density = density, float(np.average(densities, weights=features.weight))
        if density - before < _GAIN:
            break
        tried = Mixture.fitted(features, responsibilities)
    return density, Answer(labels, mixture=mixture)
