"""Clusters with what sets each apart: as JSON for the dashboard, and as HTML for a notebook."""

from html import escape
from typing import Any

from birchstream.history.answer import Answer
from birchstream.units.digits import number
from birchstream.views import legend
from birchstream.views.phrases import phrase, untold_traits

_MOST_TRAITS = 3
_TELLING = 0.5
"""In standard deviations. A weaker trait is shown only for a cluster that has no other."""


def profiles(clusters: Answer) -> dict[str, Any]:
    """The answer as JSON, with each cluster's name, colour and traits."""
    answer = clusters.as_json()
    for cluster, found in zip(answer["clusters"], clusters.traits, strict=True):
        telling = [trait for trait in found[:_MOST_TRAITS] if trait["strength"] >= _TELLING] or found[:1]
        key = legend.key(cluster["id"])
        cluster |= {"label": key["name"], "colour": key["colour"], "traits": telling}
        cluster["untold"] = untold_traits(cluster["name"], telling)
    return answer


def as_html(clusters: Answer, of: int) -> str:
    """`clusters` may be an overview `of` more."""
    rows = [
        f'<tr><td><span style="color:{cluster["colour"]}">&#9679;</span> {cluster["label"]}</td>'
        f'<td style="text-align:left">{escape(cluster["name"])}</td>'
        f"<td>{number(cluster['count'])}</td><td>{cluster['count'] / clusters.rows:.1%}</td>"
        f'<td style="text-align:left">{"<br>".join(escape(phrase(trait)) for trait in cluster["traits"])}</td></tr>'
        for cluster in profiles(clusters)["clusters"]
    ]
    notes = [f"These group {of:,} clusters. `table` lists them all, and `overview().inside(id)` one group's."]
    footer = "".join(f"<p>{escape(note)}</p>" for note in notes * (of > len(clusters)) + clusters.notes)
    # The classes keep MathJax from reading dollar signs in users' values as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(repr(clusters)[1:-1])}</p><table><thead><tr>'
        '<th>cluster</th><th style="text-align:left">name</th><th>count</th><th>share</th>'
        '<th style="text-align:left">what sets it apart</th>'
        f"</tr></thead><tbody>{''.join(rows)}</tbody></table>{footer}</div>"
    )
