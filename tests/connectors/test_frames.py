import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from birchstream_connectors import batches

COLUMNS = {"a": [1, 2], "b": ["x", None]}
QUERY = "select * from (values (1, 'x'), (2, null)) t(a, b)"
MAKERS = {
    "table": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "reader": lambda: pa.table(COLUMNS).to_reader(1),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=["p", "q"]),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "lazy polars": lambda: pl.LazyFrame(COLUMNS),
    "duckdb relation": lambda: duckdb.sql(QUERY),
    "duckdb result": lambda: duckdb.connect().execute(QUERY),
    "columns": lambda: COLUMNS | {"a": np.array([1, 2])},
    "records": lambda: [{"a": 1, "b": "x"}, {"a": 2}],
}


def rows(data):
    return [row for table in batches(data) for row in table.to_pylist()]


@pytest.mark.parametrize("name", MAKERS)
def test_every_kind_of_table(name):
    assert rows(MAKERS[name]()) == [{"a": 1, "b": "x"}, {"a": 2, "b": None}]


def test_untidy_pandas():
    frame = pd.DataFrame([[1, 2**70, 1], ["n/a", 1, 2], [np.nan, pd.NA, 3]], columns=[0, ("p", "q"), 0])
    assert next(batches(frame)).to_pydict() == {
        "0": ["1", "n/a", None],
        "p.q": [str(2**70), "1", None],
        "0_2": [1, 2, 3],
    }


def test_records_and_arrays():
    assert rows([{"a": 1}, {"b": [1]}, {"b": "x"}]) == [
        {"a": 1, "b": None},
        {"a": None, "b": "[1]"},
        {"a": None, "b": "x"},
    ]
    assert rows({"a": 1, "v": [1, 2]}) == [{"a": 1, "v": [1, 2]}]
    assert rows(np.arange(4.0).reshape(2, 2)) == [{"x0": 0, "x1": 1}, {"x0": 2, "x1": 3}]
    assert rows({"v": np.eye(2)}) == [{"v": [1, 0]}, {"v": [0, 1]}]
    assert rows([]) == []


@pytest.mark.parametrize(
    "data", ["events.csv", 3, [1, 2], np.zeros(3), pl.Series([1]), pd.Series([1])], ids=lambda data: type(data).__name__
)
def test_anything_else_is_refused_by_name(data):
    with pytest.raises(TypeError, match=type(data).__name__):
        batches(data)


def test_imports_stay_light():
    code = """
import sys, birchstream_connectors as connectors
connectors.SourceOptions()
assert not {"pyarrow", "numpy"} & sys.modules.keys()
connectors.batches, connectors.open_source, connectors.open_sink
assert not {"polars", "duckdb", "kafka", "numba"} & sys.modules.keys()
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("wrap", [lambda buffer: {"x": buffer}, lambda buffer: pd.DataFrame({"x": buffer}, copy=False)])
def test_a_buffer_that_is_filled_again_changes_no_earlier_table(wrap):
    buffer = np.arange(3.0)
    (table,) = batches(wrap(buffer))
    buffer[:] = 9
    assert table["x"].to_pylist() == [0, 1, 2]
