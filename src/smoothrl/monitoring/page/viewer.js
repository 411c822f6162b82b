// The list of episodes, and one of them frame by frame.

import { Chart, span } from "./charts.js";
import { $, ask, element, fill, json, key, number, refuse, table, versionName } from "./parts.js";

const KINDS = ["reference", "proposed", "executed"];
const MOST_CHARTS = 32;
let [skip, pageSize, listed, hz] = [0, 0, "", 30];
let shown = null; // the open episode
let playing = null;
let isLoading = false;

const outcome = ({ ending, success }) =>
  !["terminated", "truncated"].includes(ending) ? ending.replace("_", " ") : success === null ? "ended" : success ? "success" : "failure";

export async function listEpisodes({ sets, curve, timing }) {
  hz = timing.control_hz;
  const chosen = $("set").value || curve.set;
  fill("set", ...Object.keys(sets).map((name) => element("option", { value: name }, name)));
  $("set").hidden = !$("set").length;
  if (chosen in sets) $("set").value = chosen;
  const state = `${$("set").value} ${sets[$("set").value]}`;
  if (!$("set").value) fill("episodes", table([], [], "No episode has ended yet."));
  // A list that moves under the pointer cannot be clicked.
  else if (state !== listed && !(listed && $("episodes").matches(":hover"))) await list(state);
}

async function list(state = listed) {
  const page = await json(`dashboard/episodes?${new URLSearchParams({ set: $("set").value, only: $("only").value, skip })}`);
  [listed, pageSize] = [state, page.size];
  const rows = page.rows.map((row) => [
    row.number,
    element("td", { className: row.success === false ? "bad" : "" }, outcome(row)),
    number(row.env_return), row.ticks, row.trouble || "", versionName(row.version), row.robot,
    element("button", { value: row.number }, "View"),
  ]);
  const robot = page.rows.some((row) => row.robot) ? "Robot" : "";
  fill("episodes", table(["Episode", "Outcome", "Return", "Frames", "Late or held", "Head", robot, ""], rows, "There is none."));
  $("newer").disabled = !skip;
  $("older").disabled = skip + pageSize >= page.total;
}

async function open(set, index) {
  stop();
  const query = { set, index };
  const episode = await json(`dashboard/episode?${new URLSearchParams(query)}`, null, 60000);
  Object.values(shown?.pictures ?? {}).forEach((url) => URL.revokeObjectURL(url));
  shown = { ...episode, query, pictures: {} };
  $("viewer").hidden = false;
  $("viewer-title").textContent = [`Episode ${index} of ${set}`, outcome(episode), versionName(episode.version), episode.robot, episode.damage]
    .filter(Boolean).join(" · ");
  Object.assign($("scrub"), { max: episode.seq.length - 1, value: 0 });
  const figures = Object.keys(episode.cameras).map((name) => element("figure", {}, element("img", { alt: name }), name));
  $("cameras").replaceChildren(...(figures.length ? figures : [element("p", {}, "No camera was recorded.")]));
  $("viewer-keys").replaceChildren(
    "In control:", ...[...new Set(episode.controller)].map((who) => key(who, who)),
    " · Actions:", ...KINDS.map((kind) => key(kind, kind)),
  );
  draw();
  $("viewer").scrollIntoView();
}

function draw() {
  if (!shown) return;
  const { seq, controller } = shown;
  const xs = [0, seq.at(-1) + 1];
  const bar = new Chart($("control").clientWidth, 22, xs, [0, 1], [8, 2]);
  for (let start = 0, i = 1; i <= seq.length; i++) {
    if (controller[i] === controller[start]) continue;
    bar.box(seq[start], seq[i] ?? xs[1], 0, 1, controller[start]);
    start = i;
  }
  $("control").replaceChildren(bar.svg);
  const panels = shown.executed.slice(0, MOST_CHARTS).map((_, i) => [shown.names?.[i] ?? `action ${i}`, KINDS.map((kind) => [kind, shown[kind][i]])]);
  panels.push(["reward", [["curve", shown.reward]]]);
  $("actions").replaceChildren(...panels.map(() => element("div", {}, element("p"))));
  shown.panels = panels.map(([name, lines], i) => {
    const holder = $("actions").children[i];
    const chart = new Chart(holder.clientWidth, 120, xs, span(lines.flatMap(([, values]) => values))).axes();
    for (const [style, values] of lines) chart.line(values.map((value, j) => [seq[j], value]), style);
    holder.append(chart.svg);
    return { name, lines, chart, caption: holder.firstChild, cursor: chart.line(chart.ys.map((y) => [0, y]), "cursor") };
  });
  show();
}

function show() {
  const episode = shown;
  const i = Number($("scrub").value);
  const frame = episode.seq[i];
  $("viewer-about").textContent =
    `Frame ${frame} · ${(frame / hz).toFixed(2)} s · ${episode.controller[i]} in control · return so far ${number(episode.return[i])}`;
  for (const { name, lines, chart, caption, cursor } of episode.panels) {
    caption.textContent = `${name}: ${lines.map(([, values]) => number(values[i])).join(" → ")}`;
    cursor.setAttribute("transform", `translate(${chart.x(frame) - chart.x(0)})`);
  }
  loadPictures();
}

// One at a time, and only those on show: an emergency stop shares the browser's few connections.
async function loadPictures() {
  if (isLoading) return;
  isLoading = true;
  for (let done = null; done?.[0] !== shown || done[1] !== $("scrub").value; ) {
    const [episode, i] = (done = [shown, $("scrub").value]);
    for (const [place, [camera, frames]] of Object.entries(episode.cameras).entries()) {
      const isLast = Number(i) === episode.seq.length - 1;
      const picture = isLast ? frames.length - 1 : Math.max(0, frames.findLastIndex((seen) => seen <= episode.seq[i]));
      const url = (episode.pictures[`${place} ${picture}`] ||= await ask(
        `dashboard/picture?${new URLSearchParams({ ...episode.query, camera, number: picture })}`,
      ).then((response) => response.blob()).then(URL.createObjectURL, () => ""));
      if (episode !== shown || !url) break;
      const image = $("cameras").children[place].firstChild;
      image.src = url;
      image.nextSibling.textContent = `${camera}, ${frames[picture] > episode.seq.at(-1) ? "at the end" : `at frame ${frames[picture]}`}`;
    }
  }
  isLoading = false;
}

function stop() {
  playing = null;
  $("play").firstChild.textContent = "Play ";
}

function play() {
  if (playing || !shown) return stop();
  const last = shown.seq.length - 1;
  const from = Number($("scrub").value) === last ? 0 : Number($("scrub").value);
  const mine = (playing = { since: performance.now() });
  $("play").firstChild.textContent = "Stop ";
  const advance = () => {
    if (playing !== mine) return;
    const frames = ((performance.now() - mine.since) / 1000) * hz;
    $("scrub").value = Math.min(last, from + Math.floor(frames / (shown.seq[1] || 1)));
    show();
    Number($("scrub").value) < last ? requestAnimationFrame(advance) : stop();
  };
  advance();
}

const turn = (pages) => () => {
  skip = pages ? Math.max(0, skip + pages * pageSize) : 0;
  list().catch((error) => refuse(error.message));
};
$("set").onchange = $("only").onchange = turn(0);
$("newer").onclick = turn(-1);
$("older").onclick = turn(1);
$("episodes").onclick = ({ target }) => target.value && open($("set").value, target.value).catch((error) => refuse(error.message));
$("scrub").oninput = () => (stop(), show());
$("play").onclick = play;
addEventListener("resize", draw);
