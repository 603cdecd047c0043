"""The views drawn with Matplotlib. Nothing here touches pyplot, so no window or backend is involved."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from birchstream.errors import OptionError, needs
from birchstream.history.answer import Answer
from birchstream.units.digits import number
from birchstream.views import legend
from birchstream.views.choice import choice
from birchstream.views.dendrogram import dendrogram
from birchstream.views.plane import plane

with needs("plot"):
    from matplotlib import dates, ticker
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

FORMATS = ("png", "svg", "pdf")

_MOST_KEYS = 20


class Picture(Figure):
    """A figure that a notebook shows as it is."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot(
    kind: str,
    path: str | os.PathLike | None,
    answer: Callable[..., Answer],
    timeline: Callable[..., dict[str, Any]] | None = None,
    **query: Any,
) -> Figure:
    """Draw `answer(**query)` or `timeline(**query)`, and save the figure if there is a `path`."""
    if kind not in (*_OF_CLUSTERS, "timeline"):
        raise OptionError(f"kind: must be map, timeline, dendrogram or k, not {kind!r}")
    if path is not None and Path(path).suffix[1:].lower() not in FORMATS:
        raise OptionError(f"{path}: a plot's file must end in .png, .svg or .pdf")
    if path is not None and not Path(path).expanduser().parent.is_dir():
        raise OptionError(f"{path}: there is no folder {Path(path).parent}")
    columns = {name: value for name in ("x", "y") if (value := query.pop(name, None)) is not None}
    if columns and kind != "map":
        raise OptionError("x and y choose the columns of a map")
    figure = Picture(figsize=(11, 4.5) if kind == "timeline" else (9, 6), dpi=120, layout="constrained")
    axes = figure.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    if kind != "timeline":
        clusters = answer(**query)
        view, draw = _OF_CLUSTERS[kind]
        data = view(clusters, **columns)
        draw(axes, data) if len(clusters) else _nothing(axes)
        axes.set_title(repr(clusters)[1:-1], loc="left", fontsize=10)
    elif timeline is None:
        raise OptionError("kind: a timeline needs the history; call plot on the store or the engine")
    elif (data := timeline(**query))["series"]:
        _draw_timeline(axes, data)
    else:
        _nothing(axes)
    if path is not None:
        figure.savefig(Path(path).expanduser())
    return figure


def _draw_map(axes: Axes, data: dict[str, Any]) -> None:
    colours = {each["id"]: each["colour"] for each in data["clusters"]}
    limits = [axis["limits"] for axis in data["axes"]]
    x, y = (np.clip(data[name], *limit) for name, limit in zip("xy", limits, strict=True))
    count, cluster = np.array(data["count"]), np.array(data["cluster"])
    area = 5 + 120 * np.sqrt(count / count.max(initial=0)) * min(1.0, 20 / np.sqrt(len(count) + 1))
    axes.scatter(x, y, area, [colours[each] for each in data["cluster"]], alpha=0.7, linewidths=0, clip_on=False)
    for each in data["clusters"][:-1][: 3 * _MOST_KEYS]:
        if (own := cluster == each["id"]).any():
            place = np.average(x[own], weights=count[own]), np.average(y[own], weights=count[own])
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": each["colour"], "alpha": 0.85}
            axes.annotate(each["name"], place, (0, 8), textcoords="offset points", ha="center", fontsize=8, bbox=box)
    for axis, drawn, scale in zip(
        data["axes"], (axes.xaxis, axes.yaxis), (axes.set_xscale, axes.set_yscale), strict=True
    ):
        drawn.set_label_text(_plain(axis["label"]), parse_math=False, usetex=False)
        if axis["column"] is None:
            drawn.set_ticks([])
        if axis["knee"]:
            scale("asinh", linear_width=axis["knee"])
            drawn.set_major_formatter(lambda value, _: number(value))
    axes.set(xlim=limits[0], ylim=limits[1])


