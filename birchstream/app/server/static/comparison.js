// What changed between two periods, beyond the stream's usual variation.

import { keyValue } from "./address.js";
import { fill, h } from "./dom.js";
import { between, plural } from "./format.js";

export function drawComparison(panel, { before, after, changes }, page) {
  const side = (name, { start, end, rows }) => h(
    "p",
    h("span.swatch", { class: name.toLowerCase() }), h("b", name), " ",
    page.state.timed && start && end ? `${between(start, end)}, ${plural(rows, "row")}` : `the first ${plural(rows, "row")}`,
  );
  const notes = [...new Set([...before.notes, ...after.notes]), !before.rows && "The earlier period has no rows, so everything is new."];
  fill(
    panel,
    `The most important first. ${page.state.timed ? "Drag across the chart to choose the later period." : "Under Against, give a snapshot's number."}`,
    h("div.pad", side("Before", before), side("After", after)),
    notes.map((text) => text && h("p.pad.wary", text)),
    changes.length ? h("ol", changes.map(change)) : h("p.note", "Nothing changed by more than it usually does."),
  );
}

function change({ kind, name, changes, where, message }) {
  const values = where.map(({ column, value }) => [h("bdi.faint", ` ${column} = `), keyValue(column, value)]);
  return h(
    "li.change",
    { key: `${kind} ${name}` },
    h("span", h("span.badge", { class: changes[0] }, changes[0]), h("span.faint", kind)),
    h("span", h("bdi.line", message), values.length > 0 && h("span.line", h("span.faint", "Filter by"), values)),
  );
}
