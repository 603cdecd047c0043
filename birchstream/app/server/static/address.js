// The page's state is its address: the question in the query, and the chosen incident after #.

import { h } from "./dom.js";

const OF_CLUSTERS = ["n_clusters", "method", "snapshot", "x", "y", "only", "inside"];
const SECONDS = { w: 604800, d: 86400, h: 3600, m: 60, s: 1 };

const search = () => new URLSearchParams(location.search);
export const asked = (name) => search().get(name);
export const askedAll = (name) => search().getAll(name);
export const picked = (...names) => Object.fromEntries(names.map((name) => [name, askedAll(name)]));
export const chosenIncident = () => /^#incident=(\d+)/.exec(location.hash)?.[1] ?? null;
export const isBare = () => [...search().keys()].every((name) => name === "view");

export function view() {
  if (chosenIncident() !== null) return "incidents";
  return asked("view") ?? (OF_CLUSTERS.some((name) => search().has(name)) ? "clusters" : "incidents");
}

/** The address after these changes. A null removes a value, and a list gives several. */
export function href({ incident = null, ...changes }) {
  const next = search();
  for (const [name, value] of Object.entries({ view: view(), ...changes })) {
    next.delete(name);
    for (const each of [value ?? []].flat()) if (each !== "") next.append(name, each);
  }
  if (incident !== null || (next.get("view") === "incidents" && !OF_CLUSTERS.some((name) => next.has(name)))) next.delete("view");
  return location.pathname + `?${next}`.replaceAll("%3A", ":").replace(/\?$/, "") + (incident === null ? "" : `#incident=${incident}`);
}

export const cleared = () => ({ ...Object.fromEntries([...search().keys()].map((name) => [name, null])), view: view() });

export function go(address) {
  if (new URL(address, location).href === location.href) return;
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

export const ask = (changes) => go(href(changes));

export function link(changes, options, ...children) {
  function onclick(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    if (getSelection().isCollapsed || !getSelection().containsNode(this, true) || !event.detail) go(this.href);
  }
  return h("a", { ...options, href: href(changes), onclick }, children);
}

/** A key's value, which filters the page when it is clicked. Null stands for no value. */
export function keyValue(column, value, { text = value ?? "no value", changes = {} } = {}) {
  const where = [...askedAll("where").filter((pair) => !pair.startsWith(`${column}=`)), `${column}=${value ?? ""}`];
  const options = { class: "value", title: `Show only the rows with this ${column}` };
  return link({ where, only: null, inside: null, ...changes }, options, h("bdi", String(text)));
}

/** The window's two ends as dates. An end that is open, or is not understood, is null. */
export function windowEnds(clock) {
  return ["start", "end"].map(asked).map((text) => {
    if (text?.startsWith("-")) {
      const back = d3.sum(text.matchAll(/([\d.]+) ?([wdhms])/g), ([, amount, unit]) => amount * SECONDS[unit]);
      return clock && new Date(new Date(clock) - 1000 * back);
    }
    const date = new Date(/\d[T ]\d[\d:.]*$/i.test(text) ? `${text}Z` : text ?? NaN);
    return Number.isNaN(+date) ? null : date;
  });
}
