"""Rows as JSON text, against Python's own reading of it."""

import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream.encoding import ColumnOptions
from birchstream.encoding.originals import MAX_CELL_BYTES, Originals
from birchstream_connectors.cells import as_text

CELLS = {
    'a "name"': (st.text(), pa.string()),
    "whole": (st.integers(-(2**63), 2**63 - 1), pa.int64()),
    "small": (st.integers(-100, 100), pa.int8()),
    "double": (st.floats(allow_nan=False, allow_infinity=False), pa.float64()),
    "flag": (st.booleans(), pa.bool_()),
    "list": (st.lists(st.text(max_size=3), max_size=2), pa.list_(pa.string())),
}
RECORDS = st.lists(st.fixed_dictionaries({name: st.none() | cells for name, (cells, _) in CELLS.items()}), min_size=2)


def written(columns, rows, always=()):
    return Originals(columns, always, ColumnOptions())(np.array(rows, np.int64)).to_pylist()


@settings(derandomize=True, deadline=None, max_examples=100)
@given(RECORDS)
def test_rows_read_back_as_they_were(records):
    table = pa.Table.from_pylist(records, pa.schema({name: kind for name, (_, kind) in CELLS.items()}))[1:]
    columns, rows = dict(zip(CELLS, table.columns, strict=True)), range(len(table))[::-1]
    assert list(map(json.loads, written(columns, rows, CELLS))) == records[:0:-1]
    filled = [{name: cell for name, cell in record.items() if cell is not None} for record in records[:0:-1]]
    assert list(map(json.loads, written(columns, rows))) == filled


def test_numbers_are_written_alike_in_every_type():
    columns = {"a": pa.array([10**12, 1]), "b": pa.array([1e12, np.nan]), "c": pa.array([0.1, -np.inf], pa.float32())}
    assert written(columns, [0, 1]) == ['{"a":1000000000000,"b":1000000000000,"c":0.1}', '{"a":1,"c":"-inf"}']
    assert written(columns, []) == []


def test_a_long_cell_is_cut_between_characters():
    assert json.loads(written({"a": pa.array(["\u20ac" * 9000])}, [0])[0]) == {"a": "\u20ac" * (MAX_CELL_BYTES // 3)}


@pytest.mark.parametrize(
    "kind", [pa.timestamp("s"), pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns", "UTC")], ids=str
)
def test_times_are_written_as_the_sinks_write_them(kind):
    reach = {"s": 6 * 10**10, "ms": 6 * 10**13, "ns": 9 * 10**18}[kind.unit]
    ticks = np.random.default_rng(0).integers(-reach, reach, 3000)
    values = pa.array(np.append(ticks, ticks // 1000 * 1000), kind)
    assert [json.loads(row)["at"] for row in written({"at": values}, range(6000))] == as_text(values).to_pylist()
