import numpy as np
import pytest
from scipy.stats import spearmanr

from birchstream.anomaly import Baseline
from birchstream.anomaly.baseline import quantiles
from birchstream.tree.features import Features
from tests.anomaly.streams import blobs, watch


def test_scores_rank_like_the_exact_distance_to_measure():
    random = np.random.default_rng(0)
    rows = blobs(random, 3000, 3)
    rows /= rows.std(axis=0)
    asked = rows[:300] + random.normal(0, 0.5, (300, 3))
    exact = np.sort(np.square(asked[:, None] - rows).sum(axis=2), axis=1)[:, :300].mean(axis=1)
    assert spearmanr(Baseline.of(Features.of_rows(rows)).score(asked), exact).statistic > 0.9


@pytest.mark.parametrize("width", [1, 7, 8, 9, 300])
def test_a_null_never_raises_a_score(width):
    random = np.random.default_rng(width)
    baseline = Baseline.of(Features.of_rows(random.standard_normal((500, width))))
    row = np.zeros((2, width))
    row[:, -1] = 50, np.nan
    far, unknown = baseline.score(row, nulls=True)
    assert unknown < 2 < far


def test_scores_are_comparable_over_time():
    score = watch(blobs(np.random.default_rng(1), 100_000, 6)).score
    medians = [np.median(score[start : start + 1000]) for start in (1000, 5000, 30_000, 99_000)]
    assert medians == pytest.approx([1] * 4, rel=0.15)


def test_quantiles_agree_with_numpy():
    random = np.random.default_rng(2)
    values, weights = random.standard_normal((2, 200, 3)) ** 2
    expected = np.quantile(values, (0.25, 0.5), axis=0, weights=weights, method="inverted_cdf")
    np.testing.assert_array_equal(quantiles(values, weights, (0.25, 0.5)), expected)
