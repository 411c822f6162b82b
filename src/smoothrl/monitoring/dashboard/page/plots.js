// Lays out the server's charts of the open episodes, and moves a cursor over them.

import { element, json, key, markup, number, percent } from "./parts.js";

let ranges = {}; // of each quantity so far, so that the next episode has the same axes

export async function loadPlots(episodes, timeoutMs) {
  const [a, b] = episodes.map((episode) => episode.name);
  const plots = await json("dashboard/plots", { a, b, ranges: JSON.stringify(ranges) }, { timeoutMs });
  ranges = plots.ranges;
  return plots;
}

// Returns the function that moves every chart's cursor to a frame.
export function showPlots(holder, { groups, frames }, episodes, onPick) {
  const readers = [];
  holder.replaceChildren();
  for (const { title, legend, cells } of groups) {
    const panels = element("div", { className: "panels" });
    for (const cell of cells) {
      const value = element("span");
      const letter = episodes.length > 1 ? `${episodes[cell.episode].letter} · ` : "";
      const name = cell.name ? [element("b", {}, cell.name), ": "] : [];
      panels.append(element("div", {}, element("p", {}, letter, ...name, value), markup(cell.chart)));
      readers.push((frame) => (value.textContent = readingAt(cell, frame)));
    }
    const keys = Object.entries(legend).map(([style, text]) => key(style, text));
    holder.append(element("h3", {}, title), element("p", {}, ...keys), panels);
  }
  const cursors = [...holder.querySelectorAll(".chart div")].map((area) => addCursor(area, frames, onPick));
  return (frame) => {
    for (const cursor of cursors) cursor.style.left = `${(100 * frame) / frames}%`;
    for (const read of readers) read(frame);
  };
}

function addCursor(area, frames, onPick) {
  area.onclick = ({ clientX }) => {
    const { left, width } = area.getBoundingClientRect();
    onPick(Math.round((frames * (clientX - left)) / width));
  };
  return area.appendChild(element("i", { className: "cursor" }));
}

function readingAt({ reading, is_share }, frame) {
  const row = Math.max(0, reading.frames.findLastIndex((seq) => seq <= frame));
  const format = is_share ? percent : number;
  let text = reading.text;
  for (const column of reading.columns) {
    const entry = column[row];
    text = text.replace("{}", typeof entry === "string" ? entry : format(entry));
  }
  return text;
}