def _draw_timeline(axes: Axes, data: dict[str, Any]) -> None:
    counts = np.array([each["counts"] for each in data["series"]])
    if data["snapshots"]:
        edges, counts = np.arange(counts.shape[1] + 1) - 0.5, counts / counts.sum(axis=0)
        axes.set_xticks(edges[:-1] + 0.5, [number(bar["rows"]) for bar in data["snapshots"]], rotation=45, ha="right")
        axes.set(xlabel="rows at each snapshot", ylabel="share of the rows so far")
        axes.yaxis.set_major_formatter(ticker.PercentFormatter(1.0))
    else:
        edges = _days(data["edges"])
        axes.xaxis.set_major_locator(locator := dates.AutoDateLocator(tz="UTC"))
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz="UTC", show_offset=False))
        kind = "event" if data["timed"] else "arrival"
        axes.set(xlabel=f"{kind} time (UTC), from {data['edges'][0][:10]}", ylabel=f"rows per {data['step']}")
    colours = [each["colour"] for each in data["series"]]
    axes.stackplot(edges, np.column_stack([counts, counts[:, -1]]), colors=colours, step="post", linewidth=0)
    axes.set_xlim(edges[0], edges[-1])
    if data["edges"] and data["marks"]:
        _draw_marks(axes, data)
    largest = np.sort(np.argsort(-counts.sum(axis=1))[:_MOST_KEYS])
    keys = [Patch(color=colours[at], label=data["series"][at]["name"]) for at in largest]
    axes.legend(handles=keys, title="cluster", loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def _draw_marks(axes: Axes, data: dict[str, Any]) -> None:
    spans = [_days([mark[name] for mark in data["marks"]]) for name in ("first_seen", "last_seen")]
    first, last = np.clip(spans, *axes.get_xlim())
    lane: dict[str, Any] = {"color": legend.ALARM, "transform": axes.get_xaxis_transform(), "clip_on": False}
    axes.hlines(np.full(len(first), 1.02), first, last, linewidth=2, **lane)
    axes.scatter(first, np.full(len(first), 1.02), marker="v", **lane)
    axes.set_title(f"anomaly groups: {data['groups']:,}", loc="left", fontsize=10, color=legend.ALARM, pad=16)


def _days(times: list[str]) -> np.ndarray:
    return dates.date2num(np.array([time.removesuffix("Z") for time in times], "datetime64[us]"))


def _draw_dendrogram(axes: Axes, data: dict[str, Any]) -> None:
    leaves = data["leaves"]
    nodes = [(float(place), 0.0, leaf["colour"]) for place, leaf in enumerate(leaves)]
    for left, right, height, _ in data["linkage"]:
        (x0, y0, one), (x1, y1, other) = nodes[left], nodes[right]
        nodes.append(((x0 + x1) / 2, height, one if one == other else legend.GREY))
        axes.plot([x0, x0, x1, x1], [y0, height, height, y1], color=nodes[-1][2], linewidth=1.3)
    axes.scatter(range(len(leaves)), np.zeros(len(leaves)), 14, [leaf["colour"] for leaf in leaves], clip_on=False)
    if 1 < (count := data["n_clusters"]) < len(leaves):
        heights = np.maximum.accumulate([merge[2] for merge in data["linkage"]])
        axes.axhline((heights[-count] + heights[1 - count]) / 2, color="black", linestyle="--", linewidth=0.8)
    labelled = leaves if len(leaves) <= 3 * _MOST_KEYS else []
    labels = [f"{leaf['name']}: {number(leaf['count'])}" for leaf in labelled]
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
    axes.set(xlabel="cluster: rows", ylabel=f"height ({data['method']}, in scaled units)", ylim=(0, None))


def _draw_choice(axes: Axes, data: dict[str, Any]) -> None:
    axes.plot(data["k"], data["score"], color=legend.colour(0), marker=".")
    axes.axvline(data["auto"], color="black", linestyle="--", linewidth=0.8, label=f"auto: {data['reason']}")
    if data["n_clusters"] != data["auto"]:
        axes.axvline(data["n_clusters"], color=legend.colour(1), label=f"in use: {data['n_clusters']}")
    axes.set(xscale="log", xlabel="number of clusters", ylabel="Calinski-Harabasz index")
    axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    axes.legend(frameon=False, fontsize=9)


def _nothing(axes: Axes) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, "No clusters to draw", ha="center", transform=axes.transAxes)


def _plain(text: str) -> str:
    """Users' text without the control characters that XML forbids."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:120])


_OF_CLUSTERS: dict[str, tuple[Callable, Callable]] = {
    "map": (plane, _draw_map),
    "dendrogram": (dendrogram, _draw_dendrogram),
    "k": (choice, _draw_choice),
}
