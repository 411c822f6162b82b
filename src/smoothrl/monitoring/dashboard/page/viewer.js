// One episode frame by frame, or two side by side under one slider.

import { address, go, note } from "./address.js";
import { command, isSecondPress } from "./commands.js";
import { $, ask, element, json, pill, versionName } from "./parts.js";
import { loadPlots, showPlots } from "./plots.js";

const LONG_MS = 130000; // for a long recording to be read, or a simulation to be rendered again
const VERDICTS = { success: "Success", failure: "Failure", discard: "Discard" };
let episodes = [];
let opened = ""; // their names in the address
let hz = 30;
let moveCursors = () => {};
let playing = null;
let isLoading = false;
let noting = null;

const whole = () => episodes.filter((episode) => episode.frames);

export async function showEpisodes(timing) {
  hz = timing.control_hz;
  const names = [address().a, address().b].filter(Boolean);
  $("viewer").hidden = !names.length;
  if (names.join() === opened) return;
  opened = names.join();
  stop();
  const loaded = await Promise.all(names.map((name) => episodes.find((episode) => episode.name === name && episode.frames) ?? load(name)));
  const drawable = loaded.filter((episode) => episode.frames);
  const plots = drawable.length ? await loadPlots(drawable, LONG_MS).catch(() => null) : null;
  if (names.join() !== opened) return;
  for (const gone of episodes.filter((episode) => !loaded.includes(episode))) gone.urls.forEach((url) => URL.revokeObjectURL(url));
  episodes = loaded.map((episode, i) => Object.assign(episode, { letter: "AB"[i] }));
  $("viewer").classList.toggle("pair", episodes.length > 1);
  $("opened").replaceChildren(...episodes.map(describe));
  episodes.forEach(showCameras);
  $("player").hidden = !whole().length;
  $("scrub").max = Math.max(0, ...whole().map((episode) => episode.frames));
  $("scrub").value = Number(address().frame) || 0;
  draw(plots);
  if (names.length) $("viewer").scrollIntoView();
}

async function load(name) {
  const query = { set: name.slice(0, name.lastIndexOf("/")), index: name.slice(name.lastIndexOf("/") + 1) };
  const failed = (error) => ({ ...query, outcome: "not available", findings: [error.status ? error.message : "The server did not answer."], partners: [] });
  const episode = { ...(await json("dashboard/episode", query, { timeoutMs: LONG_MS }).catch(failed)), name, query, urls: new Map(), holder: element("div", { className: "pictures" }) };
  episode.views = Object.entries(episode.cameras ?? {}).map(([camera, frames]) => ({ title: camera, frames, query: { camera } }));
  const seen = Object.entries(episode.head_cameras ?? {});
  episode.views.push(...seen.map(([camera, frames]) => ({ title: `${camera} as the head sees it`, frames, query: { camera, head: 1 } })));
  if (episode.may_render) {
    episode.notice = "Rendering the simulation again…";
    render(episode);
  } else if (episode.has_lost_images) episode.notice = "Its images were dropped, to keep within logging.max_disk_gb.";
  else if (episode.frames && !episode.views.length) episode.notice = "No camera was recorded.";
  return episode;
}

// One at a time, and only for an episode that is still open: the browser has few connections.
let rendering = Promise.resolve();
function render(episode) {
  rendering = rendering.then(async () => {
    if (!opened.split(",").includes(episode.name)) return;
    const film = await json("dashboard/rendering", episode.query, { timeoutMs: LONG_MS }).catch(() => ({ frames: [], note: "the server did not answer" }));
    if (film.frames.length) episode.views = [{ title: "rendered again", frames: film.frames, query: { rendered: 1 } }, ...episode.views.filter((view) => view.query.head)];
    const none = episode.has_lost_images ? "Its images were dropped, to keep within logging.max_disk_gb." : "No camera was recorded, and this simulation takes no render_mode.";
    if (film.note) episode.notice = `Note: ${film.note}.`;
    else episode.notice = episode.views.length ? "" : none;
    showCameras(episode);
  });
}

function describe(episode) {
  const other = episodes.find((one) => one !== episode);
  const button = (text, changes) => element("button", { onclick: () => go(changes) }, text);
  const title = [other && episode.letter, `Episode ${episode.index} of ${episode.set}`, "version" in episode && versionName(episode.version), episode.robot, episode.task].filter(Boolean).join(" · ");
  const partners = episode.partners.filter(({ set, index }) => `${set}/${index}` !== other?.name);
  return element(
    "div", {},
    element("h2", {}, title, pill(episode.outcome), element("span", { className: "tools" }, button("Close", { a: other?.name, b: "" }))),
    marks(episode),
    episode.holder,
    element("ul", {}, ...episode.findings.map((text) => element("li", {}, text))),
    element("div", { className: "partners" }, ...partners.map(({ text, set, index }) => button(`Beside ${text}`, { a: episode.name, b: `${set}/${index}` }))),
  );
}

