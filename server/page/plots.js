// Traffic, latency and batch size, from the differences between readings of the server's counters.
import { $, make, number, update } from "./parts.js";

const SECONDS = 60, WIDTH = 300, HEIGHT = 96, LEFT = 36, TOP = 6, BOTTOM = 80;
const PLOTS = [
  ["Requests a second", { rate: ["ember", "served"], failures: ["bad", "failed"] }],
  ["Latency, ms", { mean: ["ember", "mean"], p99: ["cool", "p99"] }],
  ["Batch size, rows", { batch: ["ember", "mean"] }],
];

// Interpolates within a bucket, as Prometheus does.
function quantile(share, counts, bounds) {
  let rank = share * counts.reduce((a, b) => a + b);
  if (!rank) return NaN;
  for (const [i, bound] of bounds.entries()) {
    if (rank <= counts[i]) return bound - (bound - (bounds[i - 1] ?? 0)) * (1 - rank / counts[i]);
    rank -= counts[i];
  }
  return bounds.at(-1);
}

export class History {
  points = [];

  add(counts, clock, bounds) {
    const last = this.last, seconds = clock - this.clock;
    if (seconds >= 0 && seconds < 0.5) return;
    Object.assign(this, { last: counts, clock });
    this.points = this.points.filter(point => point.clock <= clock && point.clock >= clock - SECONDS);
    if (!last || seconds < 0 || counts.successes < last.successes || counts.failures < last.failures) return;
    const gain = key => counts[key] - last[key];
    this.points.push({
      clock,
      rate: gain("successes") / seconds,
      failures: gain("failures") / seconds,
      mean: (1000 * gain("seconds")) / gain("successes"),
      p99: 1000 * quantile(0.99, counts.latencies.map((count, i) => count - last.latencies[i]), bounds),
      batch: gain("rows") / gain("runs"),
    });
  }
}

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find(step => step * unit >= value * 0.999);
}

function plot(history, title, series) {
  const keys = Object.keys(series), values = keys.flatMap(key => history.points.map(point => point[key]));
  const top = roundUp(Math.max(0, ...values.filter(Number.isFinite)) || 1);
  const x = clock => WIDTH - 2 - ((WIDTH - 2 - LEFT) * (history.clock - clock)) / SECONDS;
  const y = value => BOTTOM - ((BOTTOM - TOP) * value) / top;
  const label = (text, left, baseline, anchor) => shape("text", { x: left, y: baseline, "text-anchor": anchor }, text);
  const axes = [0, top / 2, top].flatMap(value => [
    shape("path", { class: "grid", d: `M${LEFT} ${y(value)}H${WIDTH}` }),
    label(number(value), LEFT - 5, y(value) + 3, "end"),
  ]);
  // A second without requests has no latency, and leaves a gap.
  const path = key => history.points.map((point, i, points) => !Number.isFinite(point[key]) ? ""
    : `${Number.isFinite(points[i - 1]?.[key]) ? "L" : "M"}${x(point.clock)} ${y(point[key])}h0`).join("");
  const lines = keys.map(key => shape("path", { class: `series ${series[key][0]}`, d: path(key) })).reverse();
  const legend = keys.map(key => {
    const [className, name] = series[key], value = history.points.at(-1)?.[key];
    return make("span", { className }, `${Number.isFinite(value) ? number(value) : "–"} ${name}`);
  });
  return make("figure", {},
    make("figcaption", {}, make("b", {}, title), ...legend),
    shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }, ...axes, ...lines,
      label(`${SECONDS} s ago`, LEFT, HEIGHT - 2, "start"), label("now", WIDTH, HEIGHT - 2, "end")));
}

export function showPlots(history) {
  update($("plots"), PLOTS.map(([title, series]) => plot(history, title, series)));
}
