// One incident: why it was raised, whose rows it has, its series against the usual band, and the rows themselves.

import { keyValue, link } from "./address.js";
import { download } from "./api.js";
import { drawCourse } from "./course.js";
import { expandable, fill, h } from "./dom.js";
import { count, cut, during, elapsed, percent, plural, when } from "./format.js";
import { badges, fitting, headline, phrase, severity } from "./incidents.js";
import { muteForm } from "./mutes.js";
import { rowsTable } from "./rows.js";

const FIRST_ROWS = 8;

export function drawIncident(panel, incident, page) {
  const { id, keys, where, reasons } = incident;
  const value = (column, whole, text = cut(whole, 400)) => (keys.includes(column) ? keyValue(column, whole, { text }) : h("bdi", text));
  const reason = (each) => phrase(each, (text) => (typeof each.value === "string" ? value(each.column, each.value) : text));
  fill(panel, "", h(
    "article",
    { key: id },
    link({}, { class: "back" }, "← All incidents"),
    h("h3", headline(incident, (column, text) => value(column, text, cut(text, 140)), fitting(where))),
    h("p.faint", badges(incident, true), facts(incident, page.state.timed).join(" · ")),
    h("div.actions", actions(incident, page)),
    h(
      "div.pair",
      reasons.length > 0 && h("div", h("h4", "Why"), h("ul", reasons.map((each) => h("li", reason(each))))),
      h("div", h("h4", "Who is affected"), h("ul", where.length ? where.map((each) => affected(each, value)) : h("li.faint", "No key value stands out."))),
    ),
    incident.charts.map((chart) => figure(chart, incident)),
    rows(incident, page),
  ));
}

function facts(incident, timed) {
  const seconds = (new Date(incident.last_seen) - new Date(incident.first_seen)) / 1000;
  return [
    `#${incident.id}`,
    `severity ${severity(incident)}`,
    during(incident, timed) + (timed && seconds >= 1 ? ` (${elapsed(seconds)})` : ""),
    timed && incident.alerted && `raised ${when(incident.opened_at).replace(when(incident.first_seen).slice(0, 11), "at ")}`,
    incident.count > 0 && plural(incident.count, "row"),
  ].filter(Boolean);
}

function affected({ column, value, share }, draw) {
  return h("li", h("bdi", column), " = ", h("b", draw(column, value)), share > 0 && h("span.faint", ` ${percent(share)} of its rows`));
}

function figure(chart, incident) {
  const whose = chart.where.length ? chart.where.map(({ column, value }) => `${column} = ${cut(value, 70)}`).join(", ") : "the whole stream";
  return h(
    "figure",
    h("figcaption", h("b", h("bdi", `${chart.title} per ${chart.step}`)), ", for ", h("bdi", whose), chart.basis && h("span.faint", `. Grey: usual for ${chart.basis}.`)),
    h("div.chart", { paint: (box) => drawCourse(box, chart, incident) }),
  );
}

function actions(incident, page) {
  const { id, first_seen, last_seen, where, keys } = incident;
  const span = { start: first_seen, end: new Date(+new Date(last_seen) + 1000).toISOString().slice(0, 19) + "Z" };
  const choices = [
    ["this incident, and later ones like it", { expected: id }],
    ...where.filter(({ column }) => keys.includes(column)).map(({ column, value }) => [`all in ${column} = ${cut(value, 60)}`, { where: { [column]: value } }]),
    ...[...new Set(incident.reasons.filter(({ of }) => !["rate", "share"].includes(of)).map((reason) => reason.column))].map((column) => [`all that blame ${column}`, { column }]),
    [`all of the kind ${incident.kind}`, { kind: incident.kind }],
  ];
  return [
    incident.rows.length > 0 && h("button", { onclick: () => download(`anomalies/${id}/rows`, `incident-${id}.json`) }, "Download rows"),
    page.state.timed && link({ view: "compare", ...span }, { class: "button" }, "Compare with before"),
    link({ incident: id }, { class: "button" }, "Link"),
    expandable(page, `mute-${id}`, h("summary.button", "Mute or mark as expected"), () => muteForm(page, choices)),
  ];
}

function rows({ id, rows: stored, examples, reasons, where, keys, count: size }, page) {
  const all = stored.length ? stored : examples.map((example) => example.row);
  if (!all.length) return h("p.faint", "It has no rows to show.");
  const first = [...where, ...reasons].map((each) => each.column);
  const rest = h("summary.button", `${count(all.length - FIRST_ROWS)} more rows`);
  return [
    h("h4", all.length < size ? `${count(all.length)} of its ${count(size)} rows` : "Its rows"),
    rowsTable(all.slice(0, FIRST_ROWS), first, keys),
    all.length > FIRST_ROWS && expandable(page, `rows-${id}`, rest, () => rowsTable(all.slice(FIRST_ROWS), first, keys)),
  ];
}
