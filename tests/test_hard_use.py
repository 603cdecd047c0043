"""Mixed use against a plain model, odd surroundings, and fuzzed input."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import birchstream
from birchstream import Birch, Engine, OptionError, StoreError
from birchstream.alerts import Feedback
from birchstream.units.times import duration, instant, spelled
from tests.store.writer import write
from tests.streams import START, at, blobs, table

QUICK = {"derandomize": True, "database": None, "deadline": None}

FIELDS = [None, None, "load", "rank"]
CHANGES = [
    {"n_clusters": 3},
    {"method": "ward"},
    {"sensitivity": 2.0},
    {"max_leaves": 60},
    {"ignore": ["x1"]},
    {"ignore": []},
]


class EngineAgainstAList(RuleBasedStateMachine):
    """The plain model is the list of event times that have been ingested, and how many of them are durable."""

    def __init__(self):
        super().__init__()
        self.root, self.number = Path(tempfile.mkdtemp()), 0
        self.engine = Engine(self.root / "0", max_leaves=100, checkpoint_every="1d", time="ts")
        self.seconds, self.durable, self.now = np.empty(0), 0, 0.0

    @rule(
        count=st.sampled_from([0, 1, 40, 700, 3000]),
        step=st.sampled_from([0.01, 5, 200]),
        late=st.booleans(),
        field=st.sampled_from(FIELDS),
    )
    def ingest(self, count, step, late, field):
        seconds = np.floor(self.now + np.arange(count) * step - late * self.now * (np.arange(count) % 7 == 0))
        events = table(blobs(count, len(self.seconds))[0], seconds)
        if field:
            values = np.arange(count) % 7 + 0.5
            events = events.append_column(
                field, pa.array(values if field == "load" else values.astype(str).astype(object) + "th")
            )
        self.engine.ingest(events, position=len(self.seconds) + count)
        self.seconds, self.now = np.r_[self.seconds, seconds], self.now + count * step

    @rule(share=st.floats(0, 1), length=st.sampled_from([60, 5000, 500_000]))
    def query(self, share, length):
        found = self.engine.clusters(at(share * self.now), at(share * self.now + length))
        edges = [found.start, found.end] if found.start else []
        edges = [(np.datetime64(edge.replace(tzinfo=None)) - START) / np.timedelta64(1, "s") for edge in edges] or [
            0,
            0,
        ]
        assert found.rows == np.count_nonzero((self.seconds >= edges[0]) & (self.seconds < edges[1]))
        assert sum(found.table["count"].to_pylist()) + found.noise == found.rows
        assert self.engine.clusters().rows == len(self.seconds)

    @rule()
    def checkpoint(self):
        self.engine.checkpoint()
        self.durable = len(self.seconds)
        assert birchstream.open(self.root / str(self.number)).clusters("2000-01-01").rows == self.durable

    @rule()
    def crash(self):
        """What a crash leaves is the folder as it stands."""
        self.number += 1
        left = shutil.copytree(self.root / str(self.number - 1), self.root / str(self.number))
        self.engine.close()
        self.engine, self.seconds = Engine(left), self.seconds[: self.durable]
        assert (self.engine.positions or 0) == self.durable

    @rule(options=st.sampled_from(CHANGES))
    def change_options(self, options):
        self.engine.close()
        self.engine, self.durable = Engine(self.root / str(self.number), **options), len(self.seconds)
        assert all(self.engine.status()["settings"][name]["value"] == value for name, value in options.items())

    @rule()
    def mute_or_unmute(self):
        feedback = Feedback(self.root / str(self.number))
        feedback.unmute(mutes[0].id) if (mutes := feedback.mutes()) else feedback.mute(kind="unusual")

    @precondition(lambda self: self.durable >= 1000)
    @rule()
    def merge(self):
        own, other, both = self.root / str(self.number), *(Path(tempfile.mkdtemp(dir=self.root)) / "s" for _ in "ab")
        with Engine(other, max_leaves=100, time="ts", schema_from=str(own)) as engine:
            engine.ingest(table(blobs(1200)[0], np.arange(1200)))
        birchstream.merge_stores([own, other], both)
        for store in (birchstream.open(own, other), birchstream.open(both)):
            assert store.clusters().rows == store.clusters("2000-01-01").rows == self.durable + 1200

    @invariant()
    def every_row_is_counted(self):
        assert self.engine.status()["rows_accepted"] == len(self.seconds)

    def teardown(self):
        self.engine.close()
        shutil.rmtree(self.root)


TestEngineAgainstAList = EngineAgainstAList.TestCase
TestEngineAgainstAList.settings = settings(max_examples=15, stateful_step_count=16, **QUICK)


@settings(max_examples=400, **QUICK)
@given(st.text(max_size=30) | st.from_regex(r"-?[0-9.]{0,25} ?[a-z]{0,3}[-0-9T:+Z]{0,20}", fullmatch=True))
def test_any_text_is_a_time_or_a_clear_error(text):
    with contextlib.suppress(OptionError):
        assert duration(spelled(duration(text))) == pytest.approx(duration(text), rel=1e-15)
    with contextlib.suppress(OptionError):
        assert abs(instant(text, 0)) < 2**59


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5 hours", 5400), ("250ms", 0.25), ("2w", 14 * 86400)]
)
def test_durations(text, seconds):
    assert duration(text) == seconds * 10**6


def test_a_fuzzed_store_answers_rightly_or_says_that_it_is_damaged(tmp_path):
    def answers():
        store = birchstream.open(tmp_path)
        tables = store.changes(), store.anomalies(), store.snapshots()
        return store.status(), store.clusters().as_json(), store.clusters(at(0)).as_json(), *tables

    write(tmp_path, until=2400)
    expected, random, refused = answers(), np.random.default_rng(0), 0
    files = [tmp_path / "manifest.json"] * 8 + sorted(tmp_path.glob("data/*"))
    for path in random.choice(files, 120):
        whole = path.read_bytes()
        start, stop = np.sort(random.integers(len(whole), size=2))
        path.write_bytes(whole[:start] + random.bytes(random.integers(3)) + whole[random.choice([start + 1, stop]) :])
        try:
            assert answers() == expected
        except StoreError:
            refused += 1
        path.write_bytes(whole)
    assert refused > 40


@pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
def test_a_forked_child_can_use_threads():
    rows = blobs(200_000)[0]
    expected = Birch(4, n_jobs=2).fit(rows).cluster_centers_
    if (child := os.fork()) == 0:
        os._exit(0 if np.array_equal(Birch(4, n_jobs=2).fit(rows).cluster_centers_, expected) else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0


PROGRAM = """
import numpy as np
from birchstream.tree.tree import Tree
from birchstream.tree.nearest import Nearest
rows = np.random.default_rng(0).normal(size=(20_000, 11))
tree = Tree(11, max_leaves=300)
tree.add(rows)
leaves = tree.leaves()
print(leaves.weight.sum(), leaves.error.sum(), Nearest(leaves.mean).find(rows)[1].sum())
"""


def test_other_processors_and_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    targets = [{}, {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}]
    if "avx2" in "".join(path.read_text() for path in Path("/proc").glob("cpuinfo")):
        targets.append({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"})
    command = [sys.executable, "-c", PROGRAM]
    runs = [subprocess.Popen(command, env=os.environ | target, stdout=subprocess.PIPE) for target in targets]
    native, *others = ([float(number) for number in run.communicate()[0].split()] for run in runs)
    assert native[0] == 20_000
    assert others == [pytest.approx(native, rel=0.02)] * len(others)
