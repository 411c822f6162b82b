// Where a run stands, how it learns, and its robots and versions.

import { address, go, link } from "./address.js";
import { command, isSecondPress } from "./commands.js";
import { $, count, element, fill, isAimedAt, key, letGo, markup, number, percent, pill, say, scored, stateOf, table, versionName } from "./parts.js";

const REGIONS = { committed: "committed", execution: "execution", discarded: "discarded", arrival: "arrived", late: "arrived late", reserve: "reserve ran", hold: "held", human: "person", fallback: "local policy" };

export function showOverview(overview) {
  for (const show of [showStanding, showCards, showDetector, showCurve, showTasks, showLearning, showLatency, showTimeline, showRobots, showAlerts, showVersions]) show(overview);
}

function showStanding({ status, phases, prompt, algorithm, timing }) {
  const { progress, against_base: verdict } = status;
  const instead = { finishing: "Finishing", starting: progress?.done ? null : "Starting" }[status.state];
  $("progress").textContent = instead ?? progress?.text ?? "No run is going on in this folder";
  const at = phases.findIndex(({ name }) => name === progress?.phase);
  const isDone = status.outcome === "done";
  const shareDone = (i) => {
    if (isDone || i < at) return 1;
    return i === at && progress.total ? progress.done / progress.total : 0;
  };
  fill("phases", ...(at < 0 ? [] : phases).map(({ title }, i) => {
    const bar = element("i");
    bar.style.setProperty("--done", `${100 * shareDone(i)}%`);
    return element("li", { ariaCurrent: i === at && !isDone }, bar, title);
  }));
  say("verdict", verdict?.text ?? (status.base?.trials && at >= 0 && !status.outcome ? "No learned head has run yet, so there is nothing to compare with the base." : ""));
  $("verdict").className = verdict?.verdict ?? "";
  $("about").textContent = [prompt && `“${prompt}”`, algorithm, `${timing.control_hz} Hz`, !status.robots && `${timing.clock} clock`, status.folder].filter(Boolean).join(" · ");
  say("diagnosis", status.diagnosis?.text);
  $("diagnosis").classList.toggle("trouble", Boolean(status.diagnosis?.stage));
}

// A final evaluation of version 0 is the base's own.
const finalOf = ({ final, outcome }) => (final?.trials && (final.version || outcome === "done") ? final : null);

function showCards({ status, plan, curve, slots }) {
  const card = (figure, style, title, value, detail) => {
    const made = element("div", { className: style }, title, element("b", {}, value), detail);
    made.dataset.figure = figure;
    return made;
  };
  const measure = curve.by_success ? "success" : "return";
  const evaluation = (name, title, result) => {
    if (!result?.trials) return null;
    if (result.trials < plan.trials && status.outcome !== "done") return card(name, "", `${title} ${measure} so far`, scored(result), `only ${result.trials} of ${plan.trials} trials`);
    return card(name, name, `${title} ${measure}`, scored(result), `${result.trials} trials${result.judged ? `, ${result.ci95.map(percent).join(" to ")}` : ""}`);
  };
  const recent = status.recent_success ?? status.recent_return ?? null;
  const counted = (figure, title, detail) => figure in status && card(figure, status[figure] ? "miss" : "", title, count(status[figure]), detail);
  fill("cards", ...[
    evaluation("base", "Base", status.base),
    recent !== null && card("recent", "curve", `Recent ${measure}`, (curve.by_success ? percent : number)(recent), `the last ${Math.min(20, status.episodes)} episodes${status.set ? "" : ", which explore"}`),
    evaluation("final", "Final", finalOf(status)),
    "episodes" in status && card("episodes", "", "Episodes", count(status.episodes), status.set ? `in ${status.set}` : "of warm-up and training"),
    card("head", "", "Head", versionName(slots.current), slots.pinned ? "pinned" : `last good: ${versionName(slots.last_good)}`),
    counted("late_chunks", "Late chunks", `${count(status.starved_ticks ?? 0)} frames held`),
    counted("missed_ticks", "Missed ticks", `of ${count(status.ticks ?? 0)}`),
  ].filter(Boolean));
}

function showDetector({ status: { detector } }) {
  $("detector").hidden = !detector;
  if (!detector) return;
  const { alone, marked, agreed, compared, disagreements } = detector;
  const opener = (index) => element("a", { href: link({ view: "episodes", set: "train", a: `train/${index}`, b: "", frame: "" }) }, String(index));
  const doubts = disagreements.flatMap((index, i) => [i ? ", " : " Look again at the marks of the episodes ", opener(index)]);
  const shares = `The detector has given ${count(alone)} verdicts, and the operator ${count(marked)}. It agreed with ${agreed} of ${compared} marks.`;
  fill("detector", shares, ...doubts, doubts.length ? "." : "");
  $("detector").classList.toggle("trouble", doubts.length > 0);
}

const showChart = (id, chart) => fill(id, chart ? markup(chart) : element("p", {}, "Nothing yet."));

// The keys of those styles that a chart has drawn.
function keysOf(id, legend) {
  const drawn = Object.entries(legend).filter(([style]) => $(id).querySelector(`.${style}`));
  return drawn.map(([style, text]) => key(style, text));
}

function showCurve({ curve }) {
  const isTraining = curve.set === "train";
  $("curve-title").textContent = `${curve.by_success ? "Success" : "Return"}, by ${isTraining ? "training episode" : `episode of ${curve.set}`}`;
  showChart("curve", curve.chart);
  const legend = {
    shade: "warm-up",
    curve: `${isTraining ? "training, which explores" : curve.set}: mean of ${curve.window} episodes`,
    base: "base evaluation",
    final: "final evaluation",
    change: "new version",
    back: "went back",
  };
  fill("curve-about", ...keysOf("curve", legend), element("span", { className: "key" }, "Intervals are 95%."));
}

