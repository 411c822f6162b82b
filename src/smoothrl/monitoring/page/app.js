// Polls the run, shows it, and gives its commands.

import * as charts from "./charts.js";
import { $, element, fill, json, key, number, percent, pill, refuse, table, versionName } from "./parts.js";
import { listEpisodes } from "./viewer.js";

const POLL_MS = 500;
const SILENCE_MS = 3000;
// A button's id, its key, its route and body, and the states in which it makes sense.
const MOVING = ["running", "pausing", "judging"];
const COMMANDS = [
  ["estop", " ", "estop?reason=pressed+in+the+dashboard", {}],
  ["reset", "X", "estop/reset", {}, ["estopped"]],
  ["pause", "p", "pause", {}, ["starting", "running", "waiting", "judging", "idle"]],
  ["resume", "r", "resume", {}, ["pausing", "paused", "halted"]],
  ["ready", "Enter", "ready", {}, ["waiting"]],
  ["success", "s", "mark", { verdict: "success" }, MOVING],
  ["failure", "f", "mark", { verdict: "failure" }, MOVING],
  ["discard", "d", "mark", { verdict: "discard" }, MOVING],
  ["rollback", "B", "rollback", {}],
  ["unpin", null, "unpin", {}],
];
let heardAt = null;
let robot = ""; // the one of a fleet that commands are for

async function command(route, body) {
  const isForOne = robot && ["pause", "resume", "ready", "mark"].includes(route);
  try {
    await json(route, isForOne ? { ...body, robot } : body);
    refuse("");
  } catch (error) {
    refuse(error.status ? error.message : "The run did not answer. If the robot must not move, use the physical stop.");
  }
}

function showHeader({ name, prompt, algorithm, timing, status, slots }) {
  const state = status.state === "ended" && status.is_archive ? "from the folder" : status.state;
  document.title = `${state} · ${name}`;
  $("name").textContent = name;
  $("state").textContent = $("state").dataset.state = state;
  $("about").textContent = [prompt && `“${prompt}”`, algorithm, `${timing.control_hz} Hz`, !status.robots && `${timing.clock} clock`, status.folder].filter(Boolean).join(" · ");
  $("commands").hidden = $("estop").hidden = Boolean(status.is_archive);
  const chosen = status.robots?.filter((one) => !robot || one.name === robot) ?? [];
  const states = [...(robot ? [] : [status.state]), ...chosen.map((one) => one.state)];
  for (const [id, , , , sensible] of COMMANDS) $(id).disabled = Boolean(sensible) && !sensible.some((s) => states.includes(s));
  for (const id of ["reset", "ready"]) $(id).hidden = $(id).disabled;
  $("rollback").disabled = slots.current === slots.last_good;
  $("unpin").hidden = !slots.pinned;
  for (const [id, text] of [["reason", status.reason], ["diagnosis", status.diagnosis?.text]]) {
    $(id).textContent = text ?? "";
    $(id).hidden = !text;
  }
  $("diagnosis").classList.toggle("trouble", Boolean(status.diagnosis?.stage));
}

const scored = (result) => (result.success === null ? number(result.return) : percent(result.success));

function showCards({ status, evaluations, curve, slots }) {
  const card = (title, value, detail, isBad) => element("div", { className: isBad ? "bad" : "" }, title, element("b", {}, value), detail);
  const format = curve.by_success ? percent : number;
  const last = curve.points.at(-1);
  const interval = (result) => (result.success === null ? "return" : result.ci95.map(percent).join(" to "));
  const counted = (title, count, detail) => (count === undefined ? [] : [card(title, number(count), detail, count > 0)]);
  fill(
    "cards",
    ...(last ? [card("Lately", format(last[1]), `${format(last[2])} to ${format(last[3])}`)] : []),
    ...evaluations.map((result) => card(`${result.name}, ${result.trials} trials`, scored(result), interval(result))),
    card("Head", versionName(slots.current), slots.pinned ? "pinned" : `last good: ${versionName(slots.last_good)}`),
    ...counted("Late chunks", status.late_chunks, `${number(status.starved_ticks ?? 0)} frames held`),
    ...counted("Missed ticks", status.missed_ticks, `of ${number(status.ticks ?? 0)}`),
  );
}

