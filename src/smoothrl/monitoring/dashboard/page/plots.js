// The charts of the episodes that are open. A quantity has the same axes in each of them.

import { Chart, share, span } from "./charts.js";
import { element, key, number, percent, versionName } from "./parts.js";

const WHO = { policy: "policy", reserve: "reserve ran", hold: "held", human: "person", fallback: "local policy" };
const seen = new Map(); // the range of each quantity so far, so that the next episode has the same axes
let lastFrame = 1;

const over = (seq, values) => values.map((value, i) => [seq[i], value]);
const at = (points, frame) => (points.findLast((point) => point[0] <= frame) ?? points[0])?.[1];

// A panel has a name, lines that are each a style and points, and perhaps dots, a range and a format.
function outcomePanels(episode) {
  const { seq, critic, bound, choices } = episode;
  const corrected = [...bound.keys()].filter((i) => bound[i] && episode.proposed[i]);
  const corrections = seq.map((_, j) => Math.max(...corrected.map((i) => Math.abs(episode.proposed[i][j] - episode.reference[i][j]) / bound[i])));
  const scores = choices.flatMap(({ frame, scores }) => scores.map((score) => [frame, score - Math.max(...scores)]));
  const chosen = (frame) => (choices.findLast((choice) => choice.frame <= frame) ?? choices[0]).scores;
  return [
    {
      name: critic.is_chance ? "Critic's value" : "Critic's value, scaled",
      lines: [["value", critic.values]],
      ...(critic.is_chance && { range: [0, 1], format: percent, ticks: share }),
      suffix: `, by ${versionName(critic.version)}`,
      instead: critic.version ? "this head has no critic, or needs embeddings that only training records" : "no head has been learned yet",
    },
    episode.distance.length && { name: "Distance to the goal (m)", lines: [["plain", episode.distance]] },
    corrected.length && { name: "Largest correction, as a share of the bound", lines: [["plain", over(seq, corrections)]], range: [0, Math.max(1, ...corrections)], format: percent, ticks: share },
    {
      name: "Candidates' scores, below the chosen one's",
      lines: [],
      dots: scores.sort((p, q) => p[1] - q[1]).map((point) => [point[1] ? "passed" : "chosen", ...point]),
      tell: (frame) => `the best of ${chosen(frame).length} ran`,
      instead: "it had no choice to make",
    },
    (!critic.is_chance || episode.return.slice(0, -1).some(Boolean)) && { name: "Return so far", lines: [["plain", over(seq, episode.return)]] },
  ].filter(Boolean);
}

function actionPanels(episode) {
  const { seq, labels, choices } = episode;
  return episode.executed.map((executed, i) => {
    const unit = labels.action_units?.[i % labels.action_units.length];
    const passed = choices.flatMap(({ frame, passed = [] }) => passed.map((rows) => ["passed", (rows[i] ?? []).map((value, j) => [frame + j, value])]));
    const isChanged = executed.some((value, j) => Math.abs(value - episode.proposed[i][j]) > 1e-5);
    const [reference, ran] = [over(seq, episode.reference[i]), over(seq, executed)];
    return {
      name: `${labels.action_names?.[i] ?? `action ${i}`}${unit ? ` (${unit})` : ""}`,
      lines: [...passed, ...(isChanged ? [["proposed", over(seq, episode.proposed[i])]] : []), ["executed", ran], ["reference", reference]],
      tell: (frame) => `${number(at(ran, frame))}, base ${number(at(reference, frame))}`,
    };
  });
}

function statePanels({ state, labels }) {
  const names = labels.state_names ?? [];
  return state.values.map((values, i) => ({ name: names[i] ?? `state ${i}`, lines: [["plain", over(state.seq, values)]] }));
}

const GROUPS = [
  ["Outcome", outcomePanels, []],
  ["Actions", actionPanels, [["executed", "executed"], ["reference", "the base's"], ["proposed", "proposed, where it was then changed"], ["passed", "candidates passed over"]]],
  ["State", statePanels, []],
];
const valuesOf = (panel) => [...panel.lines.flatMap(([, points]) => points.map((point) => point[1])), ...(panel.dots ?? []).map((dot) => dot[2])];

