// A folder of runs: their curves on one chart, their results, and the settings that differ.

import { address, go } from "./address.js";
import { Chart, share, span } from "./charts.js";
import { $, count, element, fill, key, number, percent, pill, scored, stateOf, table } from "./parts.js";

const COLOURS = 8;
let chosen = [];

export function showRuns({ runs, settings }) {
  const readable = runs.filter((run) => !run.error);
  // A name has no line break, so that separates them in the address.
  const stated = address().runs?.split("\n");
  chosen = (stated ? readable.filter((run) => stated.includes(run.name)) : readable).slice(0, COLOURS);
  const label = (run) => (chosen.includes(run) ? key(`run-${chosen.indexOf(run)}`, "") : "");
  showCurves(chosen.filter((run) => run.curve.points.length), readable.length > chosen.length);
  const result = (status, name) => (status[name]?.trials ? `${scored(status[name])} of ${status[name].trials}` : "");
  const columns = ["", ["Run", "text"], "State", ["Episodes", "minor"], ["Base", "minor"], ["Recent", "minor"], "Final"];
  fill("runs-table", table(columns, runs.map((run) => {
    if (run.error) return ["", `${run.name}: ${run.error}`, pill("damaged"), "", "", "", ""];
    const { status } = run;
    const isChosen = chosen.includes(run);
    const box = element("input", { type: "checkbox", value: run.name, defaultChecked: isChosen, disabled: !isChosen && chosen.length === COLOURS, ariaLabel: `Compare ${run.name}` });
    const recent = status.recent_success === null || status.recent_success === undefined ? (status.recent_return ? number(status.recent_return) : "") : percent(status.recent_success);
    const name = element("a", { href: `?${new URLSearchParams({ run: run.name })}` }, run.name);
    const how = status.outcome === "done" || !status.progress ? "" : element("p", {}, status.progress.text);
    return [box, [label(run), name], [pill(stateOf(status)), how], count(status.episodes ?? 0), result(status, "base"), recent, status.outcome === "done" ? result(status, "final") : ""];
  })));
  const differing = Object.entries(settings).filter(([, values]) => new Set(chosen.map((run) => JSON.stringify(values[run.name]))).size > 1);
  const blocks = differing.flatMap(([name, values]) => {
    const groups = Map.groupBy(chosen, (run) => JSON.stringify(values[run.name]));
    const rows = [...groups].map(([value, own]) => [value, own.map((run) => key(`run-${chosen.indexOf(run)}`, run.name))]);
    return [element("h3", {}, name), table([["Value", "text"], ["Runs", "text"]], rows)];
  });
  fill("runs-settings", ...(blocks.length ? blocks : [element("p", {}, "The chosen runs have the same settings.")]));
}

function showCurves(runs, hasMore) {
  const bySuccess = runs.some((run) => run.curve.by_success);
  const drawn = runs.filter((run) => run.curve.by_success === bySuccess);
  const remarks = [drawn.length < runs.length && "A run that reports no success is not drawn.", hasMore && `Choose up to ${COLOURS} runs below.`];
  $("runs-title").textContent = `${bySuccess || !runs.length ? "Success" : "Return"}, by training episode`;
  fill("runs-about", ...drawn.map((run) => key(`run-${chosen.indexOf(run)}`, run.name)), remarks.filter(Boolean).join(" "));
  if (!drawn.length) return fill("runs-curves", element("p", {}, "None of the chosen runs has trained yet."));
  const points = drawn.flatMap((run) => run.curve.points);
  const xs = [0, Math.max(5, ...points.map((point) => point[0]))];
  const chart = new Chart($("runs-curves").clientWidth, 300, xs, bySuccess ? [0, 1] : span(points.map((point) => point[1]))).axes(bySuccess ? share : number);
  for (const run of drawn) chart.line(run.curve.points, `run-${chosen.indexOf(run)}`);
  fill("runs-curves", chart.svg);
}

$("runs-table").onchange = ({ target }) => {
  const others = chosen.map((run) => run.name).filter((name) => name !== target.value);
  go({ runs: [...others, ...(target.checked ? [target.value] : [])].join("\n") || "\n" });
};
