import numpy as np
import pyarrow as pa
import pytest

from birchstream import Engine, OptionError
from birchstream.history.identity import FIRST_TEMPORARY_ID

A, B, C, D = (0, 0), (20, 0), (0, 20), (20, 20)


def hour(number, *groups):
    """An hour of rows: for each group its centre, its count and optionally its colour."""
    random = np.random.default_rng(number)
    points = np.concatenate([random.normal(group[0], 1, (group[1], 2)) for group in groups])
    colours = np.concatenate([[group[2] if len(group) > 2 else "red"] * group[1] for group in groups])
    seconds = 3600 * number + random.integers(3600, size=len(points))
    table = pa.table({"ts": pa.array(seconds, pa.timestamp("s")), "x": points[:, 0], "y": points[:, 1], "c": colours})
    return table.sort_by("ts")


def engine_of(*hours, **options):
    engine = Engine(time="ts", **options)
    for number, groups in enumerate(hours):
        engine.ingest(hour(number, *groups))
    return engine


def window(engine, start, end, **options):
    return engine.clusters(f"1970-01-01T{start:02}:00", f"1970-01-01T{end:02}:00", **options)


def sizes(table):
    return sorted((row["changes"], row["count_before"], row["count_after"]) for row in table.to_pylist())


def test_new_gone_grown_and_shrunk():
    engine = engine_of([(A, 900), (B, 600), (C, 500)], [(A, 300), (B, 1200), (D, 400)])
    table = window(engine, 1, 2).diff(window(engine, 0, 1))
    assert sizes(table) == [(["gone"], 500, 0), (["grown"], 600, 1200), (["new"], 0, 400), (["shrunk"], 900, 300)]
    (new,) = [row for row in table.to_pylist() if row["changes"] == ["new"]]
    assert new["share_after"] == pytest.approx(400 / 1900) and new["columns"][0]["column"] == "y"


def test_a_move_names_its_columns():
    engine = engine_of([(A, 900), (B, 900)], [((0, 1), 900), (B, 900)], n_clusters=2)
    (row,) = window(engine, 1, 2).diff(window(engine, 0, 1)).to_pylist()
    (shift,) = row["columns"]
    assert row["changes"] == ["moved"] and shift["column"] == "y"
    assert [shift["other"], shift["value"], shift["strength"]] == pytest.approx([0, 1, 1], abs=0.15)


def test_a_change_of_category_shares_is_a_move():
    engine = engine_of([(A, 900), (B, 900)], [(A, 600), (A, 300, "blue"), (B, 900)], n_clusters=2)
    (row,) = window(engine, 1, 2).diff(window(engine, 0, 1)).to_pylist()
    (shift,) = row["columns"]
    assert (shift["column"], shift["category"], shift["other"]) == ("c", "blue", 0)
    assert shift["value"] == pytest.approx(1 / 3)


def test_a_longer_window_or_a_new_neighbour_is_no_change():
    steady = [(A, 900), (B, 600)]
    engine = engine_of(steady, steady, steady, [*steady, (C, 1500)], [*steady, (C, 1500)])
    first = window(engine, 0, 1)
    assert sizes(window(engine, 1, 3).diff(first)) == sizes(first.diff(first)) == []
    assert sizes(window(engine, 3, 4).diff(first)) == [(["new"], 0, 1500)]
    assert sizes(window(engine, 3, 5).diff(first)) == [(["new"], 0, 3000)]


def test_growth_shows_between_windows_of_different_lengths():
    engine = engine_of([(A, 900), (B, 600)], *[[(A, 900), (B, 1800)]] * 2)
    assert sizes(window(engine, 1, 3).diff(window(engine, 0, 1))) == [(["grown"], 600, 3600)]


def test_chance_in_a_small_cluster_is_no_change():
    engine = engine_of([(A, 1500), (B, 20)], [(A, 1500), (B, 30)], n_clusters=2)
    assert sizes(window(engine, 1, 2).diff(window(engine, 0, 1))) == []


def test_temporary_ids_are_matched_by_their_rows_and_not_by_their_numbers():
    engine = engine_of([(A, 1500), (B, 800), (C, 400)], [(A, 1500), (B, 400), (C, 900)], n_clusters=1)
    before, after = window(engine, 0, 1, n_clusters=3), window(engine, 1, 2, n_clusters=3)
    assert (after.table["id"].to_numpy() >= FIRST_TEMPORARY_ID).sum() == 2
    assert sizes(after.diff(before)) == [(["grown"], 400, 900), (["shrunk"], 800, 400)]


def test_a_temporary_id_names_one_cluster_of_a_comparison():
    engine = engine_of([(A, 1500), (B, 800)], [(A, 1500), (C, 700)], n_clusters=1)
    table = window(engine, 1, 2, n_clusters=2).diff(window(engine, 0, 1, n_clusters=2))
    assert sizes(table) == [(["gone"], 800, 0), (["new"], 0, 700)]
    assert len(set(table["id"].to_pylist())) == 2


def test_an_empty_side_and_other_columns():
    engine = engine_of([(A, 900), (B, 600)])
    for empty in (window(engine, 5, 6), Engine().clusters()):
        assert sizes(engine.clusters().diff(empty)) == [(["new"], 0, 600), (["new"], 0, 900)]
        assert sizes(empty.diff(engine.clusters())) == [(["gone"], 600, 0), (["gone"], 900, 0)]
    with pytest.raises(OptionError, match="different columns"):
        engine.clusters().diff(engine_of([(A, 900)], ignore=["c"]).clusters())


def test_traits_compare_a_cluster_with_the_rows_of_the_others():
    groups = (A, 900), (B, 600), (C, 300, "blue")
    rows = hour(0, *groups)
    x, blue = rows["x"].to_numpy(), rows["c"].to_numpy() == "blue"
    _, second, third = engine_of(groups, n_clusters=3).clusters().traits
    own, rest = x[x > 10], x[x < 10]
    expected = [own.mean(), rest.mean(), (own.mean() - rest.mean()) / np.sqrt((own.var() + rest.var()) / 2)]
    assert second[0]["column"] == "x"
    assert [second[0]["value"], second[0]["other"]] == pytest.approx(expected[:2])
    assert 0.5 * expected[2] < second[0]["strength"] <= expected[2]
    assert (third[0]["category"], third[0]["value"], third[0]["other"]) == ("blue", blue[blue].mean(), 0)
