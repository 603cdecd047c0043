// Building HTML, and bringing the page up to date without disturbing its reader.
// Users' names and values enter the page only as text nodes and attribute values, never as markup.

const PROPERTIES = ["onclick", "onsubmit", "ontoggle", "onchange", "onpointerenter", "onpointerleave", "checked", "paint"];

/** An element from a name such as "p.note". Empty children are left out, and `key` tells an element from its siblings. */
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries({ ...options, class: [...classes, options.class].join(" ").trim() || null })) {
    if (key === "key") element.key = String(value);
    else if (key === "css") Object.assign(element.style, value);
    else if (PROPERTIES.includes(key)) element[key] = value;
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(key, value);
  }
  element.append(...nodes(children));
  return element;
}

function nodes(children) {
  const kept = children.flat(Infinity).filter((child) => child || child === 0);
  return kept.map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

/** Give `parent` these children, keeping the nodes that it has: their selection, focus and typed text stay. */
export function patch(parent, ...children) {
  const kind = (node) => `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;
  const spare = d3.group(parent.childNodes, kind);
  const pairs = nodes(children).map((wanted) => [spare.get(kind(wanted))?.shift() ?? wanted, wanted]);
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const [node, wanted] of pairs) {
    // Moving a node would end its selection, so those before it give way. They come back further down.
    while (node !== next && node.parentNode === parent && inUse(node)) next = taken(next);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (node !== wanted) update(node, wanted);
  }
}

function taken(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

const selected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
export const inUse = (node) => selected(node) || node.contains(document.activeElement);

function update(node, wanted) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== wanted.data && !selected(node)) node.data = wanted.data;
    return;
  }
  for (const { name } of [...node.attributes]) if (name !== "open" && !wanted.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of wanted.attributes) {
    if (name === "style") node.style.cssText = wanted.style.cssText;
    else if (name !== "open" && node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  for (const name of PROPERTIES) if (name in wanted) node[name] = wanted[name];
  if (!wanted.paint) patch(node, [...wanted.childNodes]);
}

/** A panel's caption and body. An element with a `paint` function draws itself, once it has its size. */
export function fill(panel, caption, ...children) {
  const small = panel.querySelector("h2 small"), body = panel.querySelector(".body");
  if (small) patch(small, caption);
  patch(body, children);
  for (const chart of body.querySelectorAll(".chart")) chart.paint?.(chart);
}

export const note = (panel, text, kind = "") => fill(panel, "", h("p.note", { class: kind }, text));

/** A part that opens. Its content is made only while it is open, and it stays as the reader left it. */
export function expandable(page, id, summary, content, options = {}) {
  const open = document.getElementById(id)?.open ?? options.open;
  const ontoggle = ({ target }) => target.open && target.children.length === 1 && page.redraw();
  return h("details", { ...options, id, key: id, open, ontoggle }, summary, open && h("div.more", content()));
}
