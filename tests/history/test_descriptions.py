import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import birchstream
from birchstream import Engine, OptionError
from birchstream.alerts import Feedback

START = pd.Timestamp("2026-01-01", tz="UTC")
SIZES = np.array([10.0, 50.0, 90.0])


def orders(count=12_000, step="30s", seed=0):
    """Three kinds of order. The region and the customer go with nothing, and errors are rare."""
    random = np.random.default_rng(seed)
    kind = random.choice(3, count, p=[0.5, 0.3, 0.2])
    customers = np.where(random.random(count) < 0.2, 7, random.integers(3000, size=count))
    return pd.DataFrame(
        {
            "ts": pd.date_range(START, periods=count, freq=step),
            "size": SIZES[kind] + random.normal(size=count),
            "kind": np.array(["small", "medium", "large"])[kind],
            "region": [f"region {chr(97 + each)}" for each in random.integers(20, size=count)],
            "customer": [f"c{each}" for each in customers],
            "error": np.where(random.random(count) < 0.03, "TIMEOUT", None),
        }
    )


ROLES = {"region": "category", "customer": "category"}
ORDERS = orders()


def write(path, events=ORDERS, step=5000, **options):
    with Engine(path, roles=ROLES, n_clusters=3, **options) as engine:
        for start in range(0, len(events), step):
            engine.ingest(events[start : start + step])
    return birchstream.open(path)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write(tmp_path_factory.mktemp("orders"))


def assert_describes(clusters, events, weights=None):
    events = events.assign(weight=1.0 if weights is None else weights)
    assert len(clusters) == 3
    for cluster in clusters.table.to_pylist():
        own = events[events["kind"] == cluster["center"]["kind"][0]["value"]]
        assert cluster["count"] == pytest.approx(own["weight"].sum())
        for column in ("kind", "region", "error", "customer"):
            shares, error = own.groupby(column)["weight"].sum() / cluster["count"], cluster["share_error"][column]
            assert error == 0 or (column == "customer" and error < 0.05)
            found = {each["value"]: each["share"] for each in cluster["center"][column] or []}
            assert column == "customer" or len(found) == min(10, len(shares))
            assert all(-1e-9 <= shares[value] - share <= error + 1e-9 for value, share in found.items())
        assert cluster["center"]["customer"][0]["value"] == "c7"
        assert cluster["missing"]["error"] == pytest.approx(own["weight"][own["error"].isna()].sum() / cluster["count"])
        for example in cluster["examples"]:
            (row,) = own[own["ts"] == example["time"]].to_dict("records")
            assert (example["row"]["size"], example["row"]["customer"]) == (row["size"], row["customer"])


def test_the_live_clusters_have_true_shares_names_and_real_examples(store):
    clusters = store.clusters()
    assert_describes(clusters, ORDERS)
    assert clusters.table["name"].to_pylist() == [f"kind={kind}" for kind in ("small", "medium", "large")]
    assert [len(each) for each in clusters.table["examples"].to_pylist()] == [3, 3, 3]
    assert clusters.table.to_pandas().shape[0] == 3


def test_a_rare_error_is_a_share_of_all_rows_beside_the_share_without_one(store):
    cluster = store.clusters().table.to_pylist()[0]
    assert cluster["center"]["error"] == [{"value": "TIMEOUT", "share": pytest.approx(0.03, abs=0.01)}]
    assert cluster["missing"]["error"] == pytest.approx(0.97, abs=0.01)


@pytest.mark.parametrize("day", [0, 3])
def test_an_old_and_a_recent_window_are_described_too(store, day):
    start, end = START + pd.Timedelta(days=day), START + pd.Timedelta(days=day + 1)
    window = store.clusters(start, end)
    assert_describes(window, ORDERS[(ORDERS["ts"] >= start) & (ORDERS["ts"] < end)])
    assert all(window.table["examples"].to_pylist())
    assert sorted(window.table["id"].to_pylist()) == sorted(store.clusters().table["id"].to_pylist())


def test_every_snapshot_is_described_though_old_ones_are_thinned(store):
    snapshots = store.snapshots().to_pylist()
    for snapshot in snapshots:
        assert_describes(store.clusters(snapshot=snapshot["snapshot"]), ORDERS[: int(snapshot["rows"])])
    assert len(store.clusters(snapshot=snapshots[-2]["snapshot"]).summary.features) <= 70


