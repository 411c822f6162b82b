// The buttons and keys that steer a run.

import { address } from "./address.js";
import { $, json, say } from "./parts.js";

// A button's id, its key, its route and body, and the states in which it makes sense.
const MOVING = ["running", "pausing", "judging"];
const COMMANDS = [
  ["estop", " ", "estop", {}],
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
let robot = ""; // the one of a fleet that commands are for

export async function command(route, body) {
  const isForOne = robot && ["pause", "resume", "ready", "mark"].includes(route);
  try {
    await json(route, route === "estop" ? { reason: "pressed in the dashboard" } : {}, { body: isForOne ? { ...body, robot } : body, timeoutMs: 8000 });
    say("refusal", "");
  } catch (error) {
    say("refusal", error.status ? error.message : "The run did not answer. If the robot must not move, use the physical stop.");
  }
}

export function showCommands({ status, slots, timing }) {
  robot = status.robots?.find((one) => one.name === address().robot)?.name ?? "";
  const isLive = !status.is_archive && !["finishing", "ended"].includes(status.state);
  // On the virtual clock no person is in time to judge an episode, and the space bar only scrolls.
  const hasRobot = isLive && (timing.clock === "wall" || Boolean(status.robots));
  $("commands").hidden = !isLive;
  const chosen = status.robots?.filter((one) => !robot || one.name === robot) ?? [];
  const states = [...(robot ? [] : [status.state]), ...chosen.map((one) => one.state)];
  for (const [id, , , , sensible] of COMMANDS) $(id).disabled = Boolean(sensible) && !sensible.some((s) => states.includes(s));
  for (const id of ["estop", "success", "failure", "discard"]) $(id).hidden = !hasRobot;
  for (const id of ["reset", "ready"]) $(id).hidden = $(id).disabled;
  for (const [id, word] of [["pause", "Pause"], ["resume", "Resume"]]) $(id).firstChild.textContent = `${word} ${robot && `${robot} `}`;
  $("rollback").disabled = slots.current === slots.last_good;
  $("unpin").hidden = !slots.pinned;
}

for (const [id, , route, body] of COMMANDS) $(id).onclick = () => command(route, body);
// The space bar stops the robot, and never presses whichever button has the focus.
addEventListener("keyup", (event) => event.key === " " && !$("estop").hidden && event.preventDefault());
addEventListener("keydown", (event) => {
  const isBusy = event.target === $("token") || (event.key !== " " && event.target.matches("select, #number"));
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey || (event.key === "Enter" && $("ready").hidden)) return;
  const id = event.key === "k" ? "play" : COMMANDS.find((entry) => entry[1] === event.key)?.[0];
  if (!id || !$(id).offsetParent) return;
  event.preventDefault();
  if (!event.repeat) $(id).click();
}, true);
