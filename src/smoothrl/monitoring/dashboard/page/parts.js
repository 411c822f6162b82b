// Asking the server, and building elements. Text only ever becomes a text node, except in `markup`.

export const $ = (id) => document.getElementById(id);

// Among a folder of runs, the one that this page shows.
export const RUN = new URLSearchParams(location.search).get("run");

export function route(path, query = {}) {
  const stated = Object.entries({ run: RUN, ...query }).filter(([, value]) => (value ?? "") !== "");
  return stated.length ? `${path}?${new URLSearchParams(stated)}` : path;
}

export async function ask(path, query, { body, timeoutMs = 15000 } = {}) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(route(path, query), {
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
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A chart, which the server has drawn and whose text it has escaped.
export const markup = (html) => element("template", { innerHTML: html }).content;

export function pill(state) {
  const made = element("span", { className: "pill" }, state);
  made.dataset.state = state;
  return made;
}

export const key = (style, text) => element("span", { className: "key" }, element("i", { className: style }), text);

// A column is its heading, or that and a class: text wraps anywhere, and minor is left out on a phone.
export function table(columns, rows, empty) {
  if (!rows.length) return element("p", {}, empty);
  const style = (i) => ({ className: Array.isArray(columns[i]) ? columns[i][1] : "" });
  const head = element("tr", {}, ...columns.map((column, i) => element("th", style(i), [column].flat()[0])));
  const cells = (row) => row.map((value, i) => element("td", style(i), ...[value ?? ""].flat()));
  return element("table", {}, head, ...rows.map((row) => element("tr", {}, ...cells(row))));
}

// Leaves what has not changed alone, so that focus and selected text survive.
export function fill(id, ...children) {
  const fresh = element("div", {}, ...children);
  if (fresh.innerHTML !== $(id).innerHTML) $(id).replaceChildren(...fresh.childNodes);
}

export function say(id, text) {
  $(id).textContent = text ?? "";
  $(id).hidden = !text;
}

// A list that moves under the pointer cannot be clicked, so it holds still for a moment after each move.
const aimed = { target: null, at: 0 };
for (const kind of ["pointermove", "pointerdown"]) addEventListener(kind, ({ target }) => Object.assign(aimed, { target, at: performance.now() }));
// After a click has done its work, the list must show that.
export const letGo = () => (aimed.target = null);
export const isAimedAt = (id) => $(id).contains(aimed.target) && performance.now() - aimed.at < 1500;

// It rounds as Python does, so that the page and `smoothrl status` show the same digits.
const TENTHS = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven" });
export const percent = (share) => `${TENTHS.format(100 * share)}%`;
export const count = (value) => value.toLocaleString("en");
export const versionName = (version) => (version ? `v${version}` : "base");
export const scored = (result) => (result.judged ? percent(result.success) : number(result.return));

export function stateOf({ state, outcome }) {
  if (state !== "ended") return state;
  return outcome === "done" ? "finished" : (outcome ?? state);
}

// A refusal that came in one of these is out of date in the next.
export const situationOf = ({ state, reason, robots = [] }) => [state, reason, robots.map((one) => one.state)];

export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size && (size < 1e-4 || size >= 1e6)) return value.toExponential(digits - 2).replace(/\.?0+e/, "e");
  return (value + 0).toLocaleString("en", { maximumSignificantDigits: Math.max(digits, String(Math.round(size)).length) });
}
