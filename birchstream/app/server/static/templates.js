// The templates of the text columns.

import { asked, keyValue, link } from "./address.js";
import { fill, h, note } from "./dom.js";
import { count, percent, when } from "./format.js";

const FIRST = 100;
const ORDERS = { newest: (each) => -new Date(each.first_seen), rarest: (each) => each.count };

export function drawTemplates(panel, templates, page) {
  const search = (asked("search") ?? "").toLowerCase(), limit = Number(asked("limit")) || FIRST;
  const matching = templates.filter((each) => each.template.toLowerCase().includes(search));
  if (!matching.length) return note(panel, templates.length ? "No template has that text." : "This stream has no text column.");
  const order = Object.hasOwn(ORDERS, asked("order")) ? ORDERS[asked("order")] : (each) => -each.count;
  const totals = d3.rollup(templates, (own) => d3.sum(own, (each) => each.count), (each) => each.column);
  const item = ({ column, template, count: rows, first_seen, last_seen, example }) => h(
    "li.change",
    { key: `${column} ${template}` },
    h("span", h("b", count(rows)), " ", h("span.faint", percent(rows / totals.get(column)))),
    h(
      "span",
      h("code.line", keyValue(column, template, { changes: { view: "incidents", limit: null, search: null, order: null } })),
      example && example !== template && h("span.line.faint", "e.g. ", h("bdi", example)),
      h("span.line.faint", h("bdi", column), page.state.timed && first_seen && ` · first ${when(first_seen)} · last ${when(last_seen)}`),
    ),
  );
  fill(
    panel,
    `${count(matching.length)}. <*> stands for what varies. Click one for its rows over time, and its incidents.`,
    h("ol", d3.sort(matching, order).slice(0, limit).map(item)),
    matching.length > limit && h("p.pad", link({ limit: 4 * limit }, { class: "button" }, "Show more")),
  );
}
