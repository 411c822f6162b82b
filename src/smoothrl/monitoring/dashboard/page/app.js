// Polls the server, and shows the view that the address names.

import { address, link } from "./address.js";
import { watchCameras } from "./cameras.js";
import { showCommands } from "./commands.js";
import { listEpisodes } from "./episodes.js";
import { showOverview } from "./overview.js";
import { $, RUN, ask, element, fill, json, route, say, sleep, stateOf } from "./parts.js";
import { showRuns } from "./runs.js";
import { showEpisodes } from "./viewer.js";

const POLL_MS = 500;
// After which the run counts as lost. Learning or a first reading of the folder may delay an answer.
const SILENCE_MS = { wall: 3000, virtual: 10000, first: 60000 };
const PAGE = 1 + Math.floor(Math.random() * 9999); // by which the server knows who still has to hear of the end
let latest = null;
let heardAt = null;
let isOver = false; // the run has said that it has ended, so its silence is no fault
let reported = null;

function viewName() {
  if (latest.runs) return "runs";
  return address().view === "episodes" ? "browse" : "overview";
}

function showReason({ reason, resume }) {
  $("reason").hidden = !reason;
  if (!reason) return fill("reason");
  const stop = /[.?]$/.test(reason) ? "" : ".";
  const advice = resume ? [" To go on, run ", element("code", {}, resume)] : [];
  fill("reason", `${reason[0].toUpperCase()}${reason.slice(1)}${stop}`, ...advice);
}

async function show() {
  if (!latest) return;
  const view = viewName();
  for (const id of ["overview", "browse", "runs"]) $(id).hidden = id !== view;
  $("name").textContent = document.title = latest.name;
  $("toolbar").hidden = $("state").hidden = view === "runs";
  if (view === "runs") return showRuns(latest);
  const { status } = latest;
  $("state").textContent = $("state").dataset.state = stateOf(status);
  document.title = `${status.state === "running" && status.progress ? status.progress.text : stateOf(status)} · ${latest.name}`;
  $("to-runs").hidden = !RUN;
  Object.assign($("to-overview"), { href: link({ view: "" }), ariaCurrent: view === "overview" });
  Object.assign($("to-episodes"), { href: link({ view: "episodes" }), ariaCurrent: view === "browse" });
  showReason(status);
  showCommands(latest);
  watchCameras(view === "overview" && !status.is_archive && !["finishing", "ended"].includes(status.state), status.robots);
  if (view === "overview") return showOverview(latest);
  showEpisodes(latest.timing);
  await listEpisodes(latest);
}

// A run's own server ends with the run, and a link carries no token. The page then keeps a copy.
async function offerReport({ has_report, status }) {
  const edition = has_report && status.outcome ? `${status.folder} ${status.ticks} ${status.is_archive}` : null;
  if (edition && edition !== reported) {
    const isLinked = status.is_archive && !sessionStorage.getItem("token");
    $("report").href = isLinked ? route("dashboard/report") : URL.createObjectURL(await (await ask("dashboard/report")).blob());
  }
  reported = edition;
  $("report").hidden = !edition;
}

async function sayGoodbye({ status }) {
  isOver = true;
  const folder = /^[\w./-]+$/.test(status.folder) ? status.folder : `'${status.folder.replaceAll("'", "'\\''")}'`;
  fill("over", "This page's server has ended with the run. To go on looking at episodes here, run ", element("code", {}, `smoothrl ui ${folder} --port ${location.port}`));
  await ask("dashboard/leave", { page: PAGE }).catch(() => {});
}

function patienceMs() {
  if (!latest?.timing) return SILENCE_MS.first;
  const isSimulated = latest.timing.clock === "virtual" && !latest.status.robots;
  return latest.status.is_archive || isSimulated ? SILENCE_MS.virtual : SILENCE_MS.wall;
}

async function poll() {
  let wait = 0;
  if (latest) wait = latest.runs ? 4 * POLL_MS : POLL_MS;
  const query = { set: address().set, page: isOver ? "" : PAGE, wait };
  latest = await json("dashboard/overview", query, { timeoutMs: wait + patienceMs() });
  heardAt = new Date();
  $("login").hidden = $("lost").hidden = true;
  if (latest.status) await offerReport(latest);
  await show();
  const hasEnded = latest.status?.state === "ended" && !latest.status.is_archive;
  if (hasEnded && !isOver) await sayGoodbye(latest);
  isOver = hasEnded;
}

function showLoss(error) {
  $("login").hidden = error.status !== 401;
  if (isOver && !error.status) return;
  const since = heardAt ? ` This is how it was at ${heardAt.toLocaleTimeString()}.` : "";
  const buttons = $("estop").hidden ? "" : " Its buttons may not reach the robot.";
  const refused = sessionStorage.getItem("token") ? "That token was refused." : "";
  say("lost", error.status === 401 ? refused : `No connection to the run${error.status ? `: ${error.message}` : ""}.${since}${buttons}`);
}

const redraw = () => show().catch((error) => say("refusal", isOver ? "" : error.message));
addEventListener("hashchange", redraw);
$("refusal").onclick = () => say("refusal", "");
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
};

for (;;) {
  await poll().catch(async (error) => {
    if (!error.status && !(error instanceof DOMException) && !/fetch|load failed/i.test(error.message)) console.error(error);
    showLoss(error);
    document.body.classList.toggle("lost", !$("lost").hidden);
    await sleep(isOver ? 4 * POLL_MS : POLL_MS);
  });
  document.body.classList.toggle("lost", !$("lost").hidden);
  $("over").hidden = !isOver;
}
