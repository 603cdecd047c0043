"""Text and unusual Arrow types read as the values that they stand for."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream.encoding import ColumnOptions, Encoder, stack
from birchstream.errors import DataError, OptionError

VALUES = np.round(np.random.default_rng(0).normal(0, 3000, 200), 2)
MOMENTS = [dt.datetime(2026, 1, 10, 9, 30, 5, tzinfo=dt.UTC) + dt.timedelta(hours=7 * step) for step in range(60)]
MICROSECONDS = [int(moment.timestamp()) * 10**6 for moment in MOMENTS]


def encode(columns, **options):
    table = pa.table(columns)
    return Encoder.infer(table, ColumnOptions(scale="none", **options)).encode(table)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.mark.parametrize(
    "spell",
    [
        str,
        "  {} ".format,
        "{:+}".format,
        "{:.9E}".format,
        "{:,.2f}".format,
        "${:,.2f}".format,
        "{} ms".format,
        "{}%".format,
        german,
        lambda value: german(value) + " €",
        lambda value: german(value) + "\u00a0€",
        lambda value: german(abs(value)) + "-" * bool(value < 0),
        lambda value: str(value) if value < 0 else f'{{"$numberDouble": "{value}"}}',
        lambda value: german(value) + "kg",
        lambda value: german(value).replace(".", "\u00a0"),
        lambda value: f"{value:,.2f}".replace(",", "'"),
        lambda value: str(value).replace("-", "\u2212"),
        lambda value: f"({-value})" if value < 0 else str(value),
    ],
)
def test_spellings_of_numbers(spell):
    assert encode({"x": [spell(value) for value in VALUES]}).rows[:, 0].tolist() == VALUES.tolist()


@pytest.mark.parametrize("token", ["", " ", "n/a", "N/A", "NA", "null", "NULL", "-", "NaN", "None", "#N/A", "?", "\\N"])
def test_null_tokens_are_null_even_in_most_cells(token):
    encoded = encode({"x": [token] * 150 + [str(value) for value in VALUES[150:]], "y": VALUES})
    np.testing.assert_array_equal(encoded.rows[:, 0], np.where(np.arange(200) < 150, np.nan, VALUES))


@pytest.mark.parametrize("count", [2, 3, 200])
@pytest.mark.parametrize("bad", ["oops", "1.2.3", "1e400", "-Infinity", "0x1f"])
def test_one_bad_cell_costs_its_row_and_not_the_column(count, bad):
    encoded = encode({"x": [bad, *map(str, VALUES[1:count])]})
    assert encoded.rows[:, 0].tolist() == VALUES[1:count].tolist()
    assert encoded.reasons.to_pylist() == [f"column 'x': '{bad}' is not a finite number within 1e100"]


def test_an_ambiguous_comma_stops_until_something_settles_it():
    column = {"x": ["1,234", "12", "5,678"]}
    with pytest.raises(DataError, match=r"'1,234'.*--decimal"):
        encode(column)
    assert encode(column, decimal=",").rows[:, 0].tolist() == [1.234, 12, 5.678]
    assert encode(column, decimal=".").rows[:, 0].tolist() == [1234, 12, 5678]
    assert encode(column | {"y": ["0,5", "1,25", "3"]}).rows[:, 0].tolist() == [1.234, 12, 5.678]


def test_a_comma_after_a_warm_up_of_whole_numbers_is_not_guessed():
    encoder = Encoder.infer(pa.table({"x": ["3", "1", "2"]}), ColumnOptions())
    assert encoder.encode(pa.table({"x": ["1,234", "1.5"]})).rejected.tolist() == [0]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.text("0123456789+-.,eE infaN%(", max_size=7), st.sampled_from([None, ".", ","]))
def test_a_cell_reads_the_same_whatever_its_neighbours(cell, decimal):
    encoder = Encoder.infer(pa.table({"x": [3, 1], "y": [1, 0]}), ColumnOptions(decimal=decimal))
    alone, beside = (encoder.encode(pa.table({"x": [cell, other], "y": [1, 1]})) for other in ("1", " 1 "))
    np.testing.assert_array_equal(alone.rows, beside.rows)


@pytest.mark.parametrize("words", [("true", "false"), ("TRUE", "False"), ("yes", "no"), ("Y", "N"), ("1", "0")])
def test_spellings_of_flags(words):
    assert encode({"x": [words[0], words[1], words[1]]}).rows.tolist() == [[1], [0], [0]]


@pytest.mark.parametrize(
    "values",
    [
        *(pa.array([3, 1, 2], kind) for kind in (pa.int8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float32())),
        pa.array(np.array([3, 1, 2], np.float16)),
        pa.array([Decimal("3.00"), Decimal(1), Decimal(2)]),
        pa.array([3000, 1000, 2000], pa.duration("ms")),
        pa.array([3, 1, 2], pa.time32("s")),
        pa.array(["0:00:03", "00:00:01", "00:00:02.0"]),
        pa.array([3.0, 1, 2]).dictionary_encode(),
        pa.array(["3", "1", "2"]).dictionary_encode(),
        pa.array(["3", "1", "2"], pa.string_view()),
        pa.array([b"3", b"1", b"2"]),
        pa.RunEndEncodedArray.from_arrays([1, 2, 3], [3.0, 1.0, 2.0]),
        pa.chunked_array([[3.0], [], [1.0, 2.0]]),
        pa.array([9.0, None, 3, 1, 2, 9])[2:5],
    ],
    ids=lambda values: str(values.type),
)
def test_arrow_types_of_numbers(values):
    assert encode({"x": values}).rows.tolist() == [[3], [1], [2]]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32(), 2), pa.list_(pa.int8(), 2), pa.large_list(pa.float64()), pa.list_view(pa.int64())]
)
def test_arrow_types_of_vectors(kind):
    vectors = pa.array([[9, 9], [1, 2], None, [3, None], [5, 6]], kind)[1:]
    expected = [[1, 2, 0], [np.nan, np.nan, 0], [3, np.nan, 0], [5, 6, 0]]
    np.testing.assert_array_equal(encode({"v": vectors, "x": [0] * 4}).rows, expected)


@pytest.mark.parametrize(
    "vectors", [["[1, 2.5]", "[3,4]", "[5]", "[6 7]"], [["1", "2.5"], ["3", "4"], ["5"], ["6", "7"]]]
)
def test_vectors_as_text_and_of_the_wrong_length(vectors):
    encoded = encode({"v": vectors})
    assert encoded.rows.tolist() == [[1, 2.5], [3, 4], [6, 7]]
    assert "a list of 2" in encoded.reasons[0].as_py()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S",
        " %Y-%m-%d %H:%M:%S.%f000 UTC",
        "%Y/%m/%d %H:%M:%S",
        "%Y%m%dT%H%M%SZ",
        "%Y%m%d%H%M%S",
        "%d.%m.%Y %H:%M:%S",
        "%d/%m/%Y %H:%M:%S",
        "%m/%d/%Y %I:%M:%S %p",
        "%d-%b-%Y %H:%M:%S",
        "%d/%b/%Y:%H:%M:%S %z",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M:%S",
        "%a %b %d %H:%M:%S %Y",
    ],
)
def test_spellings_of_times(spelling):
    assert encode({"ts": [f"{at:{spelling}}" for at in MOMENTS], "x": VALUES[:60]}).times.tolist() == MICROSECONDS


@pytest.mark.parametrize(
    "values",
    [
        *(pa.array(MOMENTS, pa.timestamp(unit, "Asia/Tokyo")) for unit in ("s", "ns")),
        [
            at.astimezone(dt.timezone(dt.timedelta(hours=-step % 7 - 3.5))).isoformat()
            for step, at in enumerate(MOMENTS)
        ],
        *([time * factor // 10**6 for time in MICROSECONDS] for factor in (1, 1000, 10**6, 10**9)),
        [str(time / 1e6) for time in MICROSECONDS],
    ],
)
def test_types_of_times(values):
    assert encode({"created": values, "x": VALUES[:60]}).times.tolist() == MICROSECONDS


def test_a_bad_time_costs_its_row():
    times = ["2026-01-01T00:00:00.25+01:00", "2026-02-30", None, "soon", "2026-01-01", "1767225600", "2026-01-01 00:00"]
    encoded = encode({"ts": times + times[-1:] * 3, "x": VALUES[:10]}, time="ts")
    assert encoded.rejected.tolist() == [1, 2, 3]
    assert (encoded.times - 1767225600 * 10**6).tolist() == [-3_599_750_000] + [0] * 6
    assert encoded.reasons.to_pylist()[1:] == ["column 'ts': the time is missing", "column 'ts': 'soon' is not a time"]


@pytest.mark.parametrize(("text", "spelling"), [("01-02-2026 00:00", "%d/%m/%Y"), ("02/01/26 00:00", "%m/%d/%y %H:%M")])
def test_an_ambiguous_date_stops_until_the_format_is_given(text, spelling):
    columns = {"ts": [text] * 3, "x": VALUES[:3]}
    with pytest.raises(DataError, match=f"{text}.*--time-format"):
        encode(columns)
    assert encode(columns, time_format=spelling).times[0] == np.datetime64("2026-02-01", "us").astype(int)


def test_time_format_sets_the_unit_of_small_numbers():
    columns = {"t": [0, 10, 5], "x": VALUES[:3]}
    assert encode(columns, time="t").times.tolist() == [0, 10**7, 5 * 10**6]
    assert encode(columns, time="t", time_format="ms").times.tolist() == [0, 10_000, 5000]
    with pytest.raises(OptionError, match="time_format"):
        encode(columns, time="t", time_format="dd/mm/yyyy")


def test_durations_of_the_size_of_a_spreadsheet_s_days_stay_a_feature():
    durations = np.random.default_rng(0).normal(45_000, 500, 60)
    assert encode({"response_time": durations}).rows[:, 0].tolist() == durations.tolist()


@pytest.mark.parametrize("named", [{"time": "ts"}, {}])
def test_a_spreadsheet_s_days_are_not_taken_for_seconds_or_a_feature(named):
    columns = {"ts": [time / 86_400e6 + 25_569 for time in MICROSECONDS], "x": VALUES[:60]}
    with pytest.raises(DataError, match="--time-format serial"):
        encode(columns, **named)
    assert encode(columns, **named, time_format="serial").times.tolist() == MICROSECONDS


def test_a_comma_in_a_column_of_decimal_points_is_read_only_if_its_file_says_how():
    encoder = Encoder.infer(pa.table({"x": [0.5, 4.25]}), ColumnOptions())
    unmarked = encoder.encode(pa.table({"x": ["5,007", "1,234.5"]}))
    assert unmarked.rows.tolist() == [[1234.5]]
    assert "decimal mark or a thousands separator" in unmarked.reasons[0].as_py()
    marked = pa.table([["5,007"]], pa.schema([pa.field("x", pa.string(), metadata={"decimal": ","})]))
    assert encoder.encode(marked).rows.tolist() == [[5.007]]
    assert encode(stack([marked, marked])).rows.tolist() == [[5.007]] * 2
    assert encode(stack([pa.table({"x": [0.5]}), marked])).rows.tolist() == [[0.5], [5.007]]


def spark_vectors(rows):
    kinds = {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    return pa.array(rows, pa.struct(kinds))


def test_spark_s_vectors_are_made_dense():
    rows = [
        (0, 4, [1, 3], [5, 6]),
        (1, None, None, [1, 2, 3, 4]),
        None,
        (0, 4, [], []),
        (0, 4, [4], [1]),
        (0, 4, [], [1]),
    ]
    encoded = encode({"v": spark_vectors(rows), "x": [0] * 6})
    np.testing.assert_array_equal(encoded.rows[:, :4], [[0, 5, 0, 6], [1, 2, 3, 4], [np.nan] * 4, [0] * 4])
    assert encoded.rejected.tolist() == [4, 5]
    with pytest.raises(DataError, match="sparse vectors of 262,144"):
        encode({"v": spark_vectors([(0, 2**18, [1], [1])])})


def test_a_prediction_says_why_a_row_does_not_fit():
    encoder = Encoder.infer(pa.table({"latency_ms": [1.0], "v": [[1, 2]]}), ColumnOptions())
    rows = pa.table({"latncy_ms": [9, None, None], "v": [[1, 2], [1, 2, 3], [1, 2]], "other": [1, 1, 1]})
    assert encoder.encode(rows, learn=False).reasons.to_pylist() == [
        "column 'latency_ms' is missing, and the row has the unknown field 'latncy_ms'",
        "column 'v': '[1,2,3]' is not a list of 2 finite numbers: it has 3",
    ]
