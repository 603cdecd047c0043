// How the writer is doing, the main counts, and the way to the other views.

import { link, view } from "./address.js";
import { h, patch } from "./dom.js";
import { between, count, elapsed, plural, when } from "./format.js";

const VIEWS = { incidents: "Incidents", clusters: "Clusters", compare: "Compare", templates: "Templates", mutes: "Mutes" };

const noRows = (now, otherwise) =>
  now.rows_rejected ? `No usable rows: all ${count(now.rows_rejected)} were rejected. "birchstream rejected" tells why.` : otherwise;

const BANNERS = {
  empty: (now) => noRows(now, "This store has no rows yet. The page will fill as they arrive."),
  warming_up: (now) => `Warming up with ${plural(now.rows_accepted, "row")}. The clusters are provisional, and incidents are not looked for yet.`,
  closed(now) {
    if (!now.rows_accepted) return noRows(now, "The run finished without a row.");
    return now.warming_up && `The run finished after ${plural(now.rows_accepted, "row")}, which is too few to look for incidents.`;
  },
  failed: (now) => `The writer failed ${elapsed(now.checkpoint_age_seconds)} ago, and nothing is being watched: ${now.error}`,
  stalled: (now) => `The writer has stalled or died: it was last heard from ${elapsed(now.checkpoint_age_seconds)} ago. This is what it had saved.`,
  source_unreachable: (now) => `The writer cannot read its source, and keeps trying. No new rows are watched meanwhile: ${now.trouble}`,
  problem: (now) => now.problem,
  unreachable: (now) => `No answer from the server or its store (${now.problem}). What is shown may be out of date. Trying again.`,
};

const element = (id) => document.getElementById(id);

/** `now` is the last answer about the state, and `known` the last that came from the store. */
export function showHeader(now, known) {
  const lost = (now.lost ?? []).map(({ kind, start, end }) => kind + (start && end ? ` of ${between(start, end)}` : ""));
  const banner = [BANNERS[now.state]?.(now), lost.length && `Damaged history was set aside: ${lost.join(", ")}.`].filter(Boolean).join(" ");
  element("state").className = now.state;
  patch(element("state"), now.label ?? now.state);
  Object.assign(element("banner"), { className: `banner ${now.state}`, hidden: !banner });
  patch(element("banner"), banner);
  element("login").hidden = now.state !== "locked";
  if (!known) return;
  const open = known.open_anomaly_groups;
  document.title = `${open ? `(${open} open) ` : ""}${known.store} · birchstream`;
  patch(element("store"), known.store);
  patch(element("views"), Object.entries(VIEWS).map(([name, title]) => {
    const options = { key: name, "aria-current": name === view() && "page" };
    const badge = name === "incidents" && open > 0 && h("span.badge.open", `${count(open)} open`);
    return (name !== "templates" || known.has_text) && link({ view: name, limit: null }, options, title, badge);
  }));
  const counts = [
    ["rows", count(known.rows_accepted)],
    ["rejected", known.rows_rejected && count(known.rows_rejected)],
    ["lag", known.lag && count(known.lag)],
    ["stream time", known.clock && when(known.clock)],
  ];
  patch(element("counts"), counts.map(([name, value]) => (value ? h("div", { key: name }, h("dt", name), h("dd", value)) : null)));
}
