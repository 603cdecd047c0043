// Each panel of the current view asks the API for its part, and asks again whenever the store has changed.

import { asked, askedAll, chosenIncident, picked, view } from "./address.js";
import { parse, request, setTokens, takeToken } from "./api.js";
import { tip } from "./charts.js";
import { drawClusters, drawSnapshots } from "./clusters.js";
import { drawComparison } from "./comparison.js";
import { drawDendrogram } from "./dendrogram.js";
import { inUse, note } from "./dom.js";
import { showHeader } from "./header.js";
import { drawIncident } from "./incident.js";
import { drawIncidents } from "./incidents.js";
import { drawMap } from "./map.js";
import { drawMutes, drawNames } from "./mutes.js";
import { showFilters, showQuestion } from "./question.js";
import { drawTemplates } from "./templates.js";
import { drawTimeline } from "./timeline.js";

const POLL_MS = 1000, PATIENCE_MS = 5000;

const element = (id) => document.getElementById(id);
const selection = () => picked("start", "end", "where");
const span = () => ({ start: asked("from"), end: asked("to"), where: askedAll("where") });
const grouping = () => ({ ...picked("n_clusters", "method", "inside"), overview: !asked("all") && !Number(asked("n_clusters")) });
const question = () => ({ ...selection(), ...picked("snapshot"), ...grouping() });
const period = () => asked("snapshot") ?? (asked("start") || asked("end") ? `${asked("start") ?? ""}/${asked("end") ?? ""}` : null);

/** Each is named like its element. `source` gives its route and query, or nothing if it has nothing to ask. */
const panels = {
  incidents: { source: () => ["incidents", { ...selection(), ...picked("kind", "state", "min_severity", "limit") }], draw: drawIncidents },
  incident: { source: () => page.incident !== null && [`incidents/${page.incident}`], draw: drawIncident },
  volume: { source: () => ["volume", span()], draw: drawTimeline },
  clusters: { source: () => ["profiles", question()], draw: drawClusters },
  map: { source: () => ["map", { ...question(), ...picked("x", "y") }], draw: drawMap },
  timeline: { source: () => ["timeline", { ...span(), ...grouping(), under: period() }], draw: drawTimeline },
  dendrogram: { source: () => ["dendrogram", question()], draw: drawDendrogram },
  question: { source: () => view() === "clusters" && ["snapshots"], draw: drawSnapshots },
  comparison: { source: () => ["comparison", { ...selection(), ...picked("against") }], draw: drawComparison },
  templates: { source: () => ["templates"], draw: drawTemplates },
  mutes: { source: () => ["mutes"], draw: drawMutes },
  names: { source: () => ["names"], draw: drawNames },
};

/** What the panels are given. */
const page = {
  /** The last state that came from the store. */
  state: null,
  /** The incident that is shown: the chosen one, or else the first of the list. */
  incident: null,
  data: (name) => panels[name].data,
  redraw: () => shownPanels().forEach(draw),
  /** Change the store's mutes or names. A refusal is shown on `control`. */
  async write(control, method, route, body) {
    try {
      await request(route, {}, { method, body });
    } catch (error) {
      control.setCustomValidity(error.message);
      control.reportValidity();
      setTimeout(() => control.setCustomValidity(""), 4000);
      return false;
    }
    await refresh(true);
    return true;
  },
};

const shownPanels = () => Object.keys(panels).filter((name) => !element(name).hidden);

// Nothing is drawn under a pressed pointer, which would end a drag or swallow a click.
let pressed = false;
addEventListener("pointerdown", (event) => (pressed = Boolean(event.target.closest(".body"))), true);
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(name, () => setTimeout(() => (pressed = false)));
}

function draw(name) {
  const { data, error, draw: drawPanel } = panels[name], section = element(name);
  if (pressed) return setTimeout(draw, 100, name);
  if (!section.clientWidth) return; // It is not shown just now.
  if (section.matches(":hover")) tip();
  if (error && section.matches("section")) note(section, error.message, "error");
  else if (data) drawPanel(section, data, page);
}

