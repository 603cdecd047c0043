// The top of the hierarchy. Moving the cut asks for that many clusters, by the hierarchy's method if it has one.

import { ask } from "./address.js";
import { axis, panelCanvas, tipped } from "./charts.js";
import { note } from "./dom.js";
import { plural, short } from "./format.js";

const LEFT = 52, RIGHT = 16, TOP = 18, BOTTOM = 34;

export function drawDendrogram(panel, data) {
  const { leaves, linkage } = data;
  if (leaves.length < 2) return note(panel, "Too few leaf entries for a hierarchy.");
  const focused = document.activeElement.matches(".cut");
  const method = data.exact ? `By ${data.method}` : "By ward, within each cluster and then between them";
  const { svg, width, height } = panelCanvas(panel, `${method}. Drag the dashed line for more or fewer.`, "Dendrogram");
  const floor = height - BOTTOM;
  const x = d3.scalePoint(d3.range(leaves.length), [LEFT, width - RIGHT]).padding(0.6);
  const y = d3.scaleSqrt([0, d3.max(linkage, (merge) => merge[2]) || 1], [floor, TOP]);
  axis(svg, LEFT, 0, d3.axisLeft(y).ticks(4).tickFormat(short));

  const nodes = leaves.map((leaf, place) => ({ x: x(place), y: floor, leaf }));
  for (const [left, right, level] of linkage) {
    const [one, other] = [nodes[left], nodes[right]];
    const leaf = one.leaf?.id === other.leaf?.id ? one.leaf : undefined;
    nodes.push((one.parent = other.parent = { x: (one.x + other.x) / 2, y: y(level), leaf }));
  }
  svg.append("g").selectAll("path").data(nodes.slice(0, -1)).join("path").attr("class", "branch")
    .attr("data-cluster", (node) => node.leaf?.id).attr("stroke", (node) => node.leaf?.colour ?? "#9aa1ab")
    .attr("d", (node) => `M${node.x},${node.y} V${node.parent.y} H${node.parent.x}`);
  const size = d3.scaleSqrt([0, d3.max(leaves, (leaf) => leaf.count)], [2, BOTTOM - 10]);
  svg.append("g").selectAll("rect").data(leaves).join("rect")
    .attr("data-cluster", (leaf) => leaf.id).attr("fill", (leaf) => leaf.colour)
    .attr("x", (_, place) => x(place) - 0.4 * x.step()).attr("width", 0.8 * x.step())
    .attr("y", floor).attr("height", (leaf) => size(leaf.count))
    .call(tipped, (leaf) => `${plural(leaf.count, "row")}, most in cluster ${leaf.name}`);

  // Merges may be out of order in height, so the cut goes by the highest so far. levels[k] lies below a cut into k.
  let highest = floor;
  const levels = [TOP - 8, ...nodes.slice(leaves.length).map((node) => (highest = Math.min(highest, node.y))).reverse(), floor];
  const within = (k) => Math.max(1, Math.min(leaves.length, k));
  const countAt = (pixel) => within(levels.filter((level) => level < pixel).length);
  const cut = svg.append("g").attr("class", "cut").attr("tabindex", 0).attr("role", "slider")
    .attr("aria-label", "Number of clusters").attr("aria-valuemin", 1).attr("aria-valuemax", leaves.length);
  cut.append("rect").attr("x", LEFT).attr("width", width - LEFT - RIGHT).attr("y", -9).attr("height", 18);
  cut.append("line").attr("x1", LEFT).attr("x2", width - RIGHT);
  const label = cut.append("text").attr("class", "name").attr("x", width - RIGHT).attr("y", -5).attr("text-anchor", "end");
  let chosen;
  function place(k, pixel = (levels[k - 1] + levels[k]) / 2) {
    cut.attr("transform", `translate(0,${Math.max(TOP - 8, Math.min(floor, pixel))})`).attr("aria-valuenow", (chosen = k));
    label.text(plural(k, "cluster"));
  }
  const asBefore = within(data.n_clusters);
  function settle() {
    place(chosen);
    if (chosen !== asBefore) ask({ n_clusters: chosen, ...(data.exact && { method: data.method }), only: null, inside: null });
  }
  place(asBefore);
  cut.call(d3.drag().on("drag", (event) => event.dy && place(countAt(event.y), event.y)).on("end", settle)).on("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    place(within(chosen + step));
    settle();
  });
  if (focused) cut.node().focus({ preventScroll: true });
}
