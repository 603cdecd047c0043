// Asking the server, with its token if it wants one.

const SLOWEST_MS = 70_000;

/** The ways to read the token that was given. The first that the server takes is kept. */
const tokens = () => JSON.parse(sessionStorage.getItem("tokens") ?? "[]");
export const setTokens = (texts) => sessionStorage.setItem("tokens", JSON.stringify(texts.filter((text) => /^[!-~]+$/.test(text))));

/** A token after # never reaches a server's log, and is taken out of the address at once. */
export function takeToken() {
  const found = /(?:^#|&)token=(.*)$/.exec(location.hash);
  if (!found) return;
  // A % in the link may be the token's own, or an escape that its writer or the browser made.
  const decoded = (pattern) => found[1].replace(pattern, (escape) => String.fromCharCode(parseInt(escape.slice(1), 16)));
  setTokens([...new Set([decoded(/%[0-9a-f]{2}/gi), decoded(/%(22|3C|3E|60)/g), found[1]])]);
  history.replaceState(null, "", location.pathname + location.search + location.hash.slice(0, found.index));
}

/** The answer's text. */
export async function request(route, query = {}, { method = "GET", body, patience = SLOWEST_MS } = {}) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each]));
  const [token, ...others] = tokens();
  const response = await fetch(`api/${route}?${new URLSearchParams(pairs)}`, {
    method,
    body: body && JSON.stringify(body),
    headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
    signal: AbortSignal.timeout(patience),
  });
  if (response.ok) return response.text();
  if (response.status === 401 && others.length) {
    setTokens(others);
    return request(route, query, { method, body, patience });
  }
  const { detail } = await response.json().catch(() => ({ detail: `${response.status} ${response.statusText}` }));
  throw Object.assign(new Error(detail), { status: response.status });
}

/** A long id in a row keeps all its digits, as text. */
export function parse(text) {
  const exact = (_, value, { source } = {}) => (/^-?\d{16,}$/.test(source) && !Number.isSafeInteger(value) ? source : value);
  return JSON.parse(text, /[:,[]-?\d{16}/.test(text) ? exact : undefined);
}

export async function download(route, name) {
  const url = URL.createObjectURL(new Blob([await request(route)], { type: "application/json" }));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
