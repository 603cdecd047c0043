// What the panels share. Users' names and values reach the page only through D3's text(), never as markup.

export const count = d3.format(",.0f");
export const short = (value) => (Math.abs(value) >= 1000 ? d3.format(".3~s")(value) : d3.format(".3~g")(value));
export const percent = (share) => (share > 0 && share < 0.001 ? "<0.1%" : d3.format(".1~%")(share));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const when = (time) => d3.utcFormat("%Y-%m-%d %H:%M:%S")(new Date(time)).replace(/:00$/, "");
export const iso = (time) => time.toISOString().replace(".000", "");

/** Any cell as text. A number gets three digits, or as many as tell it from the one beside it. */
export function shown(value, beside = 0) {
  if (typeof value !== "number") return typeof value === "string" ? value : JSON.stringify(value)?.slice(0, 300);
  const apart = value && value !== beside && typeof beside === "number" ? Math.abs(value / (value - beside)) : 1;
  const digits = Math.min(17, Math.max(3, 2 + Math.ceil(Math.log10(apart))));
  const whole = Math.abs(value) >= 10 ** digits - 1 && Math.abs(value) < 1e15;
  return whole ? count(value) : d3.format(`,.${digits}~g`)(value);
}

/** A panel's caption, and its body emptied. The body keeps its scroll position, since its height is fixed. */
export function begin(panel, caption) {
  panel.select("small").text(caption);
  return panel.select(".body").text("");
}

export function note(panel, text, kind = "") {
  begin(panel, "").append("p").attr("class", `note ${kind}`).text(text);
}

export function canvas(body, label) {
  const { clientWidth: width, clientHeight: height } = body.node();
  const svg = body.append("svg").attr("width", width).attr("height", height).attr("aria-label", label);
  return { svg, width, height };
}

export function axis(svg, x, y, drawn) {
  return svg.append("g").attr("class", "axis").attr("transform", `translate(${x},${y})`).call(drawn.tickSizeOuter(0));
}

export function tip(event, text) {
  const box = d3.select("#tip").text(text ?? "").property("hidden", !text);
  if (!text) return;
  const left = Math.min(event.clientX + 14, innerWidth - box.node().offsetWidth - 8);
  const top = Math.min(event.clientY + 14, innerHeight - box.node().offsetHeight - 8);
  box.style("left", `${left}px`).style("top", `${top}px`);
}

export function tipped(selection, text) {
  selection.on("pointermove.tip", (event, datum) => tip(event, text(datum, event))).on("pointerleave.tip", () => tip());
}

/** Fade all other clusters in every chart, or with null none. */
export function highlight(id) {
  d3.selectAll("[data-cluster]").classed("dim", function () {
    return id !== null && this.dataset.cluster !== String(id);
  });
}

const opened = new Map();

/** A row for each item that `fill` expands when it is opened. A lone row starts open; each stays as it was left. */
export function expandable(body, items, kind, fill) {
  const rows = body.selectAll("details").data(items).join("details").attr("id", (item) => `${kind}-${item.id}`);
  const summaries = rows.append("summary");
  function expand(item) {
    if (this.open && this.children.length === 1) fill(d3.select(this).append("div").attr("class", "more"), item);
  }
  rows.property("open", (item) => opened.get(`${kind}-${item.id}`) ?? items.length === 1).each(expand);
  rows.on("toggle", function (_, item) {
    if (items.length > 1 || !this.open) opened.set(this.id, this.open);
    else opened.delete(this.id);
    expand.call(this, item);
  });
  return summaries;
}

export function table(parent, head, rows) {
  const made = parent.append("table");
  made.append("tr").selectAll("th").data(head).join("th").text((cell) => cell);
  for (const row of rows) made.append("tr").selectAll("td").data(row).join("td").text((cell) => cell);
}

/** A list item for each phrase: a column's name, what is so, and what is usual. */
export function phrases(parent, partsOf) {
  const items = parent.append("ul").selectAll("li").data(partsOf).join("li");
  items.append("bdi").text((parts) => parts[0]);
  items.append("b").append("bdi").text((parts) => ` ${parts[1]} `);
  items.append("bdi").attr("class", "faint").text((parts) => parts[2]);
}
