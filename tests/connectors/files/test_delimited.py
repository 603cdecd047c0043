import csv
import io

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream_connectors import SourceError, open_sink
from birchstream_connectors.limits import MAX_COLUMNS, MAX_RECORD_BYTES
from tests.connectors.reading import read

CLEAN = "city,n,x\nOslo,1,0.5\nSan José,-20,1.25\nRome,3,7\n"
ROWS = [{"city": "Oslo", "n": 1, "x": 0.5}, {"city": "San José", "n": -20, "x": 1.25}, {"city": "Rome", "n": 3, "x": 7}]


@pytest.fixture
def parse(tmp_path):
    def parse(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, **options)

    return parse


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "unended": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n  \n"),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "long preamble": "".join(f"note {i}\n" for i in range(40)) + CLEAN,
    "comments": "# Exported: 2024-01-02, 10:00, by hand\n# Source: shop\n" + CLEAN,
    "commented header": "# " + CLEAN,
    "groups": "Details,Values,\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": CLEAN.replace("\n", ",\n").replace("x,", "x"),
    "trailing separator on header": CLEAN.replace("x", "x,"),
    "separator rows": CLEAN + ",,\n,,\n",
    "padded header": CLEAN.replace("city,n,x", "city , n ,x "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted and spaced": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "aligned": '  city    n     x\n  Oslo    1   0.5 \n"San José" -20 1.25\nRome 3 7\n',
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_clean_result(parse, name):
    result = parse(VARIANTS[name])
    assert (result.rows, result.rejected) == (ROWS, [])


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1,2\n3,4\n", [{"x0": 1, "x1": 2}, {"x0": 3, "x1": 4}]),
        ("# note\n1,2\n3,4\n", [{"x0": 1, "x1": 2}, {"x0": 3, "x1": 4}]),
        ("0,1\n0.5,4\n", [{"0": 0.5, "1": 4}]),
        ("land,2019,2020\nPeru,1.5,2\n", [{"land": "Peru", "2019": 1.5, "2020": 2}]),
        (",a\n0,5\n1,6\n", [{"unnamed_0": 0, "a": 5}, {"unnamed_0": 1, "a": 6}]),
        ("a,b\nr1,1,2\nr2,3,4\n", [{"unnamed_0": "r1", "a": 1, "b": 2}, {"unnamed_0": "r2", "a": 3, "b": 4}]),
        ("a,a\n1,2\n", [{"a": 1, "a_2": 2}]),
        ("a\n1\n2\n", [{"a": 1}, {"a": 2}]),
        ("a,b\nx,y\nz,\n", [{"a": "x", "b": "y"}, {"a": "z", "b": None}]),
        ("a,b\n1,oops\n2,3\n4,5\n", [{"a": 1, "b": "oops"}, {"a": 2, "b": "3"}, {"a": 4, "b": "5"}]),
        ("a;b\n1,5;2,5\n3,5;1.234\n", [{"a": "1,5", "b": "2,5"}, {"a": "3,5", "b": "1.234"}]),
        ("a;b\n1,5;1.234\n", [{"a": "1,5", "b": "1.234"}]),
        ("Sales, May\na;b\nx;1,5\ny;2,5\n", [{"a": "x", "b": "1,5"}, {"a": "y", "b": "2,5"}]),
        ("Station,Oslo\n\nx,y\n5,1\n", [{"x": 5, "y": 1}]),
        ("Exported:,2024-01-02\n\nname,x\na,1\n", [{"name": "a", "x": 1}]),
        ('n,note\n1,"a\nb"\n2,"c\nd"\n', [{"n": 1, "note": "a\nb"}, {"n": 2, "note": "c\nd"}]),
        ('{"a":1,"b":2}\n', [{"a": 1, "b": 2}]),
        ("PAR1,b\n1,2\n", [{"PAR1": 1, "b": 2}]),
        ("n,tags\n1,a|b|c\n2,d|e|f\n", [{"n": 1, "tags": "a|b|c"}, {"n": 2, "tags": "d|e|f"}]),
        ('n,size\n1,5" pipe\n2,6" pipe\n', [{"n": 1, "size": '5" pipe'}, {"n": 2, "size": '6" pipe'}]),
        ("x,y\n[m],[kg]\n1,2\n", [{"x": "[m]", "y": "[kg]"}, {"x": "1", "y": "2"}]),
        ("k,x\na,n/a\nb,2\n", [{"k": "a", "x": "n/a"}, {"k": "b", "x": "2"}]),
        ("k,x\na,inf\nb,2\n", [{"k": "a", "x": float("inf")}, {"k": "b", "x": 2}]),
        ("a,b\n", []),
        ("\n\n", []),
        ("", []),
    ],
)
def test_layouts(parse, content, rows):
    result = parse(content)
    assert (result.rows, result.rejected) == (rows, [])


