"""Several stores' leaf entries as one set, by a tree reduction: time linear in their number, memory logarithmic."""

from collections.abc import Iterable
from dataclasses import replace

from birchstream.encoding import Encoder
from birchstream.history.frames import condensed_labels
from birchstream.history.summary import Summary
from birchstream.tree.features import Features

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
    factor = 2.0**-half_lives
    features = summary.features.weighted(factor)
    faint = features.weight <= _FAINTEST * summary.unit
    return replace(
        summary, features=features[~faint], faded=summary.faded * factor + float(features.weight[faint].sum())
    )


def _joined(summaries: list[Summary], encoder: Encoder, most: int) -> Summary:
    features = Features.concatenate([summary.features for summary in summaries])
    # No store's own scales will do: a column may be constant in each, and differ between them.
    scale = encoder.scales(features)
    if len(features) > most:
        features = features.pooled(condensed_labels(features, most, scale))
    heaviest = max(summaries, key=lambda summary: summary.features.weight.sum())
    return Summary(
        features,
        scale,
        summaries[0].method,
        summaries[0].metric,
        heaviest.unit,
        min(summary.start for summary in summaries if summary.start is not None),
        max(summary.end for summary in summaries if summary.end is not None),
        sum(summary.faded for summary in summaries),
    )