// Only training's verdicts can be changed afterwards. Trials that could would measure nothing.
function marks(episode) {
  if (episode.set !== "train" || !episode.frames) return "";
  const buttons = Object.entries(VERDICTS).map(([verdict, text]) =>
    element("button", { value: verdict, ariaPressed: String(verdict === episode.verdict), onclick: () => mark(episode, verdict) }, text));
  const first = episode.first ? `The first verdict was ${episode.first}.` : "";
  return element("div", { className: "marks" }, "Verdict:", ...buttons, first);
}

async function mark(episode, verdict) {
  if (isSecondPress(`${episode.name} ${verdict}`) || !(await command("mark", { verdict, episode: episode.index }))) return;
  const { outcome, findings, partners, first } = await json("dashboard/episode", episode.query, { timeoutMs: LONG_MS });
  Object.assign(episode, { outcome, findings, partners, first, verdict });
  $("opened").replaceChildren(...episodes.map(describe));
}

function showCameras(episode) {
  for (const view of episode.views) view.figure = element("figure", {}, element("img", { alt: view.title }), element("figcaption"));
  const figures = episode.views.map((view) => view.figure);
  episode.holder.replaceChildren(...figures, ...(episode.notice ? [element("p", {}, episode.notice)] : []));
  loadPictures();
}

function draw(plots) {
  if (!whole().length) return $("plots").replaceChildren();
  if (plots) moveCursors = showPlots($("plots"), plots, whole(), pick);
  else $("plots").replaceChildren(element("p", {}, "The server did not draw the charts."));
  seek($("scrub").value);
}

function pick(frame) {
  stop();
  seek(frame);
}

function seek(wanted) {
  $("scrub").value = wanted;
  const frame = Number($("scrub").value);
  $("frame").textContent = `Frame ${frame} · ${(frame / hz).toFixed(2)} s`;
  moveCursors(frame);
  loadPictures();
  clearTimeout(noting);
  noting = setTimeout(() => note({ frame: frame || "" }), 200);
}

// One at a time, and only those on show: an emergency stop shares the browser's few connections.
async function loadPictures() {
  if (isLoading) return;
  isLoading = true;
  for (let isBehind = true; isBehind; ) {
    isBehind = false;
    for (const [episode, view] of episodes.flatMap((one) => one.views.map((own) => [one, own]))) {
      const number = Math.max(0, view.frames.findLastIndex((seen) => seen <= Number($("scrub").value)));
      if (!view.figure || view.figure.number === number) continue;
      const figure = view.figure;
      const name = `${view.title} ${number}`;
      isBehind = true;
      figure.number = number;
      const fetched = () => ask("dashboard/picture", { ...episode.query, ...view.query, number }).then((reply) => reply.blob()).then(URL.createObjectURL, () => "");
      const url = episode.urls.get(name) ?? (await fetched());
      if (url) {
        episode.urls.set(name, url);
        figure.firstChild.src = url;
      }
      const when = view.frames[number] >= episode.frames ? "at the end" : `at frame ${view.frames[number]}`;
      figure.lastChild.textContent = `${view.title}, ${url ? when : "not available"}`;
    }
  }
  isLoading = false;
}

function stop() {
  playing = null;
  $("play").firstChild.textContent = "Play ";
}

function play() {
  if (playing) return stop();
  const last = Number($("scrub").max);
  const from = Number($("scrub").value) % last;
  const mine = { since: performance.now() };
  playing = mine;
  $("play").firstChild.textContent = "Stop ";
  const advance = () => {
    if (playing !== mine) return;
    seek(from + Math.floor(((performance.now() - mine.since) / 1000) * hz));
    if (Number($("scrub").value) < last) requestAnimationFrame(advance);
    else stop();
  };
  advance();
}

$("scrub").oninput = () => pick($("scrub").value);
$("play").onclick = play;
// A link to another frame of the same episodes.
addEventListener("hashchange", () => {
  const names = [address().a, address().b].filter(Boolean);
  if (whole().length && names.join() === opened) seek(address().frame ?? 0);
});