@pytest.mark.parametrize(
    "cell", ["007", "01/02/2024", "2024-01-02", "12345678901234567890", "+4712345678", "0x1F", "12E3", "n/a", "true"]
)
def test_a_cell_that_a_type_would_alter_stays_text(parse, cell):
    assert parse(f"a,b\n1,1\n2,{cell}\n").column("b") == ["1", cell]


def test_few_decimals_keep_their_spelling_but_are_written_out_as_numbers(parse, tmp_path):
    result = parse("version,ms\n" + "".join(f"1.{9 + i % 2},{i / 7:.2f}\n" for i in range(500)))
    assert result.rows[:2] == [{"version": "1.9", "ms": 0}, {"version": "1.10", "ms": 0.14}]
    with open_sink(tmp_path / "out.parquet") as sink:
        sink.write(result.chunks[0].table)
    assert pq.read_table(tmp_path / "out.parquet")["version"][:2].to_pylist() == [1.9, 1.1]


def test_many_decimals_keep_their_spelling_if_it_tells_them_apart_or_if_asked(parse):
    versions = [f"1.{i}" for i in range(300)]
    assert parse("v\n" + "\n".join(versions)).column("v") == versions
    codes = [f"{i}.10" for i in range(300)]
    assert parse("v\n" + "\n".join(codes), as_text=["v"]).column("v") == codes


@pytest.mark.parametrize(
    ("content", "commas"),
    [("a;b\nx;5,007\n", True), ("a\tb\n1,5\t5,007\n", True), ("a\tb\nx\t5,007\n", False), ("a;b\n1.5;5,007\n", False)],
)
def test_a_column_says_if_its_file_writes_decimal_commas(parse, content, commas):
    table = parse(content).chunks[0].table
    assert (table["b"].to_pylist(), table.field("b").metadata == {b"decimal": b","}) == (["5,007"], commas)


@pytest.mark.parametrize("before", [3, 500])
@pytest.mark.parametrize("between", [0, 1, 1000])
@pytest.mark.parametrize("layout", ["{n},{item},0.5", "{item},{n},0.5", "{n},0.5,{item}"])
def test_two_stray_quotes_cost_one_line(parse, before, between, layout):
    items = ["cable"] * before + ['"cut off'] + ["cable"] * between + ['monitor 27"', "cable"]
    rows = [layout.format(n=n, item=item) for n, item in enumerate(items)]
    result = parse("\n".join([layout.format(n="n", item="item").replace("0.5", "x"), *rows]))
    assert (result.column("item"), result.bad_lines) == (items[:before] + items[before + 1 :], [before + 2])


def test_a_cell_of_several_lines_may_have_the_commas_of_a_row(parse):
    address = "Main Street, 5\nOslo, Viken, Norway\nEurope, Earth"
    assert parse(f'n,address,x\n1,home,2\n2,"{address}",3\n').column("address") == ["home", address]


def test_a_late_word_turns_only_its_own_chunk_to_text(parse):
    lines = [f"{i},{i}.5\n" for i in range(200_000)]
    lines[100_000] = "100000,n/a\n"
    result = parse("i,x\n" + "".join(lines))
    kinds = [str(chunk.table["x"].type) for chunk in result.chunks if chunk.table.num_rows]
    assert kinds.count("string") == 1 and kinds[0] == kinds[-1] == "double"
    assert result.column("i") == [offset - 2 for offset in result.offsets] == list(range(200_000))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b"Bern,4", "expected 3 cells, found 2"),
        (b"Bern,4,5,6", "expected 3 cells, found 4"),
        (b'"Bern,4,5', "quote is not closed"),
        (b"Z\xfcrich,4,5", "--encoding"),
        (b"city,n,x", "header again"),
        pytest.param(b"x" * (MAX_RECORD_BYTES * 2 + 9) + b",4,5", "16 MiB", id="long"),
    ],
)
def test_a_bad_line_is_rejected_and_its_neighbours_go_on(parse, line, reason):
    body = CLEAN.partition("\n")[2].replace("Rome", '"Rome"').encode()
    result = parse(CLEAN.encode() + line + b"\n" + body)
    assert (result.rows, result.offsets, result.bad_lines) == (ROWS * 2, [2, 3, 4, 6, 7, 8], [5])
    assert reason in result.rejected[0]["reason"]
    assert result.rejected[0]["raw"] == line[:4096].decode(errors="backslashreplace")


