// The leaf entries in two dimensions. An entry beyond the limits, which is always noise, sits on the edge.

import { axis, panelCanvas, tipped } from "./charts.js";
import { note } from "./dom.js";
import { count, cut, plural, shown } from "./format.js";
import { offer } from "./question.js";

const RIGHT = 16, TOP = 8;
const MOST_NAMES = 120;

export function drawMap(panel, data) {
  for (const name of ["x", "y"]) {
    offer(name, [["", `${name}: automatic`], ...data.columns.map((column) => [column, column])]);
  }
  if (!data.x.length) return note(panel, "Nothing to draw.");
  const drawn = data.x.length < data.entries ? `${count(data.x.length)} of ` : "";
  const caption = `${drawn}${count(data.entries)} leaf entries${data.axes.every((each) => each.column) ? "" : ", far ones pulled in"}`;
  const { svg, width, height } = panelCanvas(panel, caption, "Map of the leaf entries");
  const left = data.axes[1].column ? 74 : 26, bottom = data.axes[0].column ? 42 : 28;
  const [x, y] = [[left, width - RIGHT], [height - bottom, TOP]].map((range, at) => scale(data.axes[at]).range(range));
  axis(svg, 0, height - bottom, ticked(d3.axisBottom(x), data.axes[0], 80).tickSize(TOP + bottom - height));
  axis(svg, left, 0, ticked(d3.axisLeft(y), data.axes[1], 40).tickSize(left + RIGHT - width));
  const places = [`translate(${(left + width) / 2},${height - 10})`, `translate(16,${(height - bottom) / 2}) rotate(-90)`];
  svg.append("g").selectAll("text").data(data.axes).join("text").attr("text-anchor", "middle")
    .attr("transform", (_, at) => places[at]).text((each, at) => cut(each.label, [width - left, height - bottom][at] / 6))
    .call(tipped, (each) => each.label);

  const keys = d3.index(data.clusters, (cluster) => cluster.id);
  const groups = d3.group(d3.range(data.x.length), (entry) => data.cluster[entry]);
  const largest = Math.max(5 + 20 * d3.max(data.count) / d3.sum(data.count), Math.min(14, 250 / Math.sqrt(data.x.length)));
  const radius = d3.scalePow([0, d3.max(data.count)], [1.2, largest]).exponent(0.4);
  svg.append("g").selectAll("g").data(groups).join("g")
    .attr("data-cluster", ([id]) => id).attr("fill", ([id]) => keys.get(id).colour).attr("fill-opacity", 0.65)
    .selectAll("circle").data(([, entries]) => entries).join("circle")
    .attr("cx", (entry) => x(data.x[entry])).attr("cy", (entry) => y(data.y[entry]))
    .attr("r", (entry) => radius(data.count[entry]))
    .call(tipped, (entry) => {
      const cells = data.axes.flatMap((each, at) => (each.column ? `${each.column}: ${shown([data.x, data.y][at][entry])}` : []));
      const { id, name } = keys.get(data.cluster[entry]);
      return [`${plural(data.count[entry], "row")} of ${id < 0 ? "" : "cluster "}${name}`, ...cells].join("\n");
    })
    .on("click", (_, entry) => reveal(document.getElementById(`cluster-${data.cluster[entry]}`)));

  const names = [];
  for (const [id, entries] of [...groups].filter(([id]) => id >= 0).slice(0, MOST_NAMES)) {
    const total = d3.sum(entries, (entry) => data.count[entry]);
    const middle = (to, values) => d3.sum(entries, (entry) => to(values[entry]) * data.count[entry]) / total;
    const name = { id, x: middle(x, data.x), y: middle(y, data.y) - radius(data.count[entries[0]]) - 7 };
    if (names.every((other) => Math.abs(other.x - name.x) > 18 || Math.abs(other.y - name.y) > 12)) names.push(name);
  }
  svg.append("g").selectAll("text").data(names).join("text").attr("class", "name").attr("text-anchor", "middle")
    .attr("data-cluster", (name) => name.id).attr("x", (name) => name.x).attr("y", (name) => Math.max(name.y + 4, 10))
    .text((name) => keys.get(name.id).name);
}

function scale({ limits, knee }) {
  return (knee ? d3.scaleSymlog().constant(knee) : d3.scaleLinear()).domain(limits).clamp(true);
}

/** Principal axes have no unit, so they get a grid and no numbers. */
function ticked(drawn, { column, knee }, gap) {
  const along = drawn.scale();
  const steps = Math.max(2, Math.floor(Math.abs(along.range()[1] - along.range()[0]) / gap));
  if (!knee) return column ? drawn.ticks(steps) : drawn.ticks(steps).tickFormat("");
  const even = d3.quantize(d3.interpolate(...along.range()), steps + 2).slice(1, -1);
  return drawn.tickValues(even.map((pixel) => +along.invert(pixel).toPrecision(2))).tickFormat((tick) => shown(tick));
}

function reveal(row) {
  if (!row) return;
  row.open = true;
  row.scrollIntoView({ block: "nearest" });
}