// Returns the function that moves every chart's cursor to a frame.
export function drawPlots(holder, episodes, onPick) {
  lastFrame = Math.max(lastFrame, ...episodes.map((episode) => episode.seq.at(-1) + 1));
  const [xs, cells, letter] = [[0, lastFrame], [], (episode) => (episodes.length > 1 ? `${episode.letter} · ` : "")];
  const cell = (draw) => cells[cells.push({ made: element("div", {}, element("p")), draw }) - 1].made;
  const keys = [...new Set(episodes.flatMap((episode) => episode.controller))].map((who) => key(who, WHO[who] ?? who));
  const control = episodes.map((episode) => cell((made) => drawControl(made, episode, xs, letter(episode))));
  holder.replaceChildren(element("h3", {}, "In control"), element("p", {}, ...keys), element("div", { className: "panels" }, ...control));
  for (const [title, panelsOf, legend] of GROUPS) {
    const panels = episodes.map((episode) => new Map(panelsOf(episode).map((panel, i) => [title === "Outcome" ? panel.name : `${i} ${panel.name}`, panel])));
    const made = [...new Set(panels.flatMap((own) => [...own.keys()]))].flatMap((name) => {
      const row = panels.map((own) => own.get(name));
      const all = [...row.filter(Boolean).flatMap(valuesOf), ...(seen.get(title + name) ?? [])];
      if (all.length) seen.set(title + name, [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))]);
      const ys = row.find(Boolean).range ?? span(all);
      return row.map((panel, i) => cell((own) => drawPanel(own, panel ?? { name: row.find(Boolean).name, lines: [] }, xs, ys, letter(episodes[i]))));
    });
    if (made.length) holder.append(element("h3", {}, title), element("p", {}, ...legend.map((pair) => key(...pair))), element("div", { className: "panels" }, ...made));
  }
  const widths = cells.map(({ made }) => made.clientWidth);
  const drawn = cells.map(({ made, draw }, i) => draw(Object.assign(made, { room: widths[i] }))).filter(Boolean);
  for (const { chart } of drawn) {
    chart.cursor = chart.line(chart.ys.map((y) => [0, y]), "cursor");
    chart.svg.onclick = ({ offsetX }) => onPick(Math.round((lastFrame * (offsetX - chart.x(0))) / (chart.x(lastFrame) - chart.x(0))));
  }
  return (frame) => drawn.forEach(({ chart, tell }) => {
    chart.cursor.setAttribute("transform", `translate(${chart.x(frame) - chart.x(0)})`);
    tell(frame);
  });
}

function drawControl(holder, { seq, controller }, xs, prefix) {
  const chart = new Chart(holder.room, 24, xs, [0, 1], [54, 2]);
  for (let start = 0, i = 1; i <= seq.length; i++) {
    if (controller[i] === controller[start]) continue;
    chart.box(seq[start], seq[i] ?? seq.at(-1) + 1, 0, 1, controller[start]);
    start = i;
  }
  holder.append(chart.svg);
  const who = over(seq, controller);
  return { chart, tell: (frame) => (holder.firstChild.textContent = prefix + (frame > seq.at(-1) ? "it has ended" : WHO[at(who, frame)])) };
}

function drawPanel(holder, panel, xs, ys, prefix) {
  const value = element("span");
  holder.firstChild.append(prefix, element("b", {}, panel.name), ": ", value);
  if (!valuesOf(panel).length) return void (value.textContent = panel.instead ?? "none");
  const chart = new Chart(holder.room, 120, xs, ys).axes(panel.ticks);
  for (const [style, points] of panel.lines) chart.line(points, style);
  for (const [style, x, y] of panel.dots ?? []) chart.dot(x, y, style, 3.5);
  holder.append(chart.svg);
  const tell = panel.tell ?? ((frame) => (panel.format ?? number)(at(panel.lines[0][1], frame)) + (panel.suffix ?? ""));
  return { chart, tell: (frame) => (value.textContent = tell(frame)) };
}
