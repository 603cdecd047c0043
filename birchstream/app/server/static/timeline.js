// Rows over time, by cluster or in all, with a mark for each incident. Dragging across it asks for that window.

import { ask, asked, view, windowEnds } from "./address.js";
import { axis, panelCanvas, timeAxis, tipped } from "./charts.js";
import { note } from "./dom.js";
import { count, during, iso, percent, plural, short, when } from "./format.js";

const LEFT = 46, RIGHT = 20, BOTTOM = 22;
const LANE = 11, MOST_LANES = 4, NARROWEST = 9;

export function drawTimeline(panel, whole, page) {
  const only = whole.series.find((series) => String(series.id) === asked("only"));
  const data = only ? { ...whole, series: [only], of: ` of cluster ${only.name}` } : whole;
  if (!data.series.length) return note(panel, "No rows in this span of time.");
  const { svg, width, height } = panelCanvas(panel, caption(data), "Rows over time");
  const bars = d3.range(data.series[0].counts.length), floor = height - BOTTOM;
  const x = d3.scaleLinear([0, bars.length], [LEFT, width - RIGHT]);
  const along = data.step
    ? d3.scaleUtc([new Date(data.edges[0]), new Date(data.edges.at(-1))], x.range()).clamp(true)
    : d3.scaleLinear([0, ...data.snapshots.map((bar) => bar.rows)], d3.range(bars.length + 1).map(x)).clamp(true);
  const marks = laidOut(data, along), top = 6 + LANE * (d3.max(marks, (mark) => mark.lane + 1) ?? 0);

  const totals = bars.map((bar) => (data.step ? 1 : d3.sum(whole.series, (series) => series.counts[bar]) || 1));
  const layers = d3.stack().keys(data.series).value((bar, series) => series.counts[bar] / totals[bar])(bars);
  const y = d3.scaleLinear([0, data.step ? d3.max(layers.at(-1), (bar) => bar[1]) : 1], [floor, top]).nice(3);
  const area = d3.area().curve(d3.curveStepAfter).x((_, bar) => x(bar)).y0((bar) => y(bar[0])).y1((bar) => y(bar[1]));
  axis(svg, LEFT, 0, d3.axisLeft(y).ticks(height / 60).tickFormat(data.step ? short : percent).tickSize(LEFT + RIGHT - width));
  svg.append("g").attr("shape-rendering", "crispEdges").selectAll("path").data(layers).join("path")
    .attr("data-cluster", (layer) => layer.key.id).attr("fill", (layer) => layer.key.colour)
    .classed("volume", (layer) => layer.key.id === null).attr("d", (layer) => area([...layer, layer.at(-1)]));
  (data.step ? byTime : bySnapshot)(svg, data, { x, along, top, floor }, page);
  drawMarks(svg, marks, floor, page);
}

function caption(data) {
  return [
    data.step
      ? `Rows${data.of ?? ""} per ${data.step}${data.timed ? "" : " of arrival time"}. Drag to choose a window.`
      : `No event time, so each bar is a snapshot, with the share${data.of ?? " of each cluster"} in the rows so far.`,
    data.groups > data.marks.length ? `The worst ${data.marks.length} of ${count(data.groups)} incidents are marked.` : data.groups ? "Marks are incidents." : "",
    data.outside ? `Not shown: ${plural(data.outside, "row")} with far-off times.` : "",
  ].join(" ");
}

function sizes(data, bar) {
  const largest = d3.sort(data.series.filter((series) => series.counts[bar]), (series) => -series.counts[bar]);
  return largest.slice(0, 8).map(({ id, name, counts }) => `${id === null || id < 0 ? "" : "cluster "}${name}: ${count(counts[bar])}`);
}

/** Incidents that overlap get lanes of their own. When those are full, the least severe share the last. */
function laidOut(data, along) {
  const placed = [], marks = data.step ? data.marks : data.marks.filter((mark) => mark.first_row !== null);
  for (const mark of d3.sort(marks, (each) => each.state !== "open", (each) => -each.severity)) {
    const [from, end] = (data.step ? [new Date(mark.first_seen), new Date(mark.last_seen)] : [mark.first_row, mark.last_row]).map((edge) => along(edge));
    const to = Math.max(end, from + NARROWEST);
    const busy = placed.filter((other) => other.from < to + 1 && from < other.to + 1).map((other) => other.lane);
    placed.push({ ...mark, from, to, end, lane: d3.range(MOST_LANES).find((lane) => !busy.includes(lane)) ?? MOST_LANES - 1 });
  }
  return placed.reverse();
}

