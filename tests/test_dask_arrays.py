import pickle
import subprocess
import sys

import dask
import dask.array as da
import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from birchstream import Birch, DataError
from birchstream.distributed.cluster import local_cluster
from tests.shards import cost
from tests.streams import blobs


def test_fit_matches_one_process_and_labels_lazily():
    rows, truth = blobs(40_000)
    model = Birch(4).fit(da.from_array(rows, chunks=(1900, 1)))
    assert model.subcluster_weights_.sum() == 40_000 and len(model.subcluster_weights_) <= 2000
    assert cost(rows, model.cluster_centers_) < 1.001 * cost(rows, Birch(4).fit(rows).cluster_centers_)
    assert isinstance(model.labels_, da.Array) and model.labels_.shape == (40_000,)
    assert adjusted_rand_score(truth, model.labels_.compute()) == 1
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(rows), model.labels_)


def test_the_result_is_the_same_on_a_cluster():
    rows = da.from_array(blobs(20_000)[0], chunks=(3000, 2))
    here = Birch(4).fit(rows)
    labels = here.labels_.compute()
    with local_cluster(2) as client, dask.config.set(scheduler=client):
        there = Birch(4).fit(rows)
        np.testing.assert_array_equal(there.labels_.compute(), labels)
    np.testing.assert_array_equal(there.subcluster_centers_, here.subcluster_centers_)


def test_weights_empty_blocks_and_unknown_sizes():
    rows = blobs(3000)[0]
    lazy, weights = da.from_array(rows, chunks=((1000, 0, 1000, 1000), 2)), np.r_[np.zeros(1000), np.arange(2000.0)]
    for given in (weights, da.from_array(weights, chunks=700)):
        mean = Birch(1).fit(lazy, sample_weight=given).cluster_centers_[0]
        np.testing.assert_allclose(mean, np.average(rows, axis=0, weights=weights))
    assert len(Birch(2).fit_predict(lazy[lazy[:, 0] > 5]).compute()) == (rows[:, 0] > 5).sum()


def test_partial_fit_adds_fit_starts_anew_and_earlier_labels_stay():
    rows = da.from_array(blobs(2000)[0], chunks=(500, 2))
    model = Birch(4).partial_fit(rows.compute()).partial_fit(rows)
    assert model.subcluster_weights_.sum() == 4000
    labels, expected = model.predict(rows), model.predict(rows.compute())
    assert model.set_params(n_clusters=2).fit(rows[:, :1]).subcluster_weights_.sum() == 2000
    np.testing.assert_array_equal(labels, expected)


def test_bad_input_is_named_and_leaves_the_model_as_it_was():
    rows = blobs(2000)[0]
    model = Birch(4).fit(rows)
    rows[1503, 1] = np.nan
    lazy = da.from_array(rows, chunks=(500, 2))
    with pytest.raises(DataError, match=r"block 3 .* NaN at row 3, column 1"):
        model.fit(lazy)
    for wrong, weights, reason in ((lazy[:0], None, "no rows"), (lazy[:, 0], None, "2D"), (lazy, [1.0], "shape")):
        with pytest.raises(DataError, match=reason):
            model.fit(wrong, sample_weight=weights)
    with pytest.raises(ValueError, match="features"):
        model.predict(lazy[:, :1])
    assert model.subcluster_weights_.sum() == 2000


def test_dask_is_not_imported_for_other_arrays():
    script = "import sys, birchstream; birchstream.Birch(1).fit([[0.0], [1.0]]); assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
