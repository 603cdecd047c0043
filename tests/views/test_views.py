from datetime import timedelta
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from scipy.cluster import hierarchy
from sklearn.decomposition import PCA

from birchstream import Engine, OptionError
from birchstream.views import legend
from birchstream.views import plane as planes
from birchstream.views.choice import choice
from birchstream.views.dendrogram import dendrogram
from birchstream.views.plane import plane
from birchstream.views.profiles import profiles
from tests import shops

TABLE, GROUP = shops.events()
KINDS = "map", "timeline", "dendrogram", "k"


def engine_of(table, **options):
    engine = Engine(**options)
    engine.ingest(table)
    return engine


@pytest.fixture(scope="module")
def engine():
    return engine_of(TABLE, time="ts", n_clusters=3)


@pytest.fixture(scope="module")
def ids(engine):
    """The cluster id of each true group."""
    found = engine.clusters().predict(TABLE).to_numpy()
    return [int(np.median(found[group == GROUP])) for group in range(3)]


def test_profiles_tell_the_raw_rows_means(engine, ids):
    first = {cluster["id"]: cluster["traits"][0] for cluster in profiles(engine.clusters())["clusters"]}
    for group, column in (0, "price"), (1, shops.ODD_COLUMN):
        trait, values = first[ids[group]], TABLE[column].to_numpy()
        assert trait["column"] == column
        assert trait["value"] == pytest.approx(values[group == GROUP].mean(), rel=0.01)
        assert trait["other"] == pytest.approx(values[group != GROUP].mean(), rel=0.01)
    assert first[ids[2]]["category"] == shops.MARKUP


def test_the_map_is_the_principal_plane():
    random = np.random.default_rng(2)
    rows = random.choice([-1, 1], (600, 30)) * np.r_[9, 5, np.ones(28)] @ np.linalg.qr(random.normal(size=(30, 30))).Q
    clusters = engine_of(rows, scale="none", n_clusters=2).clusters()
    assert len(clusters.summary.features) == 600 and not clusters.noise
    data, expected = plane(clusters), PCA(2, svd_solver="full").fit(rows)
    for name, truth in zip("xy", expected.transform(rows).T, strict=True):
        assert np.sort(np.abs(data[name])) == pytest.approx(np.sort(np.abs(truth)), abs=1e-4)
    assert f"{expected.explained_variance_ratio_[0]:.0%}" in data["axes"][0]["label"]


def test_a_far_cluster_does_not_shrink_the_rest_of_the_map():
    rows = np.random.default_rng(4).normal(size=(1000, 3)) + 1e6 * (np.arange(1000) % 20 == 0)[:, None]
    clusters = engine_of(rows, scale="none", n_clusters=2).clusters()
    data = plane(clusters)
    bulk = np.array(data["x"])[np.array(data["cluster"]) == clusters.table["id"][0].as_py()]
    assert np.ptp(bulk) > 0.4 * np.ptp(data["axes"][0]["limits"])


def test_a_map_along_columns_is_in_their_units(engine):
    data = plane(engine.clusters(), "price", shops.ODD_COLUMN)
    assert sum(data["count"]) == shops.ROWS
    assert np.average(data["x"], weights=data["count"]) == pytest.approx(TABLE["price"].to_numpy().mean())
    with pytest.raises(OptionError, match="y: there is no numeric column 'channel'"):
        plane(engine.clusters(), y="channel")


def test_a_crowded_map_keeps_every_cluster(engine, ids, monkeypatch):
    monkeypatch.setattr(planes, "MOST_POINTS", 40)
    data = plane(engine.clusters())
    assert len(data["x"]) == 40 < data["entries"] and set(ids) <= set(data["cluster"])


@pytest.mark.parametrize("method", ["kmeans", "average", "single", "centroid"])
def test_cutting_the_dendrogram_gives_the_querys_clusters(engine, method):
    data = dendrogram(engine.clusters(method=method), 20)
    linkage, counts = np.array(data["linkage"]), [leaf["count"] for leaf in data["leaves"]]
    assert hierarchy.is_valid_linkage(linkage) and hierarchy.leaves_list(linkage).tolist() == list(range(20))
    linkage[:, 2] = np.arange(19)
    for k in 2, 7, 20:
        sizes = np.bincount(hierarchy.fcluster(linkage, k, "maxclust"), counts)[1:]
        assert sorted(sizes) == sorted(engine.clusters(n_clusters=k, method=data["method"]).table["count"].to_pylist())


@pytest.mark.parametrize("method", ["kmeans", "cure", "gmm", "bisect"])
def test_the_dendrograms_branches_are_the_answers_clusters_whatever_the_method(method):
    rows = np.random.default_rng(5).lognormal(size=(3000, 3))
    clusters = engine_of(rows, scale="none", max_leaves=300).clusters(n_clusters=5, method=method)
    data = dendrogram(clusters, 30)
    linkage, counts = np.array(data["linkage"]), [leaf["count"] for leaf in data["leaves"]]
    assert hierarchy.is_valid_linkage(linkage)
    linkage[:, 2] = np.arange(29)
    sizes = np.bincount(hierarchy.fcluster(linkage, 5, "maxclust"), counts)[1:]
    assert sorted(sizes) == sorted(clusters.table["count"].to_pylist())


