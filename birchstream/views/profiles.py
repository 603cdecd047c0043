"""Clusters with what sets each apart: as JSON for the dashboard, and as HTML for a notebook."""

from html import escape
from typing import Any

from birchstream.history.answer import Answer
from birchstream.history.diff import traits
from birchstream.units.digits import number
from birchstream.views import legend
from birchstream.views.phrases import phrase

_MOST_TRAITS = 3
_TELLING = 0.5
"""In standard deviations. A weaker trait is shown only for a cluster that has no other."""
_MOST_ROWS = 50


def profiles(clusters: Answer) -> dict[str, Any]:
    """The answer as JSON, with each cluster's name, colour and traits."""
    answer = clusters.as_json()
    for cluster, found in zip(answer["clusters"], traits(clusters, _MOST_TRAITS), strict=True):
        telling = [trait for trait in found if trait["strength"] >= _TELLING] or found[:1]
        cluster |= legend.key(cluster["id"]) | {"traits": telling}
    return answer


def as_html(clusters: Answer) -> str:
    rows = [
        f'<tr><td><span style="color:{cluster["colour"]}">&#9679;</span> {cluster["name"]}</td>'
        f"<td>{number(cluster['count'])}</td><td>{cluster['count'] / clusters.rows:.1%}</td>"
        f'<td style="text-align:left">{"<br>".join(escape(phrase(trait)) for trait in cluster["traits"])}</td></tr>'
        for cluster in profiles(clusters)["clusters"][:_MOST_ROWS]
    ]
    if len(clusters) > _MOST_ROWS:
        rows.append(f'<tr><td colspan="4">and {len(clusters) - _MOST_ROWS:,} smaller clusters</td></tr>')
    # The classes keep MathJax from reading dollar signs in users' values as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(repr(clusters)[1:-1])}</p><table><thead><tr>'
        '<th>cluster</th><th>count</th><th>share</th><th style="text-align:left">what sets it apart</th>'
        f"</tr></thead><tbody>{''.join(rows)}</tbody></table></div>"
    )
