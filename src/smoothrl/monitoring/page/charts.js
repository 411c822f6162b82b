// Charts as SVG, drawn at the size that they have on the screen.

import { number, percent } from "./parts.js";

function shape(tag, attributes, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

export function span(values) {
  const [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  const margin = 0.06 * (high - low) || 0.1 * Math.abs(low) || 1;
  return [low - margin, high + margin];
}

function ticks([low, high], count, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = Math.max(least, [1, 2, 5, 10].map((n) => n * power).find((s) => (high - low) / s <= count));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0);
}

export class Chart {
  constructor(width, height, xs, ys, [left, bottom] = [46, 20]) {
    Object.assign(this, { xs, ys, width, height, svg: shape("svg", { width, height, role: "img" }) });
    this.x = (x) => +(left + ((x - xs[0]) / (xs[1] - xs[0])) * (width - left - 10)).toFixed(1);
    this.y = (y) => +(6 + ((ys[1] - y) / (ys[1] - ys[0])) * (height - bottom - 6)).toFixed(1);
  }

  add(tag, attributes, text) {
    return this.svg.appendChild(shape(tag, attributes, text));
  }

  line(points, style, tag = "polyline") {
    return this.add(tag, { class: style, points: points.map(([x, y]) => `${this.x(x)},${this.y(y)}`).join(" ") });
  }

  box(x0, x1, y0, y1, style) {
    const [x, y] = [this.x(Math.max(x0, this.xs[0])), this.y(y1)];
    const width = this.x(Math.min(x1, this.xs[1])) - x;
    if (width > 0) this.add("rect", { class: style, x, y, width, height: this.y(y0) - y });
  }

  dot(x, y, style) {
    this.add("circle", { class: style, cx: this.x(x), cy: this.y(y), r: 4.5 });
  }

  label(y, text) {
    this.add("text", { x: this.x(this.xs[0]) - 6, y: this.y(y) + 4, "text-anchor": "end" }, text);
  }

  axes(format = number) {
    for (const y of format ? ticks(this.ys, this.height / 36) : []) {
      this.line(this.xs.map((x) => [x, y]), "grid");
      this.label(y, format(y));
    }
    for (const x of ticks(this.xs, this.width / 70, 1)) {
      this.add("text", { x: this.x(x), y: this.height - 5, "text-anchor": "middle" }, x.toLocaleString("en"));
    }
    return this;
  }
}

export function curve({ points, changes, by_success }, width) {
  const ys = by_success ? [0, 1] : span(points.flatMap((point) => point.slice(2)));
  const chart = new Chart(width, 210, [0, Math.max(10, points.at(-1)[0])], ys).axes(by_success ? percent : number);
  chart.line([...points.map((p) => [p[0], p[2]]), ...points.map((p) => [p[0], p[3]]).reverse()], "band", "polygon");
  for (const [at, version, isBack] of changes) {
    const top = isBack ? ys[1] : ys[0] + 0.04 * (ys[1] - ys[0]);
    chart.line([[at, ys[0]], [at, top]], isBack ? "back" : "change").append(shape("title", {}, `version ${version}`));
  }
  chart.line(points, "curve");
  return chart.svg;
}

export function latency(rows, budgetMs, width) {
  const top = 1.12 * Math.max(budgetMs, 0.1, ...rows.map((row) => row[2]));
  const xs = [rows[0][0], Math.max(rows[0][0] + 5, rows.at(-1)[0])];
  const chart = new Chart(width, 210, xs, [0, top]).axes();
  if (budgetMs) chart.line(xs.map((x) => [x, budgetMs]), "budget");
  chart.line(rows.map((row) => [row[0], row[2]]), "tail");
  chart.line(rows, "curve");
  return chart.svg;
}

export function timeline({ frames, chunks }, { budget, stride }, width) {
  chunks = chunks.slice(-12);
  const start = Math.max(frames[0][0], chunks[0]?.[0] ?? 0);
  const xs = [start, start + 12 * stride + budget];
  const chart = new Chart(width, 200, xs, [-0.6, 12.6]).axes(null);
  chunks.forEach(([frame, rows, took], i) => {
    const lane = 12 - i;
    const edges = [0, budget, budget + stride, rows].map((row) => frame + row);
    ["committed", "execution", "discarded"].forEach((style, j) => chart.box(edges[j], edges[j + 1], lane - 0.4, lane + 0.4, style));
    for (const [seq, who, chunk] of frames) {
      if (chunk === frame && who === "reserve") chart.box(seq, seq + 1, lane - 0.4, lane + 0.4, "reserve");
    }
    const arrival = frame + took;
    if (frame && budget && arrival >= start) chart.dot(Math.min(arrival, xs[1]), lane, took > budget + 1e-6 ? "late" : "arrival");
  });
  for (const [seq, who] of frames) chart.box(seq + 0.05, seq + 0.95, -0.4, 0.4, who);
  chart.label(0, "ran");
  chart.label(12, "chunks");
  return chart.svg;
}
