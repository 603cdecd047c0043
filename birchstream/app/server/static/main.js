// The page's state is its URL. Each panel asks the API for its part, and again whenever rows have arrived.

import { count, iso, note, plural, tip, when } from "./common.js";
import { drawDendrogram } from "./dendrogram.js";
import { drawAnomalies, drawClusters, MOST_GROUPS } from "./lists.js";
import { drawMap } from "./map.js";
import { drawTimeline } from "./timeline.js";

const POLL_MS = 1000;
const QUESTION = ["start", "end", "snapshot", "n_clusters", "method"];
const form = document.forms.question;

const page = {
  asked: new URLSearchParams(location.search),
  /** The span that the answer to a window really covers. */
  covered: null,
  ask(changes) {
    const before = String(page.asked);
    for (const [name, value] of Object.entries(changes)) {
      if (value === null || value === "") page.asked.delete(name);
      else page.asked.set(name, value);
    }
    if (String(page.asked) === before) return;
    history.pushState(null, "", location.pathname + `?${page.asked}`.replaceAll("%3A", ":").replace(/\?$/, ""));
    showQuestion();
    refresh(false);
    if ("only" in changes) draw("timeline");
  },
  offer(name, options) {
    d3.select(form.elements[name]).selectAll("option").data(options, (option) => option[0]).join("option")
      .attr("value", (option) => option[0]).text((option) => option[1]);
    form.elements[name].value = page.asked.get(name) ?? "";
  },
  reveal(id) {
    const row = document.getElementById(id);
    if (row) row.open = true;
    row?.scrollIntoView({ block: "nearest" });
    return row;
  },
  async showGroup(mark) {
    if (page.reveal(`group-${mark.id}`)) return;
    page.ask({ start: mark.first_seen, end: iso(new Date(+new Date(mark.last_seen) + 1000)), snapshot: null });
    await panels.anomalies.loading;
    page.reveal(`group-${mark.id}`);
  },
};

const picked = (...names) => Object.fromEntries(names.map((name) => [name, page.asked.get(name)]));

const panels = {
  clusters: { route: "profiles", query: () => picked(...QUESTION), draw: drawClusters },
  map: { route: "map", query: () => picked(...QUESTION, "x", "y"), draw: drawMap },
  timeline: {
    route: "timeline",
    query() {
      // A cluster that only one query has means nothing in another, so beside a window the timeline keeps live ids.
      const latest = !["start", "end", "snapshot"].some((name) => page.asked.has(name));
      return { start: page.asked.get("from"), end: page.asked.get("to"), ...(latest && picked("n_clusters", "method")) };
    },
    draw: drawTimeline,
  },
  anomalies: { route: "anomalies", query: () => ({ ...picked("start", "end"), limit: MOST_GROUPS }), draw: drawAnomalies },
  dendrogram: { route: "dendrogram", query: () => picked(...QUESTION), draw: drawDendrogram },
};

async function get(route, query = {}) {
  const token = sessionStorage.getItem("token");
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== null));
  const response = await fetch(`api/${route}?${search}`, { headers: token ? { Authorization: `Bearer ${token}` } : {} });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail), { status: response.status });
}

// Nothing is drawn under a pressed pointer, which would end a drag or swallow a click.
let pressed = false;
addEventListener("pointerdown", (event) => (pressed = Boolean(event.target.closest(".body"))), true);
for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(name, () => setTimeout(() => (pressed = false)));
}

function draw(name) {
  const panel = panels[name], section = d3.select(`#${name}`), body = section.select(".body").node();
  if (pressed) return setTimeout(draw, 100, name);
  const scrolled = body.scrollTop;
  if (body.matches(":hover")) tip();
  if (panel.error) note(section, panel.error.message, "error");
  else if (panel.data) panel.draw(section, panel.data, page);
  body.scrollTop = scrolled;
}

async function load(name, query) {
  const panel = panels[name], key = JSON.stringify(query);
  d3.select(`#${name}`).classed("waiting", key !== panel.key);
  panel.key = key;
  const outcome = await get(panel.route, query).then((data) => ({ data, error: null }), (error) => ({ data: null, error }));
  if (key !== panel.key) return;
  Object.assign(panel, outcome);
  d3.select(`#${name}`).classed("waiting", false);
  draw(name);
  if (name !== "clusters") return;
  const windowed = (query.start || query.end) && panel.data?.start && panel.data.end;
  const before = String(page.covered);
  page.covered = windowed ? [panel.data.start, panel.data.end] : null;
  if (String(page.covered) !== before) draw("timeline");
  showButtons();
}

/** Load the panels whose question has changed, or all of them. */
function refresh(all) {
  for (const [name, panel] of Object.entries(panels)) {
    if (all || JSON.stringify(panel.query()) !== panel.key) panel.loading = load(name, panel.query());
  }
  return Promise.all(Object.values(panels).map((panel) => panel.loading));
}

function showQuestion() {
  for (const field of form.elements) if (field.name) field.value = page.asked.get(field.name) ?? "";
  showButtons();
}

