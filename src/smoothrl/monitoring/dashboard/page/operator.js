// The operator's screen: what to do now, the cameras, the last verdicts, and buttons that stay where they are.

import { address, go } from "./address.js";
import { watchCameras } from "./cameras.js";
import { give, isSecondPress, offer } from "./commands.js";
import { $, element, fill, situationOf } from "./parts.js";
import { follow, session } from "./session.js";

const POLL_MS = 150; // so that a press seems to be answered at once
const SILENCE_MS = { live: 3000, first: 60000 }; // after which the run counts as lost
const URGENT = ["estop", "halt"];
const KEY_NAMES = { " ": "space", Escape: "Esc", ArrowLeft: "←", ArrowRight: "→" };
const SIGNS = { success: "✓", failure: "✗", discard: "–" };

function instruct({ headline, detail, tone, due }) {
  fill("headline", headline);
  fill("detail", detail);
  $("now").dataset.tone = tone;
  document.title = headline;
  for (const button of document.querySelectorAll("#main button, #side button")) button.classList.toggle("due", due.includes(button.id));
}

function showVerdicts({ subject, verdict, note }, recent) {
  fill("note", note);
  fill("subject", subject);
  $("subject").className = verdict ?? "";
  for (const name of Object.keys(SIGNS)) $(name).ariaPressed = String(name === verdict);
  fill("recent", ...recent.map(({ episode, verdict: own, is_doubted }) => {
    const label = `${episode ?? "trial"}: ${own ?? "no verdict"}${is_doubted ? ", which the detector doubts" : ""}`;
    const sign = element("b", {}, SIGNS[own] ?? "·", is_doubted ? "?" : "");
    return element("li", { className: own ?? "", ariaLabel: label }, sign, String(episode ?? ""));
  }));
}

function showRobots({ status, robot }) {
  const names = (status.robots ?? []).map((one) => one.name).sort();
  $("robots").hidden = !names.length || Boolean(robot) || session.isOver;
  fill("robots", ...names.map((name) => element("button", { value: name }, name)));
  $("to-robots").hidden = !robot;
  $("to-robots").textContent = robot;
}

function show(latest) {
  const { status, screen, keys, robot } = latest;
  const isLive = screen.offered.length > 0;
  instruct(screen.instruction);
  fill("progress", screen.progress);
  $("share").style.width = `${100 * latest.share}%`;
  showVerdicts(screen, latest.recent);
  showRobots(latest);
  offer({ robot, keys, offered: screen.offered, situation: situationOf(status) });
  for (const [name, own] of Object.entries(latest.hints)) {
    if ($(name)) $(name).lastChild.textContent = own.map((key) => KEY_NAMES[key] ?? key).join("  ");
  }
  $("takeover").hidden = !latest.hints.takeover;
  $("takeover").ariaPressed = String(screen.is_taken_over);
  $("takeover").firstChild.textContent = screen.is_taken_over ? "Hand back" : "Take over";
  if (!isLive) $("ending").hidden = true;
  watchCameras(isLive && (!status.robots || Boolean(robot)), status, robot);
  fill("no-camera", isLive ? "No camera picture" : "");
}

// What it last showed may be untrue by now, so only the ways to stop the robot stay.
function showLoss(text) {
  document.body.classList.toggle("lost", text !== null);
  if (text === null) return;
  if (!$("login").hidden) return instruct({ headline: "Enter the token", detail: text, tone: "act", due: [] });
  instruct({ headline: "Out of reach", detail: `${text} If the robot must not move, use the physical stop.`, tone: "alarm", due: [] });
  const { robot = "", keys = {}, status } = session.latest ?? {};
  offer({ robot, keys, offered: [...URGENT, "pause"], situation: status && situationOf(status) });
}

// A hand that hits the button and slides makes no click.
for (const name of URGENT) {
  $(name).onpointerdown = () => {
    if (!$(name).disabled) give(name);
  };
  $(name).onclick = ({ detail }) => {
    if (!detail) give(name);
  };
}
// The question is asked away from the button, so a second tap does not answer it. A second key does.
$("stop").onclick = ({ detail }) => {
  if (isSecondPress("ending")) return;
  if (!detail && !$("ending").hidden) return $("end").click();
  $("ending").hidden = false;
};
$("end").onclick = () => {
  $("ending").hidden = true;
  give("stop");
};
$("go-on").onclick = () => ($("ending").hidden = true);
$("robots").onclick = ({ target }) => {
  if (target.value) go({ robot: target.value });
};
// A tablet that nobody touches would go dark while the pedals are in use.
const stayAwake = () => navigator.wakeLock?.request().catch(() => {});
document.addEventListener("visibilitychange", stayAwake);
stayAwake();

await follow({
  path: "dashboard/operator",
  pace: () => ({ query: { robot: address().robot, wait: session.latest ? POLL_MS : 0 }, patienceMs: session.latest ? SILENCE_MS.live : SILENCE_MS.first }),
  show,
  showLoss,
});
