// A folder of runs: their curves on one chart, their results, and the settings that differ.

import { address, go } from "./address.js";
import { $, count, element, fill, json, key, markup, number, percent, pill, scored, stateOf, table } from "./parts.js";

const COLOURS = 8;
let chosen = [];

export async function showRuns({ runs, settings }) {
  const readable = runs.filter((run) => !run.error);
  // A name has no line break, so that separates them in the address.
  const stated = address().runs?.split("\n");
  chosen = (stated ? readable.filter((run) => stated.includes(run.name)) : readable).slice(0, COLOURS);
  const label = (run) => (chosen.includes(run) ? key(`run-${chosen.indexOf(run)}`, "") : "");
  const result = (status, name) => (status[name]?.trials ? `${scored(status[name])} of ${status[name].trials}` : "");
  const columns = ["", ["Run", "text"], "State", ["Episodes", "minor"], ["Base", "minor"], ["Recent", "minor"], "Final"];
  fill("runs-table", table(columns, runs.map((run) => {
    if (run.error) return ["", `${run.name}: ${run.error}`, pill("damaged"), "", "", "", ""];
    const { status } = run;
    const isChosen = chosen.includes(run);
    const box = element("input", { type: "checkbox", value: run.name, defaultChecked: isChosen, disabled: !isChosen && chosen.length === COLOURS, ariaLabel: `Compare ${run.name}` });
    const name = element("a", { href: `?${new URLSearchParams({ run: run.name })}` }, run.name);
    const how = status.outcome === "done" || !status.progress ? "" : element("p", {}, status.progress.text);
    return [box, [label(run), name], [pill(stateOf(status)), how], count(status.episodes ?? 0), result(status, "base"), recentOf(status), status.outcome === "done" ? result(status, "final") : ""];
  })));
  const differing = Object.entries(settings).filter(([, values]) => new Set(chosen.map((run) => JSON.stringify(values[run.name]))).size > 1);
  const blocks = differing.flatMap(([name, values]) => {
    const groups = Map.groupBy(chosen, (run) => JSON.stringify(values[run.name]));
    const rows = [...groups].map(([value, own]) => [value, own.map((run) => key(`run-${chosen.indexOf(run)}`, run.name))]);
    return [element("h3", {}, name), table([["Value", "text"], ["Runs", "text"]], rows)];
  });
  fill("runs-settings", ...(blocks.length ? blocks : [element("p", {}, "The chosen runs have the same settings.")]));
  await showCurves(readable.length > chosen.length);
}

function recentOf({ recent_success, recent_return }) {
  if (typeof recent_success === "number") return percent(recent_success);
  return recent_return ? number(recent_return) : "";
}

async function showCurves(hasMore) {
  const names = () => chosen.map((run) => run.name).join("\n");
  const asked = names();
  const { by_success, legend, left_out, chart } = await json("dashboard/curves", { runs: asked });
  if (asked !== names()) return;
  const remarks = [];
  if (left_out) remarks.push("A run that reports no success is not drawn.");
  if (hasMore) remarks.push(`Choose up to ${COLOURS} runs below.`);
  $("runs-title").textContent = `${by_success ? "Success" : "Return"}, by training episode`;
  fill("runs-about", ...Object.entries(legend).map(([style, name]) => key(style, name)), remarks.join(" "));
  fill("runs-curves", chart ? markup(chart) : element("p", {}, "None of the chosen runs has trained yet."));
}

$("runs-table").onchange = ({ target }) => {
  const others = chosen.map((run) => run.name).filter((name) => name !== target.value);
  go({ runs: [...others, ...(target.checked ? [target.value] : [])].join("\n") || "\n" });
};
