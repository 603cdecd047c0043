import numpy as np
import pytest
from scipy.spatial.distance import cdist

from birchstream.tree.rows import normalise, normalised


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
@pytest.mark.parametrize("width", [3, 8, 21])
@pytest.mark.parametrize("unit", [1e-200, 1, 1e99])
def test_normalised_rows_lie_at_twice_scipy_s_distance(metric, width, unit):
    rows = np.random.default_rng(0).normal(2, 1, (30, width))
    found = normalised(rows * unit, metric)
    np.testing.assert_allclose(cdist(found, found, "sqeuclidean"), 2 * cdist(rows, rows, metric), atol=1e-13)


def test_nulls_stay_and_a_constant_row_has_no_correlation():
    rows = np.array([[1e9 + 1, np.nan, 1e9 + 3], [0.1, 0.1, 0.1], [np.nan] * 3])
    assert normalise(rows, "correlation", rows).tolist() == [True, False, False]
    np.testing.assert_allclose(rows, [[-(0.5**0.5), np.nan, 0.5**0.5], [0, 0, 0], [np.nan] * 3])
