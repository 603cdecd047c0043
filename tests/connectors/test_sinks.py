import bz2
import csv
import gzip
import json
import lzma
import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from birchstream_connectors import SourceError, open_sink
from tests.connectors.reading import read

TIME = datetime(2024, 1, 2, 3, 4, 50, tzinfo=UTC)
CELLS = {
    "int": (pa.array([2**62, None]), 2**62),
    "float": (pa.array([0.1, float("nan")]), 0.1),
    "decimal": (pa.array([Decimal("1.50"), None]), 1.5),
    "flag": (pa.array([True, None]), True),
    'te"xt': (pa.array(['a,"b"\\\n\x01é', None]), 'a,"b"\\\n\x01é'),
    "view": (pa.array(["a", None], pa.string_view()), "a"),
    "category": (pa.array(["a", None]).dictionary_encode(), "a"),
    "time": (pa.array([TIME, None], pa.timestamp("us", "Asia/Tokyo")), "2024-01-02T03:04:50Z"),
    "naive": (pa.array([TIME.replace(tzinfo=None, microsecond=120_000), None]), "2024-01-02T03:04:50.12"),
    "day": (pa.array([date(2024, 1, 2), None]), "2024-01-02"),
    "wait": (pa.array([timedelta(seconds=1.5), None]), 1.5),
    "bytes": (pa.array([b"\xff", None]), "/w=="),
    "id": (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), str(uuid.UUID(int=1))),
    "vector": (pa.array([[1.5, None], None], pa.list_(pa.float32(), 2)), [1.5, None]),
    "nested": (pa.array([{"a": [{"b": "x"}], "c": []}, None]), {"a": [{"b": "x"}], "c": []}),
    "map": (pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())), [{"key": "k", "value": 1}]),
    "nothing": (pa.nulls(2), None),
}
TABLE = pa.table({name: values for name, (values, _) in CELLS.items()})
EXPECTED = {name: expected for name, (_, expected) in CELLS.items()}


def written(path, *tables):
    with open_sink(path) as sink:
        for table in tables:
            sink.write(table if isinstance(table, pa.Table) else pa.Table.from_pylist(table))
    return path


def csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_json_lines_hold_every_type(tmp_path):
    lines = written(tmp_path / "t.jsonl", TABLE, TABLE.slice(1)).read_bytes().splitlines()
    assert [json.loads(line) for line in lines] == [EXPECTED, dict.fromkeys(CELLS), dict.fromkeys(CELLS)]


def test_csv_holds_every_type(tmp_path):
    first, second = csv_rows(written(tmp_path / "t.csv", TABLE))
    parsed = {
        name: cell if isinstance(EXPECTED[name], str) else json.loads(cell or "null") for name, cell in first.items()
    }
    assert parsed == EXPECTED
    assert set(second.values()) == {"", "nan"}


def test_parquet_holds_every_type(tmp_path):
    table = TABLE.drop_columns("float")
    assert pq.read_table(written(tmp_path / "t.parquet", table)).to_pylist() == table.to_pylist()


def test_csv_cells_cannot_run_as_formulas(tmp_path):
    formulas, harmless = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r=1"], ["-1.5", "-1,5", "a=b", "x;=1"]
    path = written(tmp_path / "t.csv", [{"=name": cell, "n": -1} for cell in formulas + harmless])
    assert csv_rows(path) == [{"'=name": cell, "n": "-1"} for cell in ["'" + cell for cell in formulas] + harmless]


CHUNKS = [
    [{"a": 1, "b": 1, "c": None, "geo": {}, "v": [1]}],
    [{"b": "n/a", "a": 2.5, "c": True, "geo": {"x": 1}, "v": ["x"], "late": "=x\ny"}],
    [{"a": 3, "b": 2.5, "geo": {"x": "far", "y": 2}}],
]


def test_parquet_widens_for_later_chunks(tmp_path):
    assert pq.read_table(written(tmp_path / "t.parquet", *CHUNKS)).to_pydict() == {
        "a": [1, 2.5, 3],
        "b": ["1", "n/a", "2.5"],
        "c": [None, True, None],
        "geo": [None, {"x": "1", "y": None}, {"x": "far", "y": 2}],
        "v": [["1"], ["x"], None],
        "late": [None, "=x\ny", None],
    }
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


def test_csv_gains_late_columns(tmp_path):
    rows = csv_rows(written(tmp_path / "t.csv", *CHUNKS))
    assert [(row["a"], row["b"], row["late"]) for row in rows] == [
        ("1", "1", ""),
        ("2.5", "n/a", "'=x\ny"),
        ("3", "2.5", ""),
    ]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.tsv", "t.jsonl", "t.csv.gz", "t.jsonl.zst"])
def test_a_file_appears_whole_or_not_at_all(tmp_path, name):
    path = written(tmp_path / name, [{"a": 1, "b": "x"}])
    with pytest.raises(KeyboardInterrupt), open_sink(path) as sink:
        sink.write(pa.table({"a": [2]}))
        sink.flush()
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert read(path).rows == [{"a": 1, "b": "x"}]


@pytest.mark.parametrize(("suffix", "module"), [("xz", lzma), ("gzip", gzip), ("GZ", gzip), ("bz2", bz2)])
def test_a_file_is_compressed_as_its_name_says(tmp_path, suffix, module):
    assert module.decompress(written(tmp_path / f"t.csv.{suffix}", [{"a": 1}]).read_bytes()) == b"a\n1\n"


def test_alerts_are_appended_even_after_a_torn_line(tmp_path):
    path = tmp_path / "alerts.log"
    path.write_text('{"id":')
    open_sink(path).close()
    for number in (1, 2):
        with open_sink(path) as sink:
            sink.send([{"id": number, "time": TIME}])
            sink.flush()
            assert json.loads(path.read_text().splitlines()[number]) == {"id": number, "time": TIME.isoformat()}


def test_standard_output(capfd):
    written("-", [{"a": 1}])
    with open_sink("-", format="csv") as sink:
        sink.write(pa.table({"a": [1]}))
    assert capfd.readouterr().out == '{"a":1}\na\n1\n'


@pytest.mark.parametrize(
    ("name", "message"), [("t.xlsx", r"\.parquet"), ("no/t.csv", "no such folder"), ("", "a folder")]
)
def test_a_bad_target_is_named(tmp_path, name, message):
    with pytest.raises(SourceError, match=message):
        written(tmp_path / name, [{"a": 1}])
