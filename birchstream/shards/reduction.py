"""Several stores' leaf entries as one set, by a tree reduction: time linear in their number, memory logarithmic."""

from collections.abc import Iterable
from dataclasses import replace

from birchstream.encoding import Encoder
from birchstream.history.entries import Entries
from birchstream.history.frames import condensed_labels
from birchstream.history.summary import Summary
from birchstream.history.value_counts import EXACT

_FAN_IN = 8
_FAINTEST = 2.0**-10
"""As in one stream, an entry that decays below this share of a row counts as faded."""


def reduced(summaries: Iterable[Summary], encoder: Encoder, most: int) -> Summary:
    """At most `most` entries that hold all the summaries' rows, with scales of their own, not yet clustered."""
    levels: list[list[Summary]] = [[]]
    for summary in summaries:
        levels[0].append(summary)
        for height, level in enumerate(levels):
            if len(level) > _FAN_IN:
                if height + 1 == len(levels):
                    levels.append([])
                levels[height + 1].append(_joined(level, encoder, 2 * most))
                level.clear()
    return _joined([summary for level in reversed(levels) for summary in level], encoder, most)


def aged(summary: Summary, half_lives: float) -> Summary:
    """The summary as it weighs so much later."""
    if not half_lives:
        return summary
    entries = summary.entries.weighted(2.0**-half_lives)
    features, notes, faded = entries.heavier_than(_FAINTEST * summary.unit)
    return replace(summary, features=features, notes=notes, faded=faded)


def _joined(summaries: list[Summary], encoder: Encoder, most: int) -> Summary:
    features, notes, faded = Entries.concatenate([each.entries for each in summaries])
    # No store's own scales will do: a column may be constant in each, and differ between them.
    scale = encoder.scales(features)
    if len(features) > most:
        labels = condensed_labels(features, most, scale)
        features, notes = features.pooled(labels), notes.pooled(labels, labels.max() + 1, EXACT, 1)
    heaviest = max(summaries, key=lambda summary: summary.features.weight.sum())
    return Summary(
        features,
        scale,
        summaries[0].method,
        summaries[0].metric,
        heaviest.unit,
        min(summary.start for summary in summaries if summary.start is not None),
        max(summary.end for summary in summaries if summary.end is not None),
        faded,
        notes=notes,
        most=heaviest.most,
    )
