"""The choice of k: the curve that `n_clusters="auto"` reads."""

from typing import Any

from birchstream.history.answer import Answer


def choice(clusters: Answer) -> dict[str, Any]:
    """The Calinski-Harabasz `score` of each `k`, the number in use, and the one that "auto" takes, with its reason."""
    automatic = clusters.summary if "k" in clusters.evidence else clusters.summary.clustered("auto", effort="quick")
    curve = {name: automatic.evidence.get(name, []) for name in ("k", "score")}
    return curve | {"n_clusters": len(clusters), "auto": len(automatic.ids), "reason": automatic.evidence.get("reason")}
