// The list of incidents, the open and the severe first.

import { chosenIncident, isBare, link } from "./address.js";
import { fill, h, note } from "./dom.js";
import { count, cut, during, plural, shown } from "./format.js";
import { offer } from "./question.js";

export const KINDS = { unusual: "Unusual rows", shift: "Shift", surge: "Surge", drop: "Drop", silence: "Silence" };
const STATES = { open: "open", closed: "ended", normal: "now usual" };
const MOST = 5000;

let revealed = null;

export function drawIncidents(panel, data, page) {
  offer("kind", [["", "any kind"], ...Object.keys(KINDS).map((kind) => [kind, `${kind} (${count(data.kinds[kind] ?? 0)})`])]);
  if (!data.incidents.length) {
    const none = isBare() ? `No incidents in ${plural(page.state.rows_accepted, "row")}. ` : "No incidents pass these filters. ";
    return note(panel, [none, link({ view: "clusters" }, {}, "See the clusters")]);
  }
  const size = data.matching < data.total ? `${count(data.matching)} of ${count(data.total)}` : `${count(data.total)} in all`;
  const more = { limit: Math.min(MOST, 4 * data.incidents.length), incident: chosenIncident() };
  fill(
    panel,
    `${size}, ${data.open ? `${count(data.open)} open. Open first, then by` : "none open. By"} severity.`,
    h("ol", data.incidents.map((incident) => h("li", { key: incident.id }, item(incident, page)))),
    data.incidents.length < Math.min(data.matching, MOST) && h("p.pad", link(more, { class: "button" }, "Show more")),
  );
  if (page.incident !== revealed) reveal(panel.querySelector(".body"), panel.querySelector("[aria-current]"));
  revealed = page.incident;
}

/** Scroll the list alone, and not the page. */
function reveal(list, current) {
  if (!current) return;
  const [outer, inner] = [list, current].map((each) => each.getBoundingClientRect());
  list.scrollTop += Math.min(0, inner.top - outer.top) || Math.max(0, inner.bottom - outer.bottom);
}

function item(incident, page) {
  const current = String(incident.id) === page.incident;
  const options = { class: `item ${incident.muted ? "muted" : incident.state}`, "aria-current": current && "true" };
  return link(
    { incident: incident.id },
    options,
    h("span.severity", { title: "Severity: 1 is just enough for an alert" }, severity(incident)),
    h("span.what", headline(incident, (_, value) => h("bdi", cut(value, 70)), fitting(incident.where))),
    h("span.why", news(incident).slice(0, 2).map((reason) => h("span.line", phrase(reason, (text) => cut(text, 90))))),
    h("span.faint", badges(incident), `#${incident.id} · ${during(incident, page.state.timed)}`, incident.count > 0 && ` · ${plural(incident.count, "row")}`),
  );
}

/** How many of these values a line or two can hold. */
export const fitting = (where) => Math.max(1, d3.cumsum(where, ({ value }) => 8 + Math.min(value.length, 70)).filter((length) => length <= 90).length);

export const severity = (incident) => (incident.severity < 10 ? incident.severity.toFixed(1) : shown(Math.round(incident.severity)));

export function badges({ state, muted, alerted }, all = false) {
  const silent = muted ? "muted" : !alerted && "no alert";
  return [(all || state !== "closed") && h("span.badge", { class: state }, STATES[state]), silent && h("span.badge.muted", silent)];
}

/** What happened, and to whose rows. `draw` shows a key's value. */
export function headline({ kind, where }, draw, most = where.length) {
  const named = where.slice(0, most).map(({ column, value }, place) => [
    place ? ", " : " in ",
    column !== where[place - 1]?.column && [h("bdi", column), " = "],
    h("b", draw(column, value)),
  ]);
  return [h("b", KINDS[kind]), where.length ? named : " in the whole stream", where.length > most && ` and ${where.length - most} more`];
}

/** The reasons that the headline has not given already, or else all. */
function news({ reasons, where }) {
  const others = reasons.filter((reason) => !where.some(({ column, value }) => column === reason.column && value === reason.value));
  return others.length ? others : reasons.map((reason) => (reason.never_seen ? { parts: [reason.column, "never seen before", ""] } : reason));
}

export function phrase({ parts: [column, now, usual] }, draw) {
  return [h("bdi", column), " ", h("b", draw(now)), " ", h("bdi.faint", cut(usual, 120))];
}