def test_merged_shards_are_described(tmp_path):
    write(tmp_path / "a", ORDERS[::2])
    write(tmp_path / "b", ORDERS[1::2], schema_from=tmp_path / "a")
    both = birchstream.open(tmp_path / "a", tmp_path / "b")
    assert_describes(both.clusters(), ORDERS)
    assert_describes(both.clusters(START), ORDERS)


def test_shares_decay_with_their_rows_and_weights_are_not_called_rows(tmp_path):
    store = write(tmp_path, half_life=2000)
    clusters = store.clusters()
    assert_describes(clusters, ORDERS, 2.0 ** ((np.arange(len(ORDERS)) + 1 - len(ORDERS)) / 2000))
    assert clusters.decayed and "rows" not in repr(clusters) and "not numbers of rows" in clusters.notes[0]
    assert not store.clusters(START).decayed


def test_descriptions_depend_on_neither_batches_nor_queries_nor_restarts(tmp_path, store):
    for start in range(0, len(ORDERS), 4321):
        write(tmp_path, ORDERS[start : start + 4321], 777).clusters(where={"kind": "small"})
    assert birchstream.open(tmp_path).clusters().table.to_pylist() == store.clusters().table.to_pylist()


@pytest.mark.parametrize("span", [(), (START,)])
def test_where_gives_the_clusters_of_a_value_s_rows(store, span):
    large = store.clusters(*span, where={"kind": "large"})
    own = ORDERS[ORDERS["kind"] == "large"]
    assert (len(large), large.rows, large.notes) == (1, len(own), [])
    assert large.table["center"][0].as_py()["size"] == pytest.approx(own["size"].mean())

    region, own = store.clusters(*span, where={"region": "region c"}), ORDERS[ORDERS["region"] == "region c"]
    assert region.table["count"].to_pylist() == pytest.approx(own["kind"].value_counts().tolist())
    assert "approximate" in region.notes[0] and "region=region c" in repr(region)
    for cluster in region.table.to_pylist():
        assert cluster["center"]["region"] == [{"value": "region c", "share": pytest.approx(1)}]
        assert all(example["row"]["region"] == "region c" for example in cluster["examples"])
    assert store.clusters(*span, where={"error": None}).rows == pytest.approx(ORDERS["error"].isna().sum())
    assert store.clusters(*span, where={"kind": "huge"}).as_json(quality=True)["clusters"] == []


@pytest.mark.parametrize("where", [{"size": 10}, {"nothing": "a"}, "kind=small", {"kind": ["small", "large"]}])
def test_a_bad_where_is_refused(store, where):
    for question in (store.clusters, store.anomalies, store.series):
        with pytest.raises(OptionError, match="where"):
            question(where=where)


def test_series_count_the_rows_of_the_stream_and_of_a_value(store):
    days = store.series(START + pd.Timedelta(days=1), START + pd.Timedelta(days=3), step="1d")
    assert days["rows"].to_pylist() == [2880, 2880]
    large = store.series(where={"kind": "large"}, step="1d")
    own = ORDERS[ORDERS["kind"] == "large"].groupby(ORDERS["ts"].dt.date)["size"]
    assert large["rows"].to_pylist()[1:] == own.size().tolist()[1:]
    assert large["size"].to_pylist()[1:] == pytest.approx(own.mean().tolist()[1:], abs=0.01)


def test_a_group_is_found_by_where_and_has_its_rows(tmp_path):
    events = ORDERS.copy()
    events.loc[9000:9059, ["size", "region"]] = 5000.0, "region z"
    store = write(tmp_path, events)
    groups = store.anomalies(where={"region": "region z"}).to_pylist()
    (group,) = [group for group in groups if group["kind"] == "unusual"]
    assert group not in store.anomalies(where={"region": "region a"}).to_pylist() and not group["muted"]
    assert {(row["size"], row["region"]) for row in store.anomaly_rows(group["id"])} == {(5000, "region z")}
    with pytest.raises(OptionError, match="no anomaly group 99"):
        store.anomaly_rows(99)


def test_a_user_s_name_replaces_the_generated_one(tmp_path):
    store = write(tmp_path, ORDERS[:2000])
    Feedback(tmp_path).name(store.clusters().table["id"][1].as_py(), "weekly shop")
    assert store.clusters().names[1] == store.clusters(START).table["name"][1].as_py() == "weekly shop"


def test_an_answer_can_be_pickled_and_says_why_a_row_has_no_cluster(store):
    clusters = pickle.loads(pickle.dumps(store.clusters()))
    assert not len(clusters.diff(clusters))
    with pytest.warns(UserWarning, match="1 of 2 rows have no cluster.*'size'"):
        assert clusters.predict(pa.table({"size": ["10", "ten"], "kind": ["small"] * 2})).null_count == 1


