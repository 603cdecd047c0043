import numpy as np
import pandas as pd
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


def access_log(days, seed=0):
    """Two pages' worth of steady traffic with a daily swing, and a few clients a day that come once, in a burst."""
    random, parts = np.random.default_rng(seed), []
    for day in range(days):
        count = int(2500 * random.uniform(0.85, 1.15))
        bursts = [(f"crawler-{day}-{each}", random.integers(30, 70)) for each in range(4)]
        clients = [f"client-{each}" for each in random.zipf(1.3, count) % 500]
        clients += [name for name, size in bursts for _ in range(size)]
        starts = [np.full(size, random.uniform(0, 86_000)) for _, size in bursts]
        seconds = day * 86_400 + np.concatenate([86_400 * random.beta(2, 2, count), *starts])
        pages = np.minimum(random.geometric(0.15, len(clients)), 30)
        parts.append(
            pd.DataFrame({"ts": pd.to_datetime(seconds.round(), unit="s"), "client": clients})
            .assign(path=[f"/{chr(97 + page % 26) * (1 + page // 26)}" for page in pages])
            .assign(size=random.normal(100 + 40 * (pages % 4), 3), host=random.choice(list("abcd"), len(clients)))
            .assign(wait=random.normal(20, 2, len(clients)))
        )
    return pd.concat(parts).sort_values("ts", ignore_index=True)


def day(engine, number, **options):
    return engine.clusters(f"1970-01-{number + 1:02}", f"1970-01-{number + 2:02}", **options)


@pytest.fixture(scope="module")
def site():
    log = access_log(10)
    today = log["ts"].dt.day - 1
    log.loc[(today == 8) & (log["host"] == "c"), "wait"] += 3
    scan = log[today == 9].iloc[1000:1400].assign(client="scanner")
    engine = Engine(time="ts")
    engine.ingest(pd.concat([log, scan]).sort_values("ts", ignore_index=True))
    return engine


def test_ordinary_days_of_an_access_log_differ_in_nothing(site):
    assert [day(site, number + 1).diff(day(site, number))["message"].to_pylist() for number in range(7)] == [[]] * 7


def test_a_measure_that_moved_is_told_once_with_its_value(site):
    (row,) = [row for row in day(site, 8).diff(day(site, 7)).to_pylist() if row["kind"] != "cluster"]
    assert (row["kind"], row["id"], row["where"]) == ("measure", None, [{"column": "host", "value": "c"}])
    assert row["columns"][0]["column"] == "wait" and row["message"].startswith("host=c: wait moved from")


def test_a_new_value_is_told_only_if_new_values_are_not_usually_so_large(site):
    (row,) = [row for row in day(site, 9).diff(day(site, 7)).to_pylist() if "client" in row["message"]]
    assert (row["kind"], row["changes"], row["name"]) == ("value", ["new"], "client=scanner")
    assert row["count_after"] == pytest.approx(400, abs=5)


def test_where_keeps_a_diff_to_one_value_s_rows(site):
    moved, steady = (day(site, 8, where={"host": host}).diff(day(site, 7, where={"host": host})) for host in "ca")
    assert "wait moved" in moved["message"][0].as_py() and not len(steady)


def test_a_new_template_is_named():
    random = np.random.default_rng(0)
    forms = ["Connection from 10.0.0.{} closed", "Request {} served from the cache", "Worker {} is idle again"]
    lines = [forms[form].format(random.integers(250)) for form in random.integers(3, size=7200)]
    lines[5000:6200:20] = [f"No space left on device {number}" for number in range(60)]
    engine = Engine(time="ts")
    engine.ingest(pa.table({"ts": pa.array(np.arange(7200), pa.timestamp("s")), "message": lines}))
    (message,) = window(engine, 1, 2).diff(window(engine, 0, 1))["message"].to_pylist()
    assert "No space left on device <*>" in message and "new, 60 rows" in message
    templates = engine.templates().to_pylist()
    assert templates[-1]["template"] == "No space left on device <*>" and sum(t["count"] for t in templates) == 7200
    assert engine.clusters(where={"message": "No space left on device <*>"}).rows == 60


def test_a_value_that_moves_a_measure_in_every_cluster_is_told_in_their_place():
    rows = pa.concat_tables([hour(number, (A, 1500), (B, 1500), (C, 1500)) for number in range(2)]).to_pandas()
    random = np.random.default_rng(0)
    rows = rows.assign(host=random.choice(list("abcd"), len(rows)), cpu=random.normal(35, 3, len(rows)))
    rows.loc[(rows["ts"].dt.hour == 1) & (rows["host"] == "c"), "cpu"] += 9
    engine = Engine(time="ts", n_clusters=3)
    engine.ingest(rows)
    (row,) = window(engine, 1, 2).diff(window(engine, 0, 1)).to_pylist()
    assert (row["name"], row["columns"][0]["column"]) == ("host=c", "cpu")


def test_a_new_value_that_swamps_its_hour_is_told_and_not_the_total():
    log = access_log(4)
    noon = log[(log["ts"] >= "1970-01-04T12:00") & (log["ts"] < "1970-01-04T13:00")]
    engine = Engine(time="ts")
    engine.ingest(pd.concat([log, *[noon.assign(client="scanner")] * 3]).sort_values("ts"))
    after, before = (engine.clusters(f"1970-01-04T{hour}:00", f"1970-01-04T{hour + 1}:00") for hour in (12, 11))
    assert after.diff(before)["message"][0].as_py() == f"client=scanner: new, {3 * len(noon)} rows"
