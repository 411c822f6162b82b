// The buttons and keys that steer a run. The server says which keys there are, and what it would take now.

import { $, json, say } from "./parts.js";

const TIMEOUT_MS = 8000; // longer than the run itself waits for its robot to confirm
const SECOND_PRESS_MS = 700; // within which the same button or key again is a slip
const REFUSAL_MS = 10000; // time enough to read one
// By the id of each one's button, if the page has one.
const COMMANDS = {
  estop: { route: "estop", isUrgent: true },
  reset: { route: "estop/reset" },
  pause: { route: "pause", isForOne: true, isUrgent: true },
  halt: { route: "pause", isForOne: true, isUrgent: true, body: { now: true } },
  resume: { route: "resume", isForOne: true },
  ready: { route: "ready", isForOne: true },
  success: { route: "mark", isForOne: true, body: { verdict: "success" } },
  failure: { route: "mark", isForOne: true, body: { verdict: "failure" } },
  discard: { route: "mark", isForOne: true, body: { verdict: "discard" } },
  takeover: { route: "takeover" },
  stop: { route: "stop" },
};
let robot = ""; // the one of a fleet that commands are for
let keys = {}; // from a key to its command, or to the id of another button
let offered = [];
let situation = "";
let refusal = null; // the situation in which it came, and until when it stays in any case
const pressedAt = new Map();

// Returns whether the run took it.
export async function command(route, body = {}) {
  const query = route === "estop" ? { reason: "pressed in the dashboard" } : {};
  try {
    await json(route, query, { body, timeoutMs: TIMEOUT_MS });
    refuse("");
    return true;
  } catch (error) {
    const isUnconfirmed = !error.status || error.status === 504;
    refuse(error.status ? error.message : "The run did not answer. If the robot must not move, use the physical stop.", isUnconfirmed);
    return false;
  }
}

// It stays until the run's state changes, and unless a robot may be moving against it, no longer than it takes to read.
export function refuse(text, isLasting = false) {
  refusal = text ? { situation, until: isLasting ? Infinity : performance.now() + REFUSAL_MS } : null;
  say("refusal", text);
}

export function isSecondPress(name) {
  const now = performance.now();
  if (now - (pressedAt.get(name) ?? -Infinity) < SECOND_PRESS_MS) return true;
  pressedAt.set(name, now);
  return false;
}

export function give(name) {
  const { route, body, isForOne, isUrgent } = COMMANDS[name];
  if (!isUrgent && isSecondPress(name)) return;
  command(route, isForOne && robot ? { ...body, robot } : body);
}

// No button appears, goes or changes its words here, so none moves.
export function offer(now) {
  ({ robot, keys, offered } = now);
  situation = JSON.stringify(now.situation);
  if (refusal && (refusal.situation !== situation || performance.now() > refusal.until)) refuse("");
  for (const name of Object.keys(COMMANDS).filter($)) {
    if (!offered.includes(name)) $(name).blur();
    $(name).disabled = !offered.includes(name);
  }
}

function press(event) {
  const isTyping = event.target === $("token") || (event.key !== " " && event.target.matches("select, #number"));
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter") {
    if (event.repeat || isSecondPress("Enter")) return event.preventDefault();
    if (event.target.matches("button, a, input")) return; // it is for what has the focus, and for nothing else
  }
  const name = keys[event.key];
  if (!name) return;
  event.preventDefault();
  if (event.repeat) return;
  if ($(name)?.offsetParent) $(name).click();
  else if (offered.includes(name)) give(name);
}

for (const name of Object.keys(COMMANDS).filter($)) $(name).onclick = () => give(name);
addEventListener("keydown", press, true);
// The space bar stops the robot, and never presses whichever button has the focus.
addEventListener("keyup", (event) => {
  if (event.key === " " && keys[" "]) event.preventDefault();
});
// What was tapped does not keep the focus, or a pedal's Enter would press it again.
addEventListener("click", ({ detail, target }) => {
  if (detail) target.closest("button, a")?.blur();
});
$("refusal").onclick = () => refuse("");
