// Mutes and the names of clusters: setting them, listing them and undoing them.

import { fill, h } from "./dom.js";
import { KINDS } from "./incidents.js";

const LENGTHS = { "1h": "for an hour", "8h": "for 8 hours", "1d": "for a day", "7d": "for a week", "": "for good" };

/** `choices` are pairs of a description and a mute's conditions. */
export function muteForm(page, choices) {
  const options = choices.map(([text, conditions]) => h("option", { key: text, value: JSON.stringify(conditions) }, text));
  return form(page, (fields) => JSON.parse(fields.what.value), h("select", { name: "what", "aria-label": "What to mute" }, options));
}

function form(page, conditions, ...controls) {
  async function onsubmit(event) {
    event.preventDefault();
    const fields = this.elements;
    const body = { ...conditions(fields), duration: fields.duration.value || null, note: fields.note.value };
    if (!(await page.write(fields.mute, "POST", "mutes", body))) return;
    this.reset();
    this.querySelector("output").replaceChildren("Muted. It can be undone under Mutes.");
  }
  return h(
    "form.controls",
    { onsubmit },
    controls,
    h("select", { name: "duration", "aria-label": "How long" }, Object.entries(LENGTHS).map(([value, text]) => h("option", { value }, text))),
    h("input", { name: "note", placeholder: "why (optional)", "aria-label": "Why" }),
    h("button", { name: "mute" }, "Mute"),
    h("output.faint", { paint() {} }),
  );
}

export function drawMutes(panel, mutes, page) {
  const input = (name, label) => h("input", { name, placeholder: label, "aria-label": label });
  const kinds = [h("option", { value: "" }, "any kind"), Object.keys(KINDS).map((kind) => h("option", kind))];
  function conditions({ pair, column, kind }) {
    const [name, ...value] = pair.value.split("=");
    return { where: name ? { [name]: value.join("=") } : {}, column: column.value || null, kind: kind.value || null };
  }
  fill(
    panel,
    "A muted incident is still recorded, but sends no alert.",
    list(mutes, "No mutes are in force.", (mute) => mute.message, "mutes", page),
    h("div.pad", form(page, conditions, input("pair", "column=value"), input("column", "blamed column"), h("select", { name: "kind", "aria-label": "Kind" }, kinds))),
  );
}

export function drawNames(panel, names, page) {
  const empty = "None has been given a name. Open one under Clusters to name it.";
  fill(panel, "", list(names, empty, ({ id, name }) => `Cluster ${id}: ${name}`, "names", page));
}

function list(items, empty, text, route, page) {
  const undo = ({ id }) => h("button", { onclick: ({ target }) => page.write(target, "DELETE", `${route}/${id}`) }, "Undo");
  return items.length ? h("ul", items.map((item) => h("li.entry", { key: item.id }, h("bdi", text(item)), undo(item)))) : h("p.pad.faint", empty);
}

export function nameForm(page, id, given) {
  function onsubmit(event) {
    event.preventDefault();
    page.write(this.elements.save, "PUT", `names/${id}`, { name: this.elements.text.value });
  }
  const field = h("input", { name: "text", value: given, placeholder: "your name for it", maxlength: 100, "aria-label": "Name" });
  return h("form.controls", { onsubmit }, field, h("button", { name: "save" }, "Save name"));
}