def test_a_timeline_keeps_to_the_rows_of_a_value(engine):
    counts = np.sum([series["counts"] for series in engine.timeline(where={"channel": shops.MARKUP})["series"]])
    assert counts == pytest.approx((GROUP == 2).sum(), rel=0.01)


def test_the_timeline_counts_each_groups_rows_in_each_bar(engine, ids):
    data = engine.timeline()
    assert (data["step"], data["edges"][0], data["edges"][-1]) == ("5m", "2026-03-01T00:00:00Z", "2026-03-01T12:00:00Z")
    counts = {series["id"]: series["counts"] for series in data["series"]}
    bars = np.arange(shops.ROWS) * 36 // 3000
    for group in range(3):
        assert counts[ids[group]] == pytest.approx(np.bincount(bars, group == GROUP), abs=2)
    assert sum(map(sum, counts.values())) == shops.ROWS


def test_rows_that_decay_has_forgotten_keep_their_cluster():
    moved = np.random.default_rng(3).normal(size=(shops.ROWS, 2)) + 50 * (np.arange(shops.ROWS) >= 4000)[:, None]
    table = pa.table({"ts": TABLE["ts"], "x": moved[:, 0], "y": moved[:, 1]})
    engine = engine_of(table, half_life="10m", refresh_every="1h")
    sizes = {series["id"]: sum(series["counts"]) for series in engine.timeline()["series"]}
    (now,) = engine.clusters().table["id"].to_pylist()
    assert sizes[now] == pytest.approx(8000, rel=0.02) and sizes.get(-1, 0) < 200


def test_a_timeline_of_a_window(engine):
    data = engine.timeline("2026-03-01T02:00", "2026-03-01T03:00")
    assert len(data["edges"]) == 13 and sum(sum(series["counts"]) for series in data["series"]) == 1000
    assert engine.timeline("2020-01-01", "2020-01-02")["series"] == []


def test_a_stray_time_does_not_stretch_the_timeline():
    stray, _ = shops.events(3, start=shops.START.replace(year=2999))
    data = engine_of(pa.concat_tables([TABLE[:5000], stray, TABLE[5000:]]), time="ts").timeline()
    assert (data["edges"][-1], data["outside"]) == ("2026-03-01T12:00:00Z", 3)


def test_bars_are_whole_frames_after_compaction(tmp_path):
    later, _ = shops.events(2000, start=shops.START + timedelta(days=3))
    with Engine(tmp_path, time="ts") as engine:
        engine.ingest(pa.concat_tables([TABLE, later]))
        engine.checkpoint()
        data = engine.timeline(end="2026-03-01T06:00")
    assert np.sum([series["counts"] for series in data["series"]], axis=0).tolist() == [1000] * 6


def test_without_event_time_the_bars_are_snapshots():
    engine = engine_of(TABLE.drop_columns("ts"), refresh_every=4000)
    data = engine.timeline()
    assert [bar["snapshot"] for bar in data["snapshots"]] == [*engine.snapshots()["snapshot"].to_pylist(), None]
    assert np.sum([series["counts"] for series in data["series"]], axis=0)[-1] == shops.ROWS


def test_the_choice_of_k_is_there_when_k_was_given(engine):
    data = choice(engine.clusters(n_clusters=7))
    assert (data["n_clusters"], data["auto"], data["k"][np.argmax(data["score"])]) == (7, 3, 3)


def test_colours_differ():
    assert len({legend.colour(cluster) for cluster in range(-1, 200)}) == 201


def test_a_notebook_gets_users_text_as_text(engine):
    page = ElementTree.fromstring(engine.clusters()._repr_html_().replace("<br>", "<br/>"))
    assert len(page.findall(".//tbody/tr")) == 3 and not page.findall(".//img") and not page.findall(".//b")
    assert shops.MARKUP in "".join(page.itertext())


@pytest.mark.parametrize("kind", KINDS)
def test_plots_are_written(engine, kind, tmp_path):
    figure = engine.plot(kind, tmp_path / "plot.svg")
    assert ElementTree.parse(tmp_path / "plot.svg").getroot().tag.endswith("svg")
    assert figure.axes[0].has_data() and figure._repr_png_().startswith(b"\x89PNG")


def test_a_plotted_column_name_is_no_formula(engine, tmp_path):
    axes = engine.clusters().plot("map", tmp_path / "map.png", x=shops.ODD_COLUMN, y="price").axes[0]
    assert axes.get_xlabel() == shops.ODD_COLUMN
    assert len(axes.collections[0].get_offsets()) == len(engine.clusters().summary.features)


@pytest.mark.parametrize("rows", [None, [[1.0]], [[1.0, 2.0, 3.0]] * 50, [[0.0], [1.0], [5.0]]])
def test_every_view_takes_next_to_no_rows(rows):
    engine = Engine()
    if rows:
        engine.ingest(np.array(rows) + 0.5)
    for kind in KINDS:
        assert engine.plot(kind)._repr_png_()
    assert "<table>" in engine.clusters()._repr_html_()


def test_wrong_plots_are_refused(engine, tmp_path):
    for wrong, message in [
        (lambda: engine.plot("pie"), "kind"),
        (lambda: engine.plot("map", tmp_path / "map.txt"), r"\.png"),
        (lambda: engine.plot("timeline", snapshot=1), "snapshot"),
        (lambda: engine.clusters().plot("timeline"), "history"),
    ]:
        with pytest.raises(OptionError, match=message):
            wrong()