@pytest.mark.parametrize("line", ["1,2", "1;2;3", "1,2,3,4", "garbage"])
def test_a_table_that_goes_bad_early_keeps_its_layout(parse, line):
    result = parse(CLEAN + f"{line}\n" * 50)
    assert (result.rows, result.bad_lines) == (ROWS, list(range(5, 55)))


def test_a_last_row_of_totals_is_rejected(parse):
    result = parse(CLEAN + "Total,-16,8.75\n")
    assert (result.rows, result.bad_lines) == (ROWS, [5])


@pytest.mark.parametrize(
    ("content", "message", "options", "rows"),
    [
        ("x\n1,5\n2,5\n3,5\n", "--delimiter", {"delimiter": ";"}, [{"x": "1,5"}, {"x": "2,5"}, {"x": "3,5"}]),
        ("Report\n1,2,3\n", "--skip-rows", {"skip_rows": 1}, [{"x0": 1, "x1": 2, "x2": 3}]),
        (CLEAN.encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}, ROWS),
        ("é,b\n1,2\n".encode("cp1252"), "--encoding", {"encoding": "cp1252"}, [{"é": 1, "b": 2}]),
    ],
)
def test_doubt_names_the_flag_that_settles_it(parse, content, message, options, rows):
    with pytest.raises(SourceError, match=message):
        parse(content)
    assert parse(content, **options).rows == rows


@pytest.mark.parametrize(
    "title", ["Sales report, May\n", "Exported:,2024-01-02\n", "Year,2024\n", "Shop:,Oslo\nBy:,Ann\n", "Report\nA, b\n"]
)
def test_a_title_of_two_cells_above_two_columns(parse, title):
    result = parse(title + "x,y\n1,2\n3,4\n")
    assert (result.rows, result.rejected) == ([{"x": 1, "y": 2}, {"x": 3, "y": 4}], [])


@pytest.mark.parametrize("title", ["Station,Oslo", "Year,2024"])
def test_a_title_that_may_be_a_header_or_data_is_asked_about(parse, title):
    content = f"{title}\nname,x\na,1\nb,2\n"
    with pytest.raises(SourceError, match=f"'{title}' may be a title.*--skip-rows 1; if not, --header"):
        parse(content)
    assert parse(content, skip_rows=1).column("x") == [1, 2]
    assert parse(content, header=True).column(title.split(",")[0]) == ["name", "a", "b"]


def test_options_overrule_the_first_lines(parse):
    assert parse("7,9\n1,2\n", header=True).rows == [{"7": 1, "9": 2}]
    assert parse("a,b\nc,d\n", header=False).column("x0") == ["a", "c"]
    assert parse('a,b\n"c,d\n', quote="").rows == [{"a": '"c', "b": "d"}]


def test_the_limit_on_columns(parse):
    def table(width):
        return ",".join(f"c{i}" for i in range(width)) + "\n" + ",".join(["1.5"] * width) + "\n"

    assert len(parse(table(MAX_COLUMNS)).rows[0]) == MAX_COLUMNS
    with pytest.raises(SourceError, match="limit is 20,000"):
        parse(table(MAX_COLUMNS + 1))


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.text('ab ,;"\n\r\té', min_size=1, max_size=40), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_reads_what_the_standard_library_writes(tmp_path_factory, cells, delimiter, quoting):
    text, lines = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    for row in [("n", "text", "x"), *((index, cell, 0.5) for index, cell in enumerate(cells))]:
        lines.append(len(text.getvalue().encode().splitlines()) + 1)
        writer.writerow(row)
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(text.getvalue().encode())
    result = read(path)
    assert (result.column("text"), result.offsets, result.rejected) == (cells, lines[1:], [])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.text('1a ,"\n\r', max_size=60), st.sampled_from(", "))
def test_noise_never_makes_rows_slip_against_their_lines(tmp_path_factory, noise, delimiter):
    rows = "".join(f"{i},row,5\n" for i in range(40)).replace(",", delimiter)
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_bytes(f"n{delimiter}kind{delimiter}x\n{rows}{noise}\n{rows}".encode())
    result, lines = read(path), path.read_bytes().splitlines()
    found = [(row["n"], line) for row, line in zip(result.rows, result.offsets, strict=True) if row["kind"] == "row"]
    assert len(found) == 80
    assert all(lines[line - 1].startswith(f"{n}{delimiter}row".encode()) for n, line in found)
