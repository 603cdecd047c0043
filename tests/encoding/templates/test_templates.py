import itertools
import random
import string
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding.templates import Templates, has_templates
from birchstream.store.packing import pack, unpack

NAMES = ["ann", "bob", "cy", "dora", "emil", "gus", "hal", "ivy"]


def mined(*lines):
    templates = Templates()
    templates.learn(pa.array(lines))
    table = templates.table()
    return dict(zip(table["template"].to_pylist(), table["count"].to_pylist(), strict=True))


def word(draw, letters=7):
    return "".join(draw.choices("ghjklmpqvwxz", k=letters))


def logs(count, seed=0, noise=0.0):
    """Lines of known templates, with the number of each one's template, and lines of random words among them."""
    draw = random.Random(seed)
    forms = [
        lambda: f"Connection from 10.0.{draw.randrange(9)}.{draw.randrange(255)} closed",
        lambda: f"session opened for user {draw.choice([*NAMES, 'test1'])} by (uid={draw.randrange(5)})",
        lambda: f"session closed for user {draw.choice(NAMES)}",
        lambda: f"sent {draw.randrange(9999)} bytes{draw.choice(['', ' (1.5 KB)'])} to the peer",
        lambda: f"route from={draw.choice(NAMES)} to={draw.choice(NAMES)} over the main line",
        lambda: f"GET /user/{draw.randrange(10**6)}/cart?item={word(draw)}",
        lambda: f"job {draw.randrange(99)} started",
        lambda: f"job {draw.randrange(99)} failed",
    ]
    kinds = [-1 if draw.random() < noise else draw.randrange(len(forms)) for _ in range(count)]
    lines = [forms[kind]() if kind >= 0 else " ".join(word(draw) for _ in range(4)) for kind in kinds]
    return pa.array(lines), np.array(kinds)


@pytest.mark.parametrize(
    ("line", "template"),
    [
        ("Connection from 10.0.0.1:22 closed", "Connection from <*> closed"),
        ("took 35 ms at Fri Jun 17 07:07:00 UTC 2005.", "took <*> at <*>."),
        ("read /var/log/x and C:\\Windows\\x for ann@example.com", "read <*> and C:<*> for <*>"),
        ("link ab:cd:ef:01:ff:aa mask=ffffffff up", "link <*> mask=<*> up"),
        ("example.com:443 open through SOCKS5", "<*> open through SOCKS5"),
        ("caught java.io.IOException in com.acme.Main", "caught java.io.IOException in <*>"),
        ("stops=[rome, oslo, bern] found", "stops=[<*>] found"),
        ("login password=hunter token: abcxyz ok", "login password=<*> token: <*> ok"),
        ("Mozilla/5.0 (compatible; Googlebot/2.1)", "Mozilla/<*> (compatible; Googlebot/<*>)"),
        ("\n  boom\t \x1bnow\n\tat Main.run(Main.java:3)", "boom now"),
        ("用户123登录失败", "用户<*>登录失败"),
        ("/user/4711/cart", "/user/<*>/cart"),
        ("/api/v1/orders/3f2b8c1e-77aa/items?page=2", "/api/v1/orders/<*>/items"),
        ("POST https://shop.example/user/12?a=b took 3 ms", "POST https://shop.example/user/<*>?<*> took <*>"),
        ("", ""),
    ],
)
def test_variables_are_masked_by_their_look(line, template):
    assert mined(line) == {template: 1}
    assert Templates().label(pa.array([line, None])).to_pylist() == [template, None]


def test_generated_logs_fall_into_their_true_templates():
    lines, kinds = logs(3000)
    templates = Templates()
    ids = templates.resolve(templates.learn(lines))
    assert len(set(zip(ids, kinds, strict=True))) == len(set(ids)) == len(set(kinds)) == len(templates)
    assert np.array_equal(templates.find(lines), ids)
    table = templates.table().to_pydict()
    assert dict(zip(table["id"], table["count"], strict=True)) == Counter(ids)


def test_names_become_a_variable_and_the_commonest_id_survives():
    templates = Templates()
    early = templates.learn(pa.array([f"Invalid user {name} here" for name in ["ann", "bob", "bob", "cy"]]))
    assert len(templates) == 3
    [late] = templates.learn(pa.array(["Invalid user dora here"]))
    assert late == early[1]
    assert templates.resolve([*early, 0, 5]).tolist() == [late] * 4 + [0, 5]
    assert templates.texts([early[0], 5]) == ["Invalid user <*> here", None]
    assert set(templates.ids_of("Invalid user <*> here")) == set(templates.ids_of("Invalid user x here")) == set(early)


def test_a_line_of_two_words_needs_more_names():
    lines = ["Unpacking lib2 (1.0)", *(f"Unpacking {name} (1.0)" for name in NAMES)]
    assert len(mined(*lines[:-1])) == len(NAMES)
    assert mined(*lines) == {"Unpacking <*> (<*>)": len(lines)}


def test_what_happened_stays_apart():
    assert len(mined(*(f"the worker {verb}" for verb in ["started", "stopped", "paused", "resumed", "exited"]))) == 5
    assert len(mined(*(f"took 3 ms for event={name} in the shop" for name in NAMES))) == len(NAMES)
    assert len(mined(*(f'level=info app=shop zone=west msg="{name} {name}x"' for name in NAMES))) == len(NAMES)
    found = mined(*(f"backup of {name}" for name in NAMES), "backup of failed", "backup of 12 not")
    assert found == {"backup of <*>": len(NAMES), "backup of failed": 1, "backup of <*> not": 1}


