// Rows as they arrived, in a table that scrolls by itself.

import { keyValue } from "./address.js";
import { h } from "./dom.js";
import { cut } from "./format.js";

const MOST_COLUMNS = 60, LONGEST_CELL = 120;
const TIME = /^\d{4}-\d\d-\d\d[T ]\d\d:/;

/** After the time come the columns named in `first` and the keys, unless all rows have the same value. Values of `keys` filter the page. */
export function rowsTable(rows, first, keys) {
  const all = [...new Set(rows.flatMap(Object.keys))];
  const time = all.find((name) => TIME.test(rows[0][name]));
  const varies = (name) => rows.length === 1 || rows.some((row) => row[name] !== rows[0][name]);
  const names = [...new Set([time, ...[...first, ...keys].filter(varies), ...first, ...all])].filter((name) => all.includes(name)).slice(0, MOST_COLUMNS);
  function cell(name, value) {
    if (value === null || value === undefined) return h("td.faint", "–");
    const options = { class: first.includes(name) ? "blamed" : "" };
    if (text(value).length > LONGEST_CELL) return h("td", options, h("details", h("summary", h("bdi", cut(text(value), LONGEST_CELL))), h("bdi", text(value))));
    return h("td", options, keys.includes(name) && typeof value !== "object" ? keyValue(name, value, { text: text(value) }) : h("bdi", text(value)));
  }
  const body = rows.map((row) => h("tr", names.map((name) => cell(name, Object.hasOwn(row, name) ? row[name] : null))));
  const head = h("tr", names.map((name) => h("th", h("bdi", name))));
  return h("div.scroll", { tabindex: 0, role: "group", "aria-label": "Rows" }, h("table.rows", h("thead", head), h("tbody", body)));
}

function text(value) {
  if (typeof value === "number" && !Number.isInteger(value)) {
    return String(+value.toPrecision(Math.fround(value) === value && Math.abs(value) < 1e6 ? 7 : 15));
  }
  if (Array.isArray(value) && value.length > 6) return `${JSON.stringify(value.slice(0, 3)).slice(0, -1)}, … ${value.length} values]`;
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}