function showButtons() {
  const zoomed = page.asked.has("from");
  d3.select("#zoom").text(zoomed ? "Zoom out" : "Zoom to window").property("disabled", !zoomed && !page.covered);
  d3.select("#reset").property("disabled", !page.asked.size);
}

function elapsed(seconds) {
  const [size, unit] = [[86400, "day"], [3600, "hour"], [60, "minute"]].find(([size]) => seconds >= 2 * size) ?? [1, "second"];
  return plural(Math.round(seconds / size), unit);
}

const BANNERS = {
  empty: (now) => now.rows_rejected
    ? `No usable rows yet: all ${count(now.rows_rejected)} were rejected. "birchstream rejected" tells why.`
    : "This store has no rows yet. The page will fill as they arrive.",
  warming_up: (now) => `Warming up with ${plural(now.rows_accepted, "row")}. These clusters are provisional, and anomalies are not looked for yet.`,
  stalled: (now) => `The writer has stalled or died: it was last heard from ${elapsed(now.checkpoint_age_seconds)} ago. This is what it had saved.`,
  problem: (now) => now.problem,
  unreachable: (now) => `Cannot read the store: ${now.problem}. Trying again.`,
};

function showState(now) {
  const banner = BANNERS[now.state]?.(now);
  d3.select("#state").attr("class", now.state).text(now.state === "closed" ? "writer closed" : now.state.replace("_", " "));
  d3.select("#banner").attr("class", `banner ${now.state}`).text(banner ?? "").property("hidden", !banner);
  d3.select("#login").property("hidden", now.state !== "locked");
  if (now.rows_read === undefined) return;
  d3.select("main").property("hidden", !now.rows_accepted || Boolean(now.problem));
  const counts = [
    ["rows", count(now.rows_accepted)],
    ["rejected", count(now.rows_rejected)],
    ["open groups", count(now.open_anomaly_groups)],
    ["lag", now.lag === null ? null : count(now.lag)],
    ["stream time", now.clock && when(now.clock)],
  ];
  d3.select("#counts").selectAll("div").data(counts.filter(([, value]) => value), ([name]) => name)
    .join((enter) => enter.append("div").call((each) => each.append("dt").text(([name]) => name)).call((each) => each.append("dd")))
    .select("dd").text(([, value]) => value);
}

async function update() {
  const [snapshots] = await Promise.all([get("snapshots").catch(() => []), refresh(true)]);
  const options = snapshots.reverse().map((each) => [String(each.snapshot), `${each.snapshot}: ${when(each.time)}`]);
  if (document.activeElement !== form.elements.snapshot) page.offer("snapshot", [["", "latest"], ...options]);
}

let drawn = null, updating = false;

async function poll() {
  const now = await get("state").catch((error) => ({ state: error.status === 401 ? "locked" : "unreachable", problem: error.message }));
  showState(now);
  const failed = Object.values(panels).some(({ error }) => error && !(error.status < 500));
  const seen = String([now.rows_read, now.open_anomaly_groups]);
  if (!now.rows_accepted || now.problem || updating || (seen === drawn && !failed)) return;
  [drawn, updating] = [seen, true];
  // A rest as long as the update took keeps a large store's page from taking the writer's cores.
  const started = performance.now();
  update().finally(() => setTimeout(() => (updating = false), performance.now() - started));
}

async function keepPolling() {
  if (!document.hidden) await poll();
  setTimeout(keepPolling, POLL_MS);
}

/** A token after # never reaches a server's log, and is taken out of the address at once. */
function takeToken() {
  if (!location.hash.startsWith("#token=")) return;
  sessionStorage.setItem("token", decodeURIComponent(location.hash.slice("#token=".length)));
  history.replaceState(null, "", location.pathname + location.search);
}

d3.select("#login").on("submit", function (event) {
  event.preventDefault();
  const field = this.elements.token;
  if (/^[!-~]+$/.test(field.value.trim())) sessionStorage.setItem("token", field.value.trim());
  Object.assign(field, { value: "", placeholder: "try again" });
  poll();
});
d3.select("main").on("change", ({ target: { form, name, value } }) => {
  if (!form) return;
  const rivals = { snapshot: { start: null, end: null }, start: { snapshot: null }, end: { snapshot: null } };
  page.ask({ ...rivals[name], [name]: value });
});
d3.select("#reset").on("click", () => page.ask(Object.fromEntries([...page.asked.keys()].map((name) => [name, null]))));
d3.select("#zoom").on("click", () => {
  const [from, to] = page.asked.has("from") ? [null, null] : page.covered;
  page.ask({ from, to });
});
addEventListener("popstate", () => {
  takeToken();
  page.asked = new URLSearchParams(location.search);
  showQuestion();
  if (drawn) refresh(false).then(() => draw("timeline"));
});
addEventListener("resize", () => Object.keys(panels).forEach(draw));

takeToken();
showQuestion();
keepPolling();
