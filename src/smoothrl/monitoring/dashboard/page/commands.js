// The buttons and keys that steer a run.

import { address } from "./address.js";
import { $, json, say } from "./parts.js";

const TIMEOUT_MS = 8000; // longer than the run itself waits for its robot to confirm
const MOVING = ["running", "pausing", "judging"];
const FOR_ONE_ROBOT = ["pause", "resume", "ready", "mark"]; // routes
// `id` is the button's. `states` are those in which it makes sense, unless that is all of them.
const COMMANDS = [
  { id: "estop", key: " ", route: "estop" },
  { id: "reset", key: "X", route: "estop/reset", states: ["estopped"] },
  { id: "pause", key: "p", route: "pause", states: ["starting", "running", "waiting", "judging", "homing", "idle"] },
  { id: "resume", key: "r", route: "resume", states: ["pausing", "paused", "halted"] },
  { id: "ready", key: "Enter", route: "ready", states: ["waiting"] },
  { id: "success", key: "s", route: "mark", body: { verdict: "success" }, states: MOVING },
  { id: "failure", key: "f", route: "mark", body: { verdict: "failure" }, states: MOVING },
  { id: "discard", key: "d", route: "mark", body: { verdict: "discard" }, states: MOVING },
  { id: "rollback", key: "B", route: "rollback" },
  { id: "unpin", key: null, route: "unpin" },
];
let robot = ""; // the one of a fleet that commands are for

export async function command(route, fields = {}) {
  const query = route === "estop" ? { reason: "pressed in the dashboard" } : {};
  const body = robot && FOR_ONE_ROBOT.includes(route) ? { ...fields, robot } : fields;
  try {
    await json(route, query, { body, timeoutMs: TIMEOUT_MS });
    say("refusal", "");
  } catch (error) {
    say("refusal", error.status ? error.message : "The run did not answer. If the robot must not move, use the physical stop.");
  }
}

export function showCommands({ status, slots, timing }) {
  const robots = status.robots ?? [];
  const chosen = robots.find((one) => one.name === address().robot);
  robot = chosen?.name ?? "";
  const isLive = !status.is_archive && !["finishing", "ended"].includes(status.state);
  // On the virtual clock no person is in time to judge an episode, and the space bar only scrolls.
  const hasRobot = isLive && (timing.clock === "wall" || Boolean(status.robots));
  $("commands").hidden = !isLive;
  const present = chosen ? [chosen.state] : [status.state, ...robots.map((one) => one.state)];
  for (const { id, states } of COMMANDS) $(id).disabled = Boolean(states) && !states.some((state) => present.includes(state));
  for (const id of ["estop", "success", "failure", "discard"]) $(id).hidden = !hasRobot;
  for (const id of ["reset", "ready"]) $(id).hidden = $(id).disabled;
  const whom = robot ? `${robot} ` : "";
  $("pause").firstChild.textContent = `Pause ${whom}`;
  $("resume").firstChild.textContent = `Resume ${whom}`;
  $("rollback").disabled = slots.current === slots.last_good;
  $("unpin").hidden = !slots.pinned;
}

for (const { id, route, body } of COMMANDS) $(id).onclick = () => command(route, body);
// The space bar stops the robot, and never presses whichever button has the focus.
addEventListener("keyup", (event) => {
  if (event.key === " " && !$("estop").hidden) event.preventDefault();
});
addEventListener("keydown", (event) => {
  const isTyping = event.target === $("token") || (event.key !== " " && event.target.matches("select, #number"));
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter" && $("ready").hidden) return;
  const id = event.key === "k" ? "play" : COMMANDS.find(({ key }) => key === event.key)?.id;
  if (!id || !$(id).offsetParent) return;
  event.preventDefault();
  if (!event.repeat) $(id).click();
}, true);
