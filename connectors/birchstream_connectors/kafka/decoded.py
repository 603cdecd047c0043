"""The results of decoding some values, and how those of subsets go together."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from birchstream_connectors.records import Decoded
from birchstream_connectors.schemas import stack


def refused(reason: str, values: pa.LargeBinaryArray) -> Decoded:
    return Decoded(pa.table({}), np.empty(0, np.int64), np.arange(len(values)), [reason] * len(values))


def by_key(keys: pa.LargeBinaryArray) -> Iterator[tuple[bytes, np.ndarray]]:
    """Each distinct key, and where it stands."""
    coded = keys.dictionary_encode()
    codes = np.asarray(coded.indices)
    places = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes)))
    return zip(coded.dictionary.to_pylist(), places, strict=False)


def merged(parts: list[tuple[np.ndarray, Decoded]]) -> Decoded:
    """Put the results for subsets of the values, each with its indices, back in the values' order."""
    if len(parts := [part for part in parts if len(part[0])] or parts) == 1:
        return parts[0][1]
    kept = np.concatenate([indices[part.kept] for indices, part in parts])
    bad = np.concatenate([indices[part.bad] for indices, part in parts])
    reasons = [reason for _, part in parts for reason in part.reasons]
    table = stack([part.table for _, part in parts])
    if table.num_columns and (np.diff(kept) < 0).any():
        table = table.take(np.argsort(kept, kind="stable"))
    return Decoded(table, np.sort(kept), np.sort(bad), [reasons[index] for index in np.argsort(bad)])
