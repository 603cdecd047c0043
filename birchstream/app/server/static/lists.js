// The clusters with what sets each apart, and the anomaly groups with their reasons and examples.

import { begin, count, expandable, highlight, note, percent, phrases, plural, shown, table, when } from "./common.js";

export const MOST_GROUPS = 200;
const MOST_COLUMNS = 300;

export function drawClusters(panel, data, page) {
  if (!data.clusters.length) return note(panel, data.rows ? "Every row here is noise." : "No rows in this window.");
  const span = data.start && data.end ? `, ${when(data.start)} to ${when(data.end)}` : "";
  const body = begin(panel, `${count(data.clusters.length)} in ${plural(data.rows, "row")} (${percent(data.noise / data.rows)} noise)${span}`);
  const clusters = d3.sort(data.clusters, (cluster) => -cluster.count);
  const rows = expandable(body, clusters, "cluster", (more, { id, center, spread }) => {
    const alone = more.append("label");
    alone.append("input").attr("type", "radio").attr("name", "only").attr("value", id)
      .property("checked", page.asked.get("only") === String(id))
      .on("click", function () {
        this.checked = page.asked.get("only") !== this.value;
        page.ask({ only: this.checked ? id : null });
      });
    alone.append("span").text("alone in the timeline");
    const columns = Object.keys(center).slice(0, MOST_COLUMNS);
    table(more, ["column", "centre", "spread"], columns.map((name) => [name, ...described(center[name], spread[name])]));
  });
  rows.on("pointerenter", (_, cluster) => highlight(cluster.id)).on("pointerleave", () => highlight(null));
  const ids = rows.append("span").attr("class", "id")
    .attr("title", (cluster) => (cluster.name === String(cluster.id) ? null : "Only this query has this cluster"));
  ids.append("span").attr("class", "swatch").style("background", (cluster) => cluster.colour);
  ids.append("span").text((cluster) => cluster.name);
  const sizes = rows.append("div").text((cluster) => `${shown(cluster.count)} `);
  sizes.append("span").attr("class", "faint").text((cluster) => percent(cluster.count / data.rows));
  sizes.append("div").attr("class", "share").style("background", (cluster) => cluster.colour)
    .style("width", (cluster) => `${(100 * cluster.count) / clusters[0].count}%`);
  phrases(rows, ({ traits }) => (traits.length ? traits.map(traitParts) : [["", "", "Nothing sets it apart."]]));
}

function traitParts({ column, category, value, other }) {
  if (category !== null) return [column, `= ${category}`, `${percent(value)} of its rows, others ${percent(other)}`];
  return [column, `${value > other ? "▲" : "▼"} ${shown(value, other)}`, `others ${shown(other, value)}`];
}

function described(center, spread) {
  if (center === null) return ["no values", ""];
  if (!Array.isArray(center)) return [shown(center, center + spread), `± ${shown(spread)}`];
  if (center[0]?.share) return [center.slice(0, 4).map((each) => `${each.value} ${percent(each.share)}`).join(", "), ""];
  return [center, spread].map((vector) => vector.slice(0, 6).map((each) => shown(each)).join(", ") + (vector.length > 6 ? ", …" : ""));
}

export function drawAnomalies(panel, groups) {
  if (!groups.length) return note(panel, "No anomaly groups in this span of time.");
  const caption = groups.length < MOST_GROUPS ? `${count(groups.length)}, newest first` : `The newest ${MOST_GROUPS}`;
  const newest = d3.sort(groups, (group) => -new Date(group.last_seen));
  const rows = expandable(begin(panel, `${caption}. Click one for examples.`), newest, "group", drawExamples);
  const ids = rows.append("div").attr("class", "id").text((group) => `#${group.id}`);
  ids.append("div").attr("class", (group) => (group.state === "open" ? "open" : "faint")).text((group) => (group.state === "normal" ? "now usual" : group.state));
  const sizes = rows.append("div").text((group) => plural(group.count, "row"));
  sizes.append("div").attr("class", "faint").text((group) => when(group.first_seen));
  sizes.append("div").attr("class", "faint").text(({ first_seen, last_seen }) => {
    return `to ${when(last_seen).replace(when(first_seen).slice(0, 11), "")}`;
  });
  phrases(rows, (group) => group.reasons.map(({ column, value, usual, never_seen }) => {
    return [column, shown(value, usual), `${never_seen ? "never seen before, " : ""}usually ${shown(usual, value)}`];
  }));
}

/** A column for each example, with the blamed fields first. */
function drawExamples(more, { examples, reasons }) {
  const blamed = reasons.map((reason) => reason.column);
  const fields = d3.sort(Object.keys(examples[0]?.row ?? {}), (name) => !blamed.includes(name)).slice(0, MOST_COLUMNS);
  const exact = (value) => (typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(12)) : value);
  const cell = (value) => (typeof value === "object" ? shown(value) : String(exact(value)));
  const rows = fields.map((name) => [name, ...examples.map((example) => cell(example.row[name]))]);
  table(more, ["example at", ...examples.map((example) => example.position)], rows);
}
