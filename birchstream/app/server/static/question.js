// The controls that set the question, and the filters that are in force.

import { ask, asked, askedAll, chosenIncident, cleared, isBare, link, windowEnds } from "./address.js";
import { h, patch } from "./dom.js";
import { iso } from "./format.js";

const form = document.forms.question;
const RIVALS = { snapshot: { start: null, end: null }, start: { snapshot: null }, end: { snapshot: null } };
const REGROUPING = ["start", "end", "snapshot", "n_clusters", "method"];

/** The choices of a list, each a value and its text. */
export function offer(name, options) {
  patch(form.elements[name], options.map(([value, text]) => h("option", { key: value, value }, text)));
  form.elements[name].value = asked(name) ?? "";
}

export function showQuestion() {
  for (const field of form.elements) if (field.name) field.value = asked(field.name) ?? "";
}

export function showFilters(clock) {
  const where = askedAll("where"), [from, to] = windowEnds(clock).map((end) => end && iso(end));
  const zoomed = asked("from") || asked("to"), narrower = (from || to) && (from !== asked("from") || to !== asked("to"));
  const action = (id, changes, text) => link({ incident: chosenIncident(), ...changes }, { id, key: id, class: "button" }, text);
  patch(
    document.getElementById("filters"),
    where.map((pair) => {
      const options = { key: pair, class: "filter", title: "Remove this filter" };
      return link({ where: where.filter((other) => other !== pair), only: null, inside: null }, options, h("bdi", pair), " ✕");
    }),
    narrower && action("zoom", { from, to }, "Zoom to window"),
    zoomed && action("unzoom", { from: null, to: null }, "Zoom out"),
    !isBare() && action("reset", cleared(), "Clear all"),
  );
}

form.addEventListener("submit", (event) => event.preventDefault());
document.querySelector("main").addEventListener("change", ({ target }) => {
  if (target.form !== form) return;
  const regrouped = REGROUPING.includes(target.name) && { only: null, inside: null };
  ask({ ...RIVALS[target.name], ...regrouped, [target.name]: target.value.trim() });
});
