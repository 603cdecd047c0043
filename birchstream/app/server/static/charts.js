// What the charts share.

import { fill, h } from "./dom.js";

const SHORT_TIMES = [[d3.utcMinute, "%H:%M:%S"], [d3.utcDay, "%H:%M"], [d3.utcYear, "%b %-d"]];

/** An empty drawing that fills `box`. */
export function canvas(box, label) {
  box.replaceChildren();
  const { clientWidth: width, clientHeight: height } = box;
  return { svg: d3.select(box).append("svg").attr("width", width).attr("height", height).attr("aria-label", label), width, height };
}

/** The same, for a panel that is all one chart. */
export function panelCanvas(panel, caption, label) {
  fill(panel, caption, h("div"));
  return canvas(panel.querySelector(".body"), label);
}

export function axis(svg, x, y, drawn) {
  return svg.append("g").attr("class", "axis").attr("transform", `translate(${x},${y})`).call(drawn.tickSizeOuter(0));
}

export function timeAxis(svg, y, time) {
  const label = (tick) => d3.utcFormat(SHORT_TIMES.find(([unit]) => unit(tick) < tick)?.[1] ?? "%Y")(tick);
  axis(svg, 0, y, d3.axisBottom(time).ticks(Math.max(2, time.range()[1] / 120)).tickFormat(label));
}

export function tip(event, text) {
  const box = d3.select("#tip").text(text ?? "").property("hidden", !text);
  if (!text) return;
  const left = Math.min(event.clientX + 14, innerWidth - box.node().offsetWidth - 8);
  const top = Math.min(event.clientY + 14, innerHeight - box.node().offsetHeight - 8);
  box.style("left", `${Math.max(left, 0)}px`).style("top", `${top}px`);
}

export function tipped(selection, text) {
  selection.on("pointermove.tip", (event, datum) => tip(event, text(datum, event))).on("pointerleave.tip", () => tip());
}

/** Fade all other clusters in every chart, or with null none. */
export function highlight(id) {
  d3.selectAll("[data-cluster]").classed("dim", function () {
    return id !== null && this.dataset.cluster !== String(id);
  });
}