function showCharts({ curve, latencies, newest, timeline, timing }) {
  const chart = (id, data, draw) => fill(id, data ? draw($(id).clientWidth) : element("p", {}, "Nothing yet."));
  const budgetMs = (1000 * timing.budget) / timing.control_hz;
  $("curve-title").textContent = curve.by_success || !curve.points.length ? "Success" : "Return";
  fill("curve-about", `${curve.set ? `${curve.set}: ` : ""}last ${curve.window} episodes, 95% band`, key("change", "new version"), key("back", "went back"));
  chart("curve", curve.points.length, (width) => charts.curve(curve, width));
  fill("latency-about", `${newest ? `${newest}: ` : ""}ms, by episode`, key("curve", "p50"), key("tail", "p99"), budgetMs ? key("budget", `budget, ${number(budgetMs)}`) : "");
  chart("latency", latencies.length, (width) => charts.latency(latencies, budgetMs, width));
  const names = { committed: "committed", execution: "execution", discarded: "discarded", arrival: "arrived", late: "arrived late", reserve: "reserve ran", hold: "held", human: "person", fallback: "local policy" };
  const where = timeline ? `${[timeline.set, timeline.index].join(" ").trim()}${timeline.is_live ? ", now" : ""}, by frame` : "";
  fill("timeline-about", where, ...Object.entries(names).flatMap((pair) => [" ", key(...pair)]));
  if (timeline || !$("timeline").firstChild) chart("timeline", timeline, (width) => charts.timeline(timeline, timing, width));
}

function showTables({ status, versions, slots, name }) {
  const robots = status.robots ?? (status.is_archive ? [] : [{ ...status, name, spooled: "" }]);
  const heard = (age) => (age === null ? "" : age < 2 ? "just now" : `${Math.round(age)} s ago`);
  const steer = (one) => (status.robots ? element("button", { value: one.name }, one.name === robot ? "Steer all" : "Steer") : "");
  const rows = robots.map((one) => [one.name, pill(one.state), heard(one.heartbeat_age_sec), one.episodes, one.spooled, versionName(one.version), steer(one)]);
  const headings = ["Name", "State", "Heartbeat", "Episodes", status.robots ? "Spooled" : "", "Head", ""];
  fill("robots", table(headings, rows, status.is_archive ? "Only a live run knows its robots." : "None has joined yet."));
  const alerts = (status.alerts ?? []).map((alert) => [new Date(1000 * alert.time).toLocaleTimeString(), alert.text]).reverse();
  fill("alerts", table(["Time", "Alert"], alerts, status.is_archive ? "They are in the run's log." : "None."));
  if ($("versions").matches(":hover") && $("versions").dataset.slots === `${slots.pinned} ${slots.last_good}` && !status.is_archive) return;
  $("versions").dataset.slots = `${slots.pinned} ${slots.last_good}`;
  const roles = (v) => ["current", "last_good", "canary"].filter((slot) => slots[slot] === v.version).map((slot) => slot.replace("_", " "));
  fill("versions", table(["Version", "Learned from", "Score", "", ""], versions.map((v) => [
    versionName(v.version), v.episodes, v.trials ? `${scored(v)} (${v.trials} ${v.is_explored ? "exploring" : `trial${v.trials > 1 ? "s" : ""}`})` : "",
    [...roles(v), v.abandoned && "abandoned", v.note].filter(Boolean).join(", "),
    element("button", { value: v.version, disabled: v.version === slots.current }, "Promote"),
  ])));
}

async function poll() {
  try {
    const overview = await json(`dashboard/overview?set=${encodeURIComponent($("set").value)}`, null, heardAt ? SILENCE_MS : 30000);
    heardAt = new Date();
    $("login").hidden = true;
    for (const show of [showHeader, showCards, showCharts, showTables]) show(overview);
    await listEpisodes(overview);
    $("lost").hidden = true;
  } catch (error) {
    $("login").hidden = error.status !== 401;
    const since = heardAt ? ` This is how it was at ${heardAt.toLocaleTimeString()}.` : "";
    $("lost").textContent = `No connection to the run${error.status ? `: ${error.message}` : ""}.${since} Its buttons may not reach the robot.`;
    $("lost").hidden = false;
  }
  document.body.classList.toggle("lost", !$("lost").hidden);
  setTimeout(poll, POLL_MS);
}

for (const [id, , route, body] of COMMANDS) $(id).onclick = () => command(route, body);
$("versions").onclick = async ({ target }) => {
  if (!target.value) return;
  await command("promote", { version: Number(target.value) });
  delete $("versions").dataset.slots;
};
$("robots").onclick = ({ target }) => target.value && (robot = target.value === robot ? "" : target.value);
$("refusal").onclick = () => refuse("");
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
};
// The space bar stops the robot, and never presses whichever button has the focus.
addEventListener("keyup", (event) => event.key === " " && !$("estop").hidden && event.preventDefault());
addEventListener("keydown", (event) => {
  const isBusy = event.target === $("token") || (event.key !== " " && event.target.matches("select"));
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey || (event.key === "Enter" && $("ready").hidden)) return;
  const id = event.key === "k" ? "play" : COMMANDS.find((entry) => entry[1] === event.key)?.[0];
  if (!id || !$(id).offsetParent) return;
  event.preventDefault();
  if (!event.repeat) $(id).click();
}, true);
poll();