async function load(name, source) {
  const panel = panels[name], key = JSON.stringify(source), turn = (panel.turn = {});
  element(name).classList.toggle("waiting", key !== panel.key);
  panel.key = key;
  const [text, error] = await request(...source).then((text) => [text, null], (error) => [null, error]);
  if (turn !== panel.turn) return;
  const changed = element(name).classList.contains("waiting") || text !== panel.text || error?.message !== panel.error?.message;
  element(name).classList.remove("waiting");
  if (!changed) return;
  Object.assign(panel, { text, error, data: text && parse(text) });
  if (name === "incidents") return followList();
  draw(name);
  if (name === "comparison") draw("volume");
}

/** The first incident is shown until one is chosen, but is not swapped for another while it is being read. */
function followList() {
  const reading = page.incident !== null && inUse(element("incident").firstElementChild);
  const first = panels.incidents.data?.incidents[0]?.id;
  page.incident = chosenIncident() ?? (reading ? page.incident : first === undefined ? null : String(first));
  document.body.classList.toggle("no-incident", page.incident === null);
  draw("incidents");
  draw("volume");
  return refresh(false, ["incident"]);
}

/** Load the panels whose question has changed, or all of them. */
function refresh(all, names = shownPanels()) {
  return Promise.all(names.map((name) => {
    const source = panels[name].source();
    return source && (all || JSON.stringify(source) !== panels[name].key) && load(name, source);
  }));
}

let lastState = { state: "connecting" }, drawn = null, updating = false;

function showView() {
  for (const part of document.querySelectorAll("[data-views]")) part.hidden = !part.dataset.views.split(" ").includes(view());
  document.body.dataset.view = view();
  document.body.classList.toggle("chosen", chosenIncident() !== null);
  showHeader(lastState, page.state);
  showQuestion();
  showFilters(page.state?.clock);
}

async function poll() {
  const failure = (error) => ({ state: error.status === 401 ? "locked" : "unreachable", problem: error.message });
  const now = (lastState = await request("state", {}, { patience: PATIENCE_MS }).then(parse, failure));
  if (now.version) page.state = now;
  else drawn = null;
  showHeader(now, page.state);
  if (now.state === "unreachable") return;
  document.querySelector("main").hidden = !now.rows_accepted || Boolean(now.problem);
  document.body.classList.toggle("untimed", !now.timed);
  const failed = shownPanels().some((name) => panels[name].error && !(panels[name].error.status <= 500));
  if (!now.rows_accepted || now.problem || updating || (now.version === drawn && !failed)) return;
  [drawn, updating] = [now.version, true];
  showFilters(now.clock);
  for (const [name, panel] of Object.entries(panels)) if (element(name).hidden) panel.key = null;
  // A rest as long as the update took keeps a large store's page from taking the writer's cores.
  const started = performance.now();
  refresh(true).finally(() => setTimeout(() => (updating = false), Math.min(performance.now() - started, 10_000)));
}

async function keepPolling() {
  try {
    if (!document.hidden) await poll();
  } finally {
    setTimeout(keepPolling, POLL_MS);
  }
}

element("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const field = event.target.elements.token;
  setTokens([field.value.trim()]);
  Object.assign(field, { value: "", placeholder: "try again" });
  poll();
});
addEventListener("popstate", () => {
  takeToken();
  showView();
  page.incident = chosenIncident();
  if (!drawn) return;
  if (view() === "incidents") followList();
  if (view() === "mutes") panels.mutes.key = null;
  refresh(false);
  page.redraw();
  if (chosenIncident() === null) return;
  if (element("incident").getBoundingClientRect().top < 0) scrollTo(0, 0);
  element("incident").focus({ preventScroll: true });
});
addEventListener("resize", page.redraw);
// Selected text is left as it was, so it catches up when the selection ends.
let selecting = false;
document.addEventListener("selectionchange", () => {
  if (selecting && getSelection().isCollapsed) page.redraw();
  selecting = !getSelection().isCollapsed;
});

takeToken();
page.incident = chosenIncident();
showView();
keepPolling();
