"""`Birch` on a Dask array: a tree for each block of rows, merged by a tree reduction."""

import copy
import sys
from typing import Any

import numpy as np

from birchstream.errors import DataError

_FAN_IN = 4


def is_lazy(X: Any) -> bool:
    """Whoever holds a Dask array has imported Dask, so this need not."""
    return isinstance(X, getattr(sys.modules.get("dask.array"), "Array", ()))


def summary(blank: Any, X: Any, sample_weight: Any) -> Any:
    """A model like `blank` that has absorbed every row. It depends on the blocks, but not on the workers."""
    import dask

    X = _whole_rows(X)
    blocks = X.to_delayed().ravel()
    weights = [sample_weight] * len(blocks) if np.ndim(sample_weight) == 0 else _weight_blocks(sample_weight, X)
    level = [dask.delayed(_absorbed)(blank, *each) for each in zip(blocks, weights, range(len(blocks)), strict=True)]
    while len(level) > 1:
        level = [dask.delayed(_merged)(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    if (model := level[0].compute()) is None:
        raise DataError("X has no rows, or sample_weight is zero for every one.")
    return model


def labels(model: Any, X: Any) -> Any:
    """Each row's cluster as a Dask array, by the model as it is now."""
    import dask

    X = _whole_rows(X)
    model.predict(np.empty((0, X.shape[1])))  # The wrong width is refused here, not on a worker.
    # A model's own labels would be sent to every worker with it.
    frozen = copy.deepcopy(model, {id(model._buffer.assignments): None, id(model._reading.labels): None})
    sent = dask.delayed(frozen, traverse=False)
    return X.map_blocks(_predicted, sent, drop_axis=1, meta=np.empty(0, np.int64))


def _whole_rows(X: Any) -> Any:
    if X.ndim != 2:
        raise DataError(f"Expected a 2D array of rows, but X is {X.ndim}D.")
    return X if X.numblocks[1] == 1 else X.rechunk({1: -1})


def _weight_blocks(sample_weight: Any, X: Any) -> Any:
    import dask.array as da

    weights = da.asarray(sample_weight)
    if np.isnan(X.shape[0] + weights.shape[0]):
        raise DataError("sample_weight needs blocks of known sizes: call compute_chunk_sizes() on the arrays first.")
    if weights.shape != X.shape[:1]:
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {X.shape[0]} rows.")
    return weights.rechunk(X.chunks[:1]).to_delayed()


def _absorbed(blank: Any, rows: Any, weights: Any, number: int) -> Any:
    if not rows.shape[0] or (weights is not None and not np.any(weights)):
        return None
    try:
        return copy.deepcopy(blank).partial_fit(rows, sample_weight=weights)
    except DataError as error:
        raise DataError(f"In block {number} of the Dask array: {error}") from None


def _merged(*models: Any) -> Any:
    if not (fitted := [model for model in models if model is not None]):
        return None
    whole = copy.deepcopy(fitted[0])  # A task that is retried must find its inputs as they were.
    for model in fitted[1:]:
        whole.merge(model)
    return whole


def _predicted(rows: Any, model: Any) -> np.ndarray:
    return model.predict(rows)
