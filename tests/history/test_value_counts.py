from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from birchstream.history.notes import Examples, Notes
from birchstream.history.value_counts import EXACT, KEPT, NULL, Groups, Rows, ValueCounts


def counted(features, values, weights, count, pieces):
    counts, same = ValueCounts.unknown(np.zeros(count)), Groups.of(np.arange(count), count)
    for some in np.array_split(np.arange(len(values)), pieces):
        counts = counts.pooled(same, EXACT, Rows(Groups.of(features[some], count), values[some], weights[some]))
    return counts


def listed(counts):
    return Counter(
        dict(zip(zip(counts.feature.tolist(), counts.value.tolist(), strict=True), counts.weight.tolist(), strict=True))
    )


def truth(features, values, weights):
    found = Counter()
    for feature, value, weight in zip(features.tolist(), values.tolist(), weights.tolist(), strict=True):
        found[feature, value] += weight
    return found


def test_a_small_category_is_counted_exactly():
    random = np.random.default_rng(0)
    features, values = random.integers(50, size=20_000), random.integers(EXACT, size=20_000) << 40
    counts = counted(features, values, np.ones(20_000), 50, 17)
    assert listed(counts) == truth(features, values, np.ones(20_000))
    assert not counts.slack.any()


@pytest.mark.parametrize("order", ["mixed", "late", "sorted"])
def test_no_count_is_short_by_more_than_its_bound_also_after_merging(order):
    random = np.random.default_rng(1)
    values = random.zipf(1.2, 40_000) - 1
    values = {"mixed": values, "late": np.sort(values)[::-1], "sorted": np.sort(values)}[order]
    features, weights = random.integers(6, size=len(values)), random.uniform(0.1, 3, len(values))
    shards = [counted(features[at::2], values[at::2], weights[at::2], 6, 100) for at in (0, 1)]
    counts = ValueCounts.concatenate(shards).pooled(Groups.of(np.arange(12) % 3, 3), EXACT)
    found, true = listed(counts), truth(features % 3, values, weights)
    assert np.diff(counts.offsets).max() <= EXACT
    assert (counts.slack > 0).all() and (counts.slack <= np.bincount(features % 3, weights) / (KEPT + 1)).all()
    for (feature, value), weight in true.items():
        assert -1e-6 <= weight - found[feature, value] <= (0 if value == NULL else counts.slack[feature]) + 1e-6


def test_a_value_that_was_common_all_along_stays_exact_among_a_million_others():
    random = np.random.default_rng(2)
    values = np.where(random.random(100_000) < 0.2, 7, random.integers(10, 10**6, 100_000))
    counts = counted(np.zeros(100_000, int), values, np.ones(100_000), 1, 50)
    assert listed(counts)[0, 7] == (values == 7).sum()


def test_notes_come_back_from_a_table_and_a_key_that_one_part_lacks_is_unknown_there():
    counts = ValueCounts.of_matrix(
        np.array([5, NULL, -9]), np.array([[1.5, 0, 2], [0, 0, 0], [300, 1, 0]]), np.zeros(3)
    )
    counts = counts.named(lambda values: [f"v{value}" for value in values])
    notes = Notes(
        np.array([3.5, 1, 301]), {"k": counts}, Examples(np.array([2, 0]), np.array([8, 9]), pa.array(["b", "a"]))
    )
    back = Notes.of(pa.table({"weight": notes.weight} | notes.columns()))
    assert listed(back.counts["k"]) == listed(counts)
    assert back.counts["k"].names_of(np.array([-9, 5, 1])).to_pylist() == ["v-9", "v5", None]
    assert (back.examples.feature.tolist(), back.examples.row.to_pylist()) == ([0, 2], ["a", "b"])
    both = Notes.concatenate([Notes(np.array([4.0])), back]).pooled(np.array([0, 0, 1, 1]), 2)
    assert both.counts["k"].slack.tolist() == [4, 0]
    assert listed(both.counts["k"]) == {(0, 5): 1.5, (0, -9): 2, (1, 5): 300, (1, NULL): 1}