def test_a_centre_that_is_not_a_mean_is_marked():
    engine, random = Engine(), np.random.default_rng(0)
    engine.ingest(pa.table({"bytes": random.lognormal(8, 2, 2000), "x": random.normal(size=2000)}))
    assert engine.clusters().not_means == engine.clusters().as_json()["not_means"] == ["bytes"]


def test_embeddings_are_named_by_the_words_of_their_texts():
    random, topics = np.random.default_rng(0), ["refund", "password", "delivery"]
    topic, filler = random.integers(3, size=1500), ["".join(random.choice(list("abcdefgh"), 5)) for _ in range(3000)]
    texts = [f"{' '.join(random.choice(filler, 4))} about my {topics[each]}" for each in topic]
    vectors = random.normal(size=(3, 64))[topic] + 0.3 * random.normal(size=(1500, 64))
    engine = Engine()
    engine.ingest(pa.table({"text": texts, "embedding": list(vectors)}))
    clusters = engine.clusters()
    assert sorted(clusters.names) == sorted(topics) and not any(clusters.traits)
    for cluster in clusters.table.to_pylist():
        assert [example["row"]["text"].split()[-1] for example in cluster["examples"]] == [cluster["name"]] * 3


def test_many_clusters_have_an_overview_and_a_way_down():
    random = np.random.default_rng(0)
    centres = 30.0 * np.array([(x, y) for x in range(8) for y in range(6)])
    rows = pa.table(
        dict(zip("xy", (centres[random.integers(48, size=6000)] + random.normal(size=(6000, 2))).T, strict=True))
    )
    engine = Engine(n_clusters=48)
    engine.ingest(rows)
    clusters = engine.clusters()
    overview, counts = (
        clusters.overview(),
        dict(zip(*clusters.table.select(["id", "count"]).to_pydict().values(), strict=True)),
    )
    groups = overview.table.to_pylist()
    assert len(groups) == 20 and len(set(overview.names)) == 20
    assert sorted(member for group in groups for member in group["members"]) == sorted(counts)
    assert [group["count"] for group in groups] == [sum(map(counts.get, group["members"])) for group in groups]
    assert overview.predict(rows).to_pylist().count(groups[0]["id"]) == groups[0]["count"]
    assert sorted(overview.inside(groups[0]["id"]).table["id"].to_pylist()) == sorted(groups[0]["members"])
    parts = clusters.inside(groups[0]["id"])
    assert len(parts) > 1 and parts.rows == counts[groups[0]["id"]]


def test_old_ids_map_to_the_clusters_that_hold_their_rows_today(tmp_path):
    events = ORDERS[["ts", "size"]][:6000]
    with Engine(tmp_path, n_clusters=6) as engine:
        old = engine.ingest(events)["cluster"]
    with Engine(tmp_path, n_clusters=3) as engine:
        today, mapped = engine.clusters().predict(events), engine.current_ids(old)
        assert engine.current_ids([-1, 10**6, None]).to_pylist() == [-1, -1, None]
    assert not set(old.drop_null().to_pylist()) <= set(today.to_pylist())
    assert (
        np.mean([one == other for one, other in zip(mapped.to_pylist()[1000:], today.to_pylist()[1000:], strict=True)])
        > 0.99
    )


def test_retention_leaves_no_old_example_or_name_in_the_store(tmp_path):
    events = ORDERS.assign(customer=[f"day{time.day}-{row % 5}" for row, time in enumerate(ORDERS["ts"])])
    store = write(tmp_path, events, len(events), retention="1d")
    for snapshot in [None, *store.snapshots()["snapshot"].to_pylist()]:
        notes = store.clusters(snapshot=snapshot).summary.noted
        assert "day1-" not in str([notes.examples.row.to_pylist(), notes.counts["customer"].names.to_pylist()])
    assert "day5-" in str(store.clusters().table["center"].to_pylist())


def test_probabilities_go_by_the_order_of_the_table():
    engine = Engine(method="gmm", n_clusters=3)
    engine.ingest(ORDERS[["size"]][:3000])
    with np.errstate(all="raise", under="ignore"):
        found = engine.clusters().predict_proba(pa.table({"size": ["90", "10", "bad", "50"]}))
    np.testing.assert_allclose(found, [[0, 0, 1], [1, 0, 0], [np.nan] * 3, [0, 1, 0]], atol=1e-9)
