"""The matrices that `Birch` takes: checking them, and reading them a bounded piece at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.utils.validation import check_array, validate_data

from birchstream.errors import DataError
from birchstream.tree.rows import HEAVIEST, LARGEST, LIGHTEST, first_unusable, normalised

_CELLS = 2**20
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def checked_matrix(fitted: Any, X: Any, least: int, threads: int) -> Any:
    """`X` as a dense or CSR matrix of `least` rows or more, with the columns that `fitted` has, if given."""
    plain = type(X) is np.ndarray and X.ndim == 2 and X.dtype in _FLOATS and len(X) >= least and X.shape[1] > 0
    if not (
        plain and (fitted is None or (X.shape[1] == fitted.n_features_in_ and "feature_names_in_" not in vars(fitted)))
    ):
        rules = {
            "accept_sparse": "csr",
            "dtype": list(_FLOATS),
            "ensure_all_finite": False,
            "ensure_min_samples": least,
        }
        X = (
            check_array(X, input_name="X", **rules)
            if fitted is None
            else validate_data(fitted, X, reset=False, **rules)
        )
    if isinstance(X, np.ndarray) and X.dtype == np.float32:
        with np.errstate(all="ignore"):
            if np.isfinite(np.einsum("ij->", X)):  # No finite float32 is too large, so this spares a copy.
                return X
    for span, piece in pieces(X, "euclidean"):
        if place := first_unusable(piece, threads):
            value = piece[place]
            kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
            raise DataError(
                f"X contains {kind} at row {span.start + place[0]}, column {place[1]}. "
                f"Values must be finite, and at most {LARGEST:g} in size."
            )
    return X


def checked_weights(sample_weight: Any, rows: Any) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(rows.shape[0], weights) if weights.ndim == 0 else weights
    if weights.shape != rows.shape[:1]:
        raise DataError(f"sample_weight has shape {weights.shape}, but X has {rows.shape[0]} rows.")
    usable = (weights == 0) | ((weights >= LIGHTEST) & (weights <= HEAVIEST))
    if not usable.all():
        row = int(usable.argmin())
        raise DataError(f"sample_weight is {weights[row]} at row {row}. A weight must be zero, or from 1e-50 to 1e50.")
    return weights


def pieces(rows: Any, metric: str) -> Iterator[tuple[slice, np.ndarray]]:
    """Ranges of rows, each with those rows as the tree takes them. A piece holds only until the next is asked for."""
    (count, width), dense = rows.shape, isinstance(rows, np.ndarray)
    plain = dense and rows.dtype == np.float64 and rows.flags.c_contiguous
    step = max(256, 16 * _CELLS // width) if plain and metric == "euclidean" else max(256, _CELLS // width)
    copy = np.empty((0 if plain else min(step, count), width))
    for start in range(0, count, step):
        span = slice(start, min(start + step, count))
        piece = rows[span] if plain else copy[: span.stop - start]
        if not plain:
            piece[:] = rows[span] if dense else rows[span].toarray()
        yield span, normalised(piece, metric)
