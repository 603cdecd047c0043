"""Spark's vectors, which Parquet holds as a struct of `size`, `indices` and `values`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.errors import DataError

_LONGEST = 32_768


def is_sparse_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or set(kind.names) - {"type"} != {"size", "indices", "values"}:
        return False
    size, indices, values = (kind.field(name).type for name in ("size", "indices", "values"))
    items = [getattr(each, "value_type", each) for each in (size, indices, values)]
    numbers = all(pa.types.is_integer(item) or pa.types.is_floating(item) or pa.types.is_null(item) for item in items)
    return numbers and pa.types.is_nested(values)


def dense(name: str, vectors: pa.StructArray) -> pa.Array:
    """The vectors as lists. One without a size is dense already. One whose indices do not fit becomes infinite."""
    parts = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    values, indices = (parts[part].cast(pa.large_list(pa.float64())) for part in ("values", "indices"))
    counts, listed = (pc.list_value_length(part).fill_null(0).to_numpy() for part in (values, indices))
    sizes = parts["size"].cast(pa.int64(), safe=False).fill_null(0).to_numpy()
    sparse = sizes > 0
    sizes = np.where(sparse, sizes, counts)
    if sizes.max(initial=0) > _LONGEST:
        raise DataError(
            f"Column {name!r} holds sparse vectors of {sizes.max():,} items, and the limit is {_LONGEST:,}. "
            "Hash the features to fewer, or reduce them first."
        )
    ends, rows = np.cumsum(sizes), np.repeat(np.arange(len(vectors)), counts)
    places = np.arange(len(rows), dtype=float) - np.repeat(np.cumsum(counts) - counts, counts)
    paired = sparse & (listed == counts)
    places[paired[rows]] = indices.filter(paired).flatten().to_numpy(zero_copy_only=False)
    fits = (places >= 0) & (places < sizes[rows])
    items = np.zeros(sizes.sum())
    items[(ends - sizes)[rows[fits]] + places[fits].astype(np.int64)] = values.flatten().to_numpy(zero_copy_only=False)[
        fits
    ]
    items[ends[np.append(rows[~fits], np.flatnonzero(sparse & ~paired))] - 1] = np.inf
    return pa.LargeListArray.from_arrays(np.append(0, ends), items, mask=pa.array(sizes == 0))
