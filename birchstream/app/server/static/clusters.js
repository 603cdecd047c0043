// The clusters, each with its name, what sets it apart, its centre and some of its rows.

import { ask, asked, askedAll, keyValue, link } from "./address.js";
import { highlight } from "./charts.js";
import { expandable, fill, h, note } from "./dom.js";
import { between, count, cut, percent, plural, shown, when } from "./format.js";
import { nameForm } from "./mutes.js";
import { offer } from "./question.js";
import { rowsTable } from "./rows.js";

const MOST_COLUMNS = 300;
const GREY = "#9aa1ab";

export function drawSnapshots(_, snapshots) {
  offer("snapshot", [["", "latest"], ...snapshots.map((each) => [each.snapshot, `${each.snapshot}: ${when(each.time)}`]).reverse()]);
}

export function drawClusters(panel, data, page) {
  if (!data.rows) return note(panel, "No rows in this window, or with these values.");
  const clusters = d3.sort(data.clusters, (cluster) => -cluster.count), largest = Math.max(clusters[0]?.count ?? 0, data.noise);
  const finer = d3.sum(clusters, (cluster) => cluster.members?.length ?? 1), path = askedAll("inside");
  const size = data.decayed ? `a decayed weight of ${shown(data.rows)}` : plural(data.rows, "row");
  const summary = (label, colour, amount, options, ...words) => h(
    options.tag,
    options.handlers ?? {},
    h("span.id", h("span.swatch", { css: { background: colour } }), label),
    h(
      "span.size",
      h("span.amount", amount < 100 && !Number.isInteger(amount) ? shown(amount) : count(amount)), " ", h("span.faint", percent(amount / data.rows)),
      h("span.share", { css: { background: colour, width: `${(100 * amount) / largest}%` } }),
    ),
    h("span", words),
  );
  fill(
    panel,
    `${count(clusters.length)} in ${size}` + (page.state.timed && data.start && data.end ? `, ${between(data.start, data.end)}` : ""),
    data.notes.map((text) => h("p.pad.wary", text)),
    path.length > 0 && h("p.pad", link({ inside: path.slice(0, -1), only: null }, {}, "← Back up"), " These are the parts of one cluster."),
    finer > clusters.length && h("p.pad.faint", `These group ${count(finer)} finer clusters. `, link({ all: 1, only: null }, {}, "List them all")),
    clusters.map((cluster) => {
      const handlers = { onpointerenter: () => highlight(cluster.id), onpointerleave: () => highlight(null) };
      const words = [h("b.line", h("bdi", cluster.name)), cluster.untold.map((each) => h("span.line", trait(each, cluster))), prose(cluster)];
      const head = summary(cluster.label, cluster.colour, cluster.count, { tag: "summary.row", handlers }, words);
      return expandable(page, `cluster-${cluster.id}`, head, () => more(cluster, data, page), { open: clusters.length === 1 });
    }),
    data.noise > 0 && summary("noise", GREY, data.noise, { tag: "div.row" }, h("span.faint", "Rows that are far from every cluster.")),
  );
}

const isKey = (cluster, column) => cluster.center[column]?.[0]?.share !== undefined;

/** A cluster of embeddings has no traits, so the text of one of its rows speaks for it. */
function prose({ traits, examples }) {
  const text = !traits.length && Object.values(examples[0]?.row ?? {}).find((cell) => typeof cell === "string" && cell.includes(" "));
  return text && h("bdi.line.faint", `“${cut(text, 160)}”`);
}

function trait({ column, category, value, other }, cluster) {
  if (category === null) return [h("bdi", column), ` ${value > other ? "▲" : "▼"} ${shown(value, other)} `, h("span.faint", `others ${shown(other, value)}`)];
  // A flag that few of its rows have is told as the opposite, which most of them have.
  if (!isKey(cluster, column) && category === "true" && value < other) [category, value, other] = ["false", 1 - value, 1 - other];
  const listed = isKey(cluster, column) && cluster.center[column].some((each) => each.value === category);
  const text = listed || ["true", "false"].includes(category) ? keyValue(column, category) : h("bdi", category);
  return [h("bdi", column), " = ", text, h("span.faint", ` ${percent(value)} of its rows, others ${percent(other)}`)];
}

function more(cluster, data, page) {
  const { id, label, center, examples, members } = cluster;
  const onchange = ({ target }) => ask({ only: target.checked ? id : null });
  const columns = Object.keys(center).slice(0, MOST_COLUMNS), keys = columns.filter((column) => isKey(cluster, column));
  return [
    h(
      "div.controls",
      h("label", h("input", { type: "checkbox", checked: asked("only") === String(id), onchange }), "alone in the timeline"),
      link({ inside: [...askedAll("inside"), id], only: null }, { class: "button" }, members?.length > 1 ? `Its ${members.length} clusters` : "Its parts"),
      label === String(id) && !(members?.length > 1) && nameForm(page, id, data.given.find((each) => each.id === id)?.name),
    ),
    examples.length > 0 && rowsTable(examples.map((example) => example.row), cluster.traits.map((each) => each.column), keys),
    h("table.centre", h("tbody", columns.map((column) => h("tr", h("th", h("bdi", column)), h("td", centre(cluster, column, data, page)))))),
  ];
}

function centre(cluster, column, data, page) {
  const [center, spread, missing] = ["center", "spread", "missing"].map((part) => cluster[part]?.[column]);
  const absent = missing >= 0.001 && h("span.faint", ` missing in ${percent(missing)}`);
  if (center === null || center.length === 0) return missing > 0.999 ? "no value" : "no common value";
  if (isKey(cluster, column)) return [center.slice(0, 5).map(({ value, share }, place) => [place > 0 && ", ", keyValue(column, value), ` ${percent(share)}`]), absent];
  if (Array.isArray(center)) return center.slice(0, 6).map((each) => shown(each)).join(", ") + (center.length > 6 ? ", …" : "");
  if (page.state.flags.includes(column)) return [keyValue(column, center >= 0.5), ` ${percent(Math.max(center, 1 - center))}`, absent];
  return [data.not_means.includes(column) && "typically ", `${shown(center, center + spread)} ± ${shown(spread)}`, absent];
}
