"""Snapshots as parts: thinned once a newer one exists, and rid of what is past retention."""

from dataclasses import replace

import numpy as np

from birchstream.encoding import Encoder
from birchstream.history.summary import Summary
from birchstream.history.thinning import thinned_labels
from birchstream.history.value_counts import EXACT, NULL, ValueCounts
from birchstream.store.parts import Part

_FEWEST_FEATURES = 64
_ROWS_A_FEATURE = 256
_FAINTEST_SHARE = 0.01


def thinned_part(summary: Summary, part: Part, rows: int) -> Part:
    """`part`, which holds `summary`, with as many features as the `rows` until the next snapshot pay for.

    Features are pooled within their clusters, so each cluster's count, centre and spread stay as they are.
    """
    budget = max(_FEWEST_FEATURES, rows // _ROWS_A_FEATURE)
    if len(summary.features) <= budget:
        return part
    summary = replace(summary)  # A copy, so that the part does not keep the cached search alive.
    facts = {name: fact for name, fact in part.facts.items() if name not in ("layout", "kept_from")}
    return Part.on_demand(part.kind, lambda: _thinned(summary, budget).part(part.kind).table(), part.size, **facts)


def without_past(part: Part, time: int, encoder: Encoder) -> Part:
    """A part of leaf entries without the examples from before `time`, and the names that the encoder has forgotten."""
    if part.facts.get("kept_from") == time:
        return part
    summary = Summary.of(part)
    facts = {name: fact for name, fact in part.facts.items() if name != "layout"} | {"kept_from": time}
    return replace(summary, notes=summary.noted.since(time, encoder)).part(part.kind, **facts)


def _thinned(summary: Summary, budget: int) -> Summary:
    edges = np.array([0, len(summary.features)])
    pools = thinned_labels(summary.features, summary.scale, summary.labels, edges, np.array([budget]))
    features = summary.features.pooled(pools)
    labels = np.empty(len(features), np.int64)
    labels[pools] = summary.labels
    notes = summary.noted.pooled(pools, len(features), EXACT, 1)
    counts = {key: _common(each, notes.weight) for key, each in notes.counts.items()}
    return replace(summary, features=features, labels=labels, notes=replace(notes, counts=counts))


def _common(counts: ValueCounts, weight: np.ndarray) -> ValueCounts:
    """Of a key with too many values to count exactly, the rare ones are not worth their room."""
    feature = counts.feature
    common = (counts.weight >= _FAINTEST_SHARE * weight[feature]) | (counts.value == NULL)
    return counts.only(common | (counts.slack[feature] == 0))