function showTasks({ status }) {
  const sets = Object.entries({ Base: status.base, Training: status.training, Final: finalOf(status) });
  const names = [...new Set(sets.flatMap(([, result]) => Object.keys(result?.tasks ?? {})))].sort();
  const cell = (result) => (result?.trials ? `${scored(result)} of ${result.trials}` : "");
  $("by-task").hidden = !names.length;
  fill("tasks", table([["Task", "text"], ...sets.map(([title]) => title)], names.map((name) => [name, ...sets.map(([, result]) => cell(result?.tasks?.[name]))])));
}

function showLearning({ learning, status }) {
  const instead = status.outcome ? "This run has no record of its updates." : "Updates start when the warm-up ends.";
  $("learner").hidden = Boolean(status.set);
  $("learning-about").textContent = learning.length ? "By training episode." : instead;
  fill("learning", ...learning.map(({ title, latest, is_share, chart }) => {
    const caption = element("p", {}, `${title}: `, element("b", {}, is_share ? percent(latest) : number(latest)));
    return element("div", {}, caption, markup(chart));
  }));
}

function showLatency({ latency, newest, timing }) {
  showChart("latency", latency.chart);
  const unit = `In ms, by episode${newest ? ` of ${newest}` : ""}${timing.clock === "virtual" ? "; simulated" : ""}. `;
  fill("latency-about", unit, ...keysOf("latency", { curve: "p50", tail: "p99", budget: `budget, ${number(latency.budget_ms)}` }));
}

function showTimeline({ timeline }) {
  if (!timeline) {
    // Between two episodes, the last one's chart stays.
    if (!$("timeline").firstChild) showChart("timeline", null);
    return;
  }
  showChart("timeline", timeline.chart);
  const episode = timeline.is_live ? "the episode that is running" : `episode ${timeline.index} of ${timeline.set}`;
  fill("timeline-about", `By frame, in ${episode}. `, ...keysOf("timeline", REGIONS));
}

function heard(ageSec) {
  if (ageSec === null) return "";
  return ageSec < 2 ? "just now" : `${Math.round(ageSec)} s ago`;
}

// A robot takes its head as an episode starts, so one that rests has only had one.
function headOf({ state, version }) {
  if (version === null) return "";
  return ["running", "pausing", "judging"].includes(state) ? versionName(version) : `last ran ${versionName(version)}`;
}

function showRobots({ status, name }) {
  const own = { ...status, name, state: stateOf(status), reason: null, version: status.head ?? null };
  const robots = status.robots?.toSorted((a, b) => a.name.localeCompare(b.name)) ?? (status.is_archive ? [] : [own]);
  const choose = (one) => element("button", { value: one.name, ariaPressed: String(one.name === address().robot) }, "Choose");
  const ofFleet = (one) => (status.robots ? [one.episodes, one.spooled, choose(one)] : []);
  const columns = [["Name", "text"], "State", ["Heartbeat", "minor"], "Head", ...(status.robots ? [["Recorded", "minor"], ["Spooled", "minor"], ["", "actions"]] : [])];
  const state = (one) => [pill(one.state), one.state === "cut off" && one.reason ? element("p", {}, one.reason) : ""];
  const rows = robots.map((one) => [one.name, state(one), heard(one.heartbeat_age_sec), headOf(one), ...ofFleet(one)]);
  Object.assign($("all-robots"), { hidden: !status.robots, disabled: !address().robot });
  if (!isAimedAt("robots")) fill("robots", table(columns, rows, status.is_archive ? "Only a live run knows its robots." : "None has joined yet."));
}

function showAlerts({ status }) {
  const alerts = (status.alerts ?? []).map((alert) => [new Date(1000 * alert.time).toLocaleTimeString(), alert.text]).reverse();
  fill("alerts", table(["Time", ["Alert", "text"]], alerts, status.is_archive ? "They are in the run's log." : "None."));
}

function scoreOf(version) {
  if (!version.trials) return "";
  const score = version.judged ? Math.round(version.success * version.trials) : `${scored(version)}, mean`;
  return `${score} of ${version.trials}${version.is_explored ? ", exploring" : ""}`;
}

function showVersions({ versions, slots, status }) {
  if (isAimedAt("versions")) return;
  // Training's next release would undo a promotion within an episode.
  const isLearning = !status.outcome && !status.set && ["base", "warmup", "train"].includes(status.progress?.phase);
  const [name, text] = isLearning ? ["pin", "Pin"] : ["promote", "Promote"];
  const isDone = (v) => v.version === slots.current && (slots.pinned || !isLearning);
  const roles = (v) => ["current", "last_good", "canary"].filter((slot) => slots[slot] === v.version).map((slot) => slot.replace("_", " "));
  fill("versions", table(["Version", ["Learned from", "minor"], "Score", ["", "text"], ["", "actions"]], versions.map((v) => [
    versionName(v.version), v.episodes, scoreOf(v),
    [...roles(v), v.abandoned && "abandoned", v.note].filter(Boolean).join(", "),
    element("button", { name, value: v.version, disabled: isDone(v) }, text),
  ])));
}

$("versions").onclick = async ({ target }) => {
  if (!target.value || isSecondPress("versions")) return;
  await command(target.name, { version: Number(target.value) });
  letGo();
};
$("robots").onclick = ({ target }) => {
  if (!target.value) return;
  letGo();
  go({ robot: target.value });
};
$("all-robots").onclick = () => go({ robot: "" });
