// Asking the server, and building elements. Text only ever becomes a text node.

export const $ = (id) => document.getElementById(id);

export async function ask(path, body, timeoutMs = 8000) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(timeoutMs),
  });
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw Object.assign(new Error(error), { status: response.status });
  }
  return response;
}

export const json = async (...request) => (await ask(...request)).json();

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export function pill(state) {
  const made = element("span", { className: "pill" }, state);
  made.dataset.state = state;
  return made;
}

export const key = (style, text) => element("span", { className: "key" }, element("i", { className: style }), text);

export function table(headings, rows, empty) {
  if (!rows.length) return element("p", {}, empty);
  const cell = (value) => (value instanceof HTMLTableCellElement ? value : element("td", {}, value ?? ""));
  const head = element("tr", {}, ...headings.map((text) => element("th", {}, text)));
  return element("table", {}, head, ...rows.map((row) => element("tr", {}, ...row.map(cell))));
}

// Leaves what has not changed alone, so that focus and selected text survive.
export function fill(id, ...children) {
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML !== $(id).innerHTML) $(id).replaceChildren(...fresh.childNodes);
}

export function refuse(text) {
  $("refusal").textContent = text;
  $("refusal").hidden = !text;
}

export const percent = (share) => `${Math.round(100 * share)}%`;
export const number = (value) => Number(value.toPrecision(Math.abs(value) < 1000 ? 3 : 6)).toLocaleString("en");
export const versionName = (version) => (version ? `v${version}` : "base");