function drawMarks(svg, marks, floor, page) {
  const shown = (mark) => view() === "incidents" && String(mark.id) === page.incident;
  svg.append("g").selectAll("rect").data(marks.filter(shown)).join("rect").attr("class", "span")
    .attr("x", (mark) => mark.from).attr("width", (mark) => Math.max(2, mark.end - mark.from)).attr("height", floor);
  svg.append("g").selectAll("rect").data(d3.sort(marks, shown)).join("rect")
    .attr("class", (mark) => `mark ${mark.muted ? "muted" : mark.state}`).classed("chosen", shown).attr("data-incident", (mark) => mark.id)
    .attr("x", (mark) => mark.from).attr("width", (mark) => mark.to - mark.from)
    .attr("y", (mark) => 2 + LANE * mark.lane).attr("height", LANE - 2).attr("rx", 2)
    .call(tipped, (mark) => `#${mark.id}, ${during(mark, page.state.timed)}\n${mark.message}`)
    .on("click", (_, mark) => ask({ incident: mark.id }));
}

function byTime(svg, data, { x, along, top, floor }, page) {
  const edges = data.edges.map((edge) => new Date(edge));
  timeAxis(svg, floor, along);
  const compared = view() === "compare" && page.data("comparison");
  const [start, end] = windowEnds(page.state.clock);
  const spans = compared
    ? ["before", "after"].filter((side) => compared[side].start).map((side) => [side, new Date(compared[side].start), new Date(compared[side].end)])
    : start || end ? [["after", start ?? edges[0], end ?? edges.at(-1)]] : [];
  svg.append("g").selectAll("rect").data(spans).join("rect").attr("class", ([side]) => `window ${side}`)
    .attr("x", ([, from]) => along(from)).attr("width", ([, from, to]) => Math.max(0, along(to) - along(from)))
    .attr("y", top).attr("height", floor - top);

  // The brush keeps no selection, so every drag starts a new window, also inside the last one.
  const brush = d3.brushX().extent([[x(0), top], [x.range()[1], floor]]).on("end", ({ selection, sourceEvent }) => {
    if (!sourceEvent || !selection) return;
    const first = Math.min(Math.round(x.invert(selection[0])), edges.length - 2);
    const last = Math.max(Math.round(x.invert(selection[1])), first + 1);
    area.call(brush.clear);
    ask({ start: iso(edges[first]), end: iso(edges[last]), snapshot: null, only: null, inside: null });
  });
  const area = svg.append("g").attr("class", "brush").call(brush).call(tipped, (_, event) => {
    const bar = Math.max(0, Math.min(Math.floor(x.invert(d3.pointer(event, svg.node())[0])), edges.length - 2));
    return [when(edges[bar]), ...sizes(data, bar)].join("\n");
  });
}

function bySnapshot(svg, data, { x, top, floor }) {
  const every = Math.ceil((data.snapshots.length * 70) / x.range()[1]);
  const ticks = d3.range(data.snapshots.length, 0, -every);
  axis(svg, 0, floor, d3.axisBottom(x).tickValues(ticks).tickFormat((tick) => short(data.snapshots[tick - 1].rows)));
  svg.append("text").attr("x", 8).attr("y", floor + 17).text("row");
  svg.append("g").selectAll("rect").data(data.snapshots.entries()).join("rect").attr("class", "bar")
    .classed("chosen", ([, bar]) => String(bar.snapshot) === asked("snapshot"))
    .attr("x", ([place]) => x(place)).attr("width", x(1) - x(0)).attr("y", top).attr("height", floor - top)
    .call(tipped, ([place, bar]) => [bar.snapshot === null ? "latest" : `snapshot ${bar.snapshot}`, ...sizes(data, place)].join("\n"))
    .on("click", (_, [, bar]) => {
      const chosen = view() === "compare" ? { against: bar.snapshot } : { view: "clusters", snapshot: bar.snapshot };
      ask({ ...chosen, start: null, end: null, only: null, inside: null });
    });
}
