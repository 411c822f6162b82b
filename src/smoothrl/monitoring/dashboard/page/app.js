// The dashboard: it shows the view that the address names.

import { address, link } from "./address.js";
import { watchCameras } from "./cameras.js";
import { command, isSecondPress, offer, refuse } from "./commands.js";
import { listEpisodes } from "./episodes.js";
import { showOverview } from "./overview.js";
import { $, RUN, ask, element, fill, route, say, situationOf, stateOf } from "./parts.js";
import { showRuns } from "./runs.js";
import { follow, session } from "./session.js";
import { showEpisodes } from "./viewer.js";

const POLL_MS = 500;
// After which the run counts as lost. Learning or a first reading of the folder may delay an answer.
const SILENCE_MS = { wall: 3000, virtual: 10000, first: 60000 };
const OF_A_ROBOT = ["estop", "reset", "ready", "success", "failure", "discard"]; // buttons
let reported = null;

function viewName(latest) {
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

const isLive = (status) => !status.is_archive && !["finishing", "ended"].includes(status.state);

function showCommands({ status, slots, timing, keys, offered }) {
  const robot = status.robots?.find((one) => one.name === address().robot)?.name ?? "";
  // On the virtual clock no person is in time to judge an episode, and the space bar only scrolls.
  const hasRobot = isLive(status) && (timing.clock === "wall" || Boolean(status.robots));
  const isKept = ([, name]) => name !== "stop" && (hasRobot || !OF_A_ROBOT.includes(name));
  const own = Object.fromEntries(Object.entries(keys).filter(isKept));
  offer({ robot, keys: { ...own, B: "rollback", k: "play" }, offered, situation: [situationOf(status), slots.pinned, slots.current === slots.last_good] });
  $("commands").hidden = !isLive(status);
  for (const id of [...OF_A_ROBOT, "to-operator"]) $(id).hidden = !hasRobot;
  $("to-operator").href = robot ? `operator#${new URLSearchParams({ robot })}` : "operator";
  $("whom").hidden = !(status.robots && isLive(status));
  $("whom").textContent = `Commands go to ${robot || "all robots"}.`;
  $("rollback").disabled = slots.current === slots.last_good;
  $("unpin").disabled = !slots.pinned;
}

function showEnd({ status }) {
  $("over").hidden = !session.isOver;
  const folder = /^[\w./-]+$/.test(status.folder) ? status.folder : `'${status.folder.replaceAll("'", "'\\''")}'`;
  fill("over", "This page's server has ended with the run. To go on looking at episodes here, run ", element("code", {}, `smoothrl ui ${folder} --port ${location.port}`));
}

async function show() {
  const { latest } = session;
  if (!latest) return;
  const view = session.isOver ? "overview" : viewName(latest);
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
  showEnd(latest);
  showCommands(latest);
  watchCameras(view === "overview" && isLive(status), status);
  if (view === "overview") return showOverview(latest);
  showEpisodes(latest.timing);
  await listEpisodes(latest);
}

// A run's own server ends with the run, and a link carries no token. The page then keeps a copy.
async function offerReport({ has_report, status }) {
  const edition = has_report && status.outcome ? JSON.stringify([status.folder, status.ticks, status.is_archive, status.training, status.against_base]) : null;
  if (edition && edition !== reported) {
    const isLinked = status.is_archive && !sessionStorage.getItem("token");
    $("report").href = isLinked ? route("dashboard/report") : URL.createObjectURL(await (await ask("dashboard/report")).blob());
  }
  reported = edition;
  $("report").hidden = !edition;
}

function patienceMs(latest) {
  if (!latest?.timing) return SILENCE_MS.first;
  const isSimulated = latest.timing.clock === "virtual" && !latest.status.robots;
  return latest.status.is_archive || isSimulated ? SILENCE_MS.virtual : SILENCE_MS.wall;
}

function pace() {
  const { latest } = session;
  let wait = 0;
  if (latest) wait = latest.runs ? 4 * POLL_MS : POLL_MS;
  return { query: { set: address().set, robot: address().robot, wait }, patienceMs: patienceMs(latest) };
}

function showLoss(text) {
  const isRobotLost = text && !$("estop").hidden && $("login").hidden;
  say("lost", isRobotLost ? `${text} Its buttons may not reach the robot.` : text);
  document.body.classList.toggle("lost", Boolean(text));
}

addEventListener("hashchange", () => show().catch((error) => refuse(session.isOver ? "" : error.message)));
for (const name of ["rollback", "unpin"]) {
  $(name).onclick = () => {
    if (!isSecondPress(name)) command(name);
  };
}

await follow({
  path: "dashboard/overview",
  pace,
  showLoss,
  async show(latest) {
    if (latest.status) await offerReport(latest);
    await show();
  },
});
