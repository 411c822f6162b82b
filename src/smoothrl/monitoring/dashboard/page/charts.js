// Charts as SVG, drawn at the size that they have on the screen.

import { count, number } from "./parts.js";

export const share = (value) => `${number(100 * value)}%`;

function shape(tag, attributes, text) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

export function span(values) {
  const [low, high] = values.reduce(([a, b], value) => [Math.min(a, value), Math.max(b, value)], [Infinity, -Infinity]);
  if (low > high) return [0, 1];
  const margin = Math.max(0.06 * (high - low), 0.002 * Math.abs(low), 1e-6) + (high === low) * (0.1 * Math.abs(low) || 1);
  return [low - margin, high + margin];
}

function ticks([low, high], most, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = Math.max(least, [1, 2, 5, 10].map((n) => n * power).find((s) => (high - low) / s <= most));
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step + 0);
}

export class Chart {
  constructor(width, height, xs, ys, [left, bottom] = [54, 20]) {
    Object.assign(this, { xs, ys, width, height, svg: shape("svg", { width, height, role: "img" }) });
    this.x = (x) => +(left + ((x - xs[0]) / (xs[1] - xs[0])) * (width - left - 12)).toFixed(1);
    this.y = (y) => +(8 + ((ys[1] - y) / (ys[1] - ys[0])) * (height - bottom - 8)).toFixed(1);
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

  dot(x, y, style, r = 4.5) {
    this.add("circle", { class: style, cx: this.x(x), cy: this.y(y), r });
  }

  label(y, text) {
    this.add("text", { x: this.x(this.xs[0]) - 6, y: this.y(y) + 4, "text-anchor": "end" }, text);
  }

  caption(x, y, text, anchor = "middle") {
    this.add("text", { x, y, "text-anchor": anchor }, text);
  }

  axes(format = number, lastX = this.xs[1]) {
    for (const y of format ? ticks(this.ys, Math.max(4, this.height / 36)) : []) {
      this.line(this.xs.map((x) => [x, y]), "grid");
      this.label(y, format(y));
    }
    for (const x of ticks(this.xs, this.width / Math.max(70, 14 * count(Math.round(lastX)).length), 1).filter((x) => x <= lastX)) {
      this.caption(Math.min(this.x(x), this.width - 4 * count(x).length), this.height - 5, count(x));
    }
    return this;
  }
}

// The base's evaluation is a line across training. The final one stands apart, to the right of it.
export function curve({ points, changes, by_success }, base, final, plan, width) {
  const level = (result) => (by_success ? result.success : result.return);
  const ys = by_success ? [0, 1] : span([...points.flatMap((point) => point.slice(2)), ...[base, final].filter(Boolean).map(level)]);
  const last = Math.max(5, (plan.episodes ?? 0) - 1, points.at(-1)?.[0] ?? 0);
  const gutter = plan.trials ? (last * 70) / Math.max(100, width - 136) : 0;
  const chart = new Chart(width, 240, [0, last + gutter], ys);
  if (plan.warmup) chart.box(0, plan.warmup - 0.5, ...ys, "shade");
  chart.axes(by_success ? share : number, last - gutter / 8);
  if (chart.x(plan.warmup) - chart.x(0) > 62) chart.caption(chart.x(0) + 4, 22, "warm-up", "start");
  if (base && by_success) chart.line([0, 1, 1, 0].map((right, i) => [chart.xs[right], base.ci95[i >> 1]]), "base", "polygon");
  if (base) chart.line(chart.xs.map((x) => [x, level(base)]), "base");
  chart.line([...points.map((p) => [p[0], p[2]]), ...points.map((p) => [p[0], p[3]]).reverse()], "band", "polygon");
  for (const [at, version, isBack] of changes) {
    const top = isBack ? ys[1] : ys[0] + 0.03 * (ys[1] - ys[0]);
    chart.line([[at, ys[0]], [at, top]], isBack ? "back" : "change").append(shape("title", {}, `version ${version}`));
  }
  chart.line(points, "curve");
  if (gutter) {
    const x = last + 0.6 * gutter;
    chart.line(ys.map((y) => [last + 0.15 * gutter, y]), "change");
    chart.caption(chart.x(x), chart.height - 5, "final");
    if (final && by_success) chart.line(final.ci95.map((y) => [x, y]), "final bold");
    if (final) chart.dot(x, level(final), "final", 6);
  }
  return chart.svg;
}

export function metric(points, isShare, width) {
  const xs = [points[0][0], Math.max(points[0][0] + 5, points.at(-1)[0])];
  const ys = isShare ? [0, Math.max(0.1, ...points.map((point) => 1.1 * point[1]))] : span(points.map((point) => point[1]));
  const chart = new Chart(width, 130, xs, ys).axes(isShare ? share : number);
  chart.line(points, "plain");
  return chart.svg;
}

export function latency(rows, budgetMs, width) {
  const top = 1.12 * Math.max(budgetMs, 0.1, ...rows.map((row) => row[2]));
  const xs = [rows[0][0], Math.max(rows[0][0] + 5, rows.at(-1)[0])];
  const chart = new Chart(width, 200, xs, [0, top]).axes();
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
