"""A Gaussian mixture, fitted by expectation and maximisation from the clusters of k-means."""

import numpy as np

from birchstream.macro.kmeans import kmeans
from birchstream.macro.mixture import Mixture
from birchstream.macro.request import Answer, Request

_STEPS, _QUICK_STEPS = 100, 10
_GAIN = 1e-4
"""The fit ends when a step raises a row's mean log density by less."""


def gmm(request: Request) -> Answer:
    """It also ends before a step that would leave a component the likeliest for no entry."""
    features, labels = request.features, np.unique(kmeans(request).labels, return_inverse=True)[1]
    count, variance = int(labels.max()) + 1, features.ssd / features.weight[:, None]
    mixture = tried = Mixture.fitted(features, labels[:, None] == np.arange(count))
    density = -np.inf
    for _ in range(_QUICK_STEPS if request.quick else _STEPS):
        responsibilities, densities = tried.expected(features.mean, variance)
        likeliest = responsibilities.argmax(axis=1)
        if not np.bincount(likeliest, minlength=count).all():
            break
        mixture, labels = tried, likeliest
        before, density = density, float(np.average(densities, weights=features.weight))
        if density - before < _GAIN:
            break
        tried = Mixture.fitted(features, responsibilities)
    return Answer(labels, mixture=mixture)
