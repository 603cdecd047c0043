// Cluster sizes over time, with anomaly groups above. Dragging across it asks for that window.

import { axis, begin, canvas, count, iso, note, percent, plural, short, tipped, when } from "./common.js";

const LEFT = 52, RIGHT = 24, TOP = 20, BOTTOM = 24;
const SHORT_TIMES = [[d3.utcMinute, "%H:%M:%S"], [d3.utcDay, "%H:%M"], [d3.utcYear, "%b %-d"]];

export function drawTimeline(panel, whole, page) {
  const only = whole.series.find((series) => String(series.id) === page.asked.get("only"));
  const data = only && whole.step ? { ...whole, series: [only], of: ` of cluster ${only.name}` } : whole;
  if (!data.series.length) return note(panel, "No rows in this span of time.");
  const { svg, width, height } = canvas(begin(panel, caption(data)), "Cluster sizes over time");
  const bars = d3.range(data.series[0].counts.length);
  const layers = d3.stack().keys(data.series).value((bar, series) => series.counts[bar])
    .offset(data.step ? d3.stackOffsetNone : d3.stackOffsetExpand)(bars);
  const x = d3.scaleLinear([0, bars.length], [LEFT, width - RIGHT]);
  const y = d3.scaleLinear([0, data.step ? d3.max(layers.at(-1), (bar) => bar[1]) : 1], [height - BOTTOM, TOP]).nice(4);
  const area = d3.area().curve(d3.curveStepAfter).x((_, bar) => x(bar)).y0((bar) => y(bar[0])).y1((bar) => y(bar[1]));
  axis(svg, LEFT, 0, d3.axisLeft(y).ticks(4).tickFormat(data.step ? short : percent).tickSize(LEFT + RIGHT - width));
  svg.append("g").attr("shape-rendering", "crispEdges").selectAll("path").data(layers).join("path")
    .attr("data-cluster", (layer) => layer.key.id).attr("fill", (layer) => layer.key.colour)
    .attr("d", (layer) => area([...layer, layer.at(-1)]));
  (data.step ? byTime : bySnapshot)(svg, data, x, height - BOTTOM, page);
}

function caption(data) {
  if (!data.step) return "No event time, so a bar is a snapshot: each cluster's share of the rows so far. Click one to see it.";
  return [
    `Rows${data.of ?? ""} per ${data.step} of ${data.timed ? "event" : "arrival"} time (UTC). Drag across it to cluster a window.`,
    data.groups > data.marks.length ? `The largest ${data.marks.length} of ${count(data.groups)} anomaly groups are marked.` : "",
    data.outside ? `Not shown: ${plural(data.outside, "row")} with far-off times.` : "",
  ].join(" ");
}

function sizes(data, bar) {
  const largest = d3.sort(data.series.filter((series) => series.counts[bar]), (series) => -series.counts[bar]);
  return largest.slice(0, 8).map((series) => `${series.id < 0 ? "" : "cluster "}${series.name}: ${count(series.counts[bar])}`);
}

function byTime(svg, data, x, floor, page) {
  const edges = data.edges.map((edge) => new Date(edge));
  const time = d3.scaleUtc([edges[0], edges.at(-1)], x.range()).clamp(true);
  const label = (tick) => d3.utcFormat(SHORT_TIMES.find(([unit]) => unit(tick) < tick)?.[1] ?? "%Y")(tick);
  axis(svg, 0, floor, d3.axisBottom(time).ticks(x.range()[1] / 110).tickFormat(label));

  const brush = d3.brushX().extent([[x(0), TOP], [x.range()[1], floor]]).on("end", ({ selection, sourceEvent }) => {
    if (!sourceEvent) return;
    if (!selection) return page.ask({ start: null, end: null });
    const first = Math.min(Math.round(x.invert(selection[0])), edges.length - 2);
    const last = Math.max(Math.round(x.invert(selection[1])), first + 1);
    area.call(brush.move, [x(first), x(last)]);
    page.ask({ start: iso(edges[first]), end: iso(edges[last]), snapshot: null });
  });
  const area = svg.append("g").attr("class", "brush").call(brush).call(tipped, (_, event) => {
    const bar = Math.max(0, Math.min(Math.floor(x.invert(d3.pointer(event, svg.node())[0])), edges.length - 2));
    return [when(edges[bar]), ...sizes(data, bar)].join("\n");
  });
  if (page.covered) area.call(brush.move, page.covered.map((edge) => time(new Date(edge))));

  const spans = data.marks.map((mark) => ({ ...mark, from: time(new Date(mark.first_seen)), to: time(new Date(mark.last_seen)) }));
  const longestFirst = d3.sort(spans, ({ from, to }) => from - to);
  const marks = svg.append("g").selectAll("g").data(longestFirst).join("g").attr("class", "mark");
  marks.append("rect").attr("x", ({ from }) => from - 5).attr("width", ({ from, to }) => to - from + 10).attr("height", TOP);
  marks.append("path").attr("d", ({ from, to }) => `M${from - 5},3 h10 l-5,10 Z M${from},13 H${Math.max(to, from + 2)} v4 H${from} Z`);
  marks
    .call(tipped, (mark) => `Group ${mark.id}: ${mark.message}`)
    .on("click", (_, mark) => page.showGroup(mark));
}

function bySnapshot(svg, data, x, floor, page) {
  const every = Math.ceil((data.snapshots.length * 60) / x.range()[1]);
  const ticks = d3.range(0, data.snapshots.length, every).map((bar) => bar + 0.5);
  axis(svg, 0, floor, d3.axisBottom(x).tickValues(ticks).tickFormat((tick) => `${short(data.snapshots[tick - 0.5].rows)} rows`));
  svg.append("g").selectAll("rect").data(data.snapshots.entries()).join("rect").attr("class", "bar")
    .classed("chosen", ([, bar]) => String(bar.snapshot) === page.asked.get("snapshot"))
    .attr("x", ([place]) => x(place)).attr("width", x(1) - x(0)).attr("y", TOP).attr("height", floor - TOP)
    .call(tipped, ([place, bar]) => [bar.snapshot === null ? "latest" : `snapshot ${bar.snapshot}`, ...sizes(data, place)].join("\n"))
    .on("click", (_, [, bar]) => page.ask({ snapshot: bar.snapshot, start: null, end: null }));
}