def test_a_path_segment_is_variable_when_its_values_seldom_repeat():
    draw = random.Random(0)
    routes = [f"/api/{word(draw)}" for _ in range(30)]
    assert set(mined(*draw.choices(routes, k=3000))) == set(routes)
    assert mined(*(f"/user/{word(draw)}/cart" for _ in range(99)), "/user") == {"/user/<*>/cart": 99, "/user": 1}
    crawled = mined(*["/api/cart"] * 500, *(f"/api/{word(draw)}" for _ in range(200)), "/api/cart")
    assert crawled == {"/api/cart": 501, "/api/<*>": 200}
    assert set(mined("/orders", "/orders/", "/orders/12", "/orders/new")) == {"/orders", "/orders/<*>", "/orders/new"}


@pytest.mark.parametrize("limit", [12, 4096])
def test_batches_restarts_and_lookups_change_nothing(limit):
    lines, _ = logs(2000, noise=0.2)
    times = np.random.default_rng(0).integers(0, 50, len(lines))
    whole, pieces, found = Templates(limit), Templates(limit), []
    expected = whole.learn(lines, times)
    texts, expected_texts = [], whole.text_at(range(len(lines)))
    cuts = [*range(60), *sorted(random.Random(1).sample(range(60, 2000), 40)), 2000]
    for start, stop in itertools.pairwise(cuts):
        pieces.label(lines[stop : stop + 20])
        found.append(pieces.learn(lines[start:stop], times[start:stop]))
        texts += pieces.text_at(range(stop - start))
        assert texts[-1:] == pieces.texts(found[-1][-1:])
        pieces = Templates.from_state(unpack(pack(pieces.state())))
    assert np.array_equal(np.concatenate(found), expected)
    assert texts == expected_texts
    assert pack(pieces.state()).equals(pack(whole.state()), check_metadata=True)


def test_a_flood_of_new_lines_keeps_the_limit_and_the_common_templates():
    lines, kinds = logs(20_000, noise=0.9)
    templates = Templates(limit=200)
    ids = templates.resolve(templates.learn(lines))
    assert len(templates) == 200
    assert templates.table()["count"].to_pylist()[6] > 200
    assert None not in templates.texts(ids[kinds >= 0][-500:])
    templates.learn(pa.array(["disk is full"] * 3))
    assert templates.texts(templates.find(pa.array(["disk is full"]))) == ["disk is full"]


def test_shards_merge_into_what_one_stream_finds():
    lines, kinds = logs(3000)
    parts = [lines[:12], lines[12:1500], lines[1500:]]
    shards = [Templates() for _ in parts]
    ids = np.concatenate([shard.learn(part) for shard, part in zip(shards, parts, strict=True)])
    for order in itertools.permutations(shards):
        merged = Templates.merged(order)
        assert len(set(zip(merged.resolve(ids), kinds, strict=True))) == len(merged) == len(set(kinds))
        assert sorted(merged.table()["count"].to_pylist()) == sorted(Counter(kinds).values())
        assert np.array_equal(merged.find(lines), merged.resolve(ids))


def test_nothing_older_than_a_time_is_kept():
    templates = Templates()
    lines = ["moved 1 of the files", "private matter", "moved 777 of the files", "moved 2 of the files"]
    ids = templates.learn(pa.array(lines), np.array([10, 20, 40, 5]))
    templates.forget_before(30)
    [row] = templates.table().to_pylist()
    assert (row["count"], row["example"]) == (3, "moved 777 of the files")
    assert [row[name].microsecond for name in ("first_seen", "last_seen")] == [5, 40]
    assert b"private" not in templates.state()["text"].tobytes() + templates.state()["example"].tobytes()
    assert templates.texts(ids[1:2]) == [None]
    assert templates.learn(pa.array(lines[1:2]), np.array([50])) == ids[1]


def test_any_layout_of_strings_gives_the_same_ids():
    lines = pa.array(["skipped", "a b 1", None, "c d", "", "a b 2", "17"])[1:]
    expected = Templates().learn(lines)
    assert expected[1] == 0 and expected[0] == expected[4] != expected[2] and np.count_nonzero(expected) == 5
    for other in (lines.dictionary_encode(), pa.chunked_array([lines[:2], lines[2:]]), lines.cast(pa.string_view())):
        assert np.array_equal(Templates().learn(other), expected)
    assert Templates().learn(pa.nulls(2)).tolist() == [0, 0]
    assert len(Templates().label(pa.chunked_array([], pa.string()))) == len(Templates().table()) == 0


def test_any_text_fits_its_own_template():
    draw = random.Random(0)
    pieces = [*string.punctuation, *" \n\0é語", "GET ", "://", "ab", "12", "ms", "Jun", "token", "x.y", " /", "é" * 900]
    lines = ["".join(draw.choices(pieces, k=draw.choice([1, 3, 9, 400]))) for _ in range(2000)]
    lines = pa.array([*lines, "/a" * 5000, "1 " * 5000, "w 1 1 1 " * 999, "x" * 10**6])
    templates = Templates()
    templates.learn(lines)
    table = templates.table()
    assert sum(table["count"].to_pylist()) == len(lines)
    assert set(templates.find(lines)) <= set(table["id"].to_pylist())
    assert max(len(text.encode()) for text in templates.label(lines).to_pylist()) <= 512


def test_logs_have_templates_but_prose_and_ids_do_not():
    draw = random.Random(0)
    words = [word(draw, 4) for _ in range(300)]
    assert has_templates(logs(100)[0])
    assert not has_templates(pa.array([" ".join(draw.choices(words, k=draw.randrange(3, 15))) for _ in range(1000)]))
    assert not has_templates(pa.array([f"{draw.getrandbits(64):x}" for _ in range(1000)]))
    assert not has_templates(pa.array([None], pa.string()))
