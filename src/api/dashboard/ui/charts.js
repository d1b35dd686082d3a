// Line charts of the history.

import { h } from "./dom.js";
import * as format from "./format.js";
import { extent, level, mean, now, perSecond, series } from "./history.js";
import { redraw } from "./live.js";
import { clockTime } from "./time.js";

const SIZE = 1000; // of the drawing, which is stretched to fit
const SPANS = { "1m": 60e3, "5m": 300e3, "15m": 900e3, "1h": 3600e3 };
const TIME_STEPS = [10, 20, 30, 60, 120, 240, 600, 1200, 1800, 3600, 7200, 14400, 43200, 86400];

let span = SPANS["5m"];
let pointer = null; // from 0 to 1 across the chart that is pointed at

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= value);
}

const SCALES = {
  count: { text: format.count, axis: format.short, top: (most) => roundUp(Math.max(most, 2)) },
  rate: { text: format.rate, axis: format.short, top: (most) => roundUp(Math.max(most, 1)) },
  time: {
    text: format.duration,
    axis: format.duration,
    top: (most) => most <= 10 ? roundUp(Math.max(most, 0.01))
      : TIME_STEPS.find((step) => step >= most) ?? 86400 * roundUp(most / 86400),
  },
};

const highest = (points) => Math.max(0, ...points.map(([, value]) => value || 0));

/** The line, and the area under it. An unknown value leaves a gap. */
function draw(points, width, top, colour) {
  const runs = [[]];
  for (const [time, value] of points) {
    if (Number.isNaN(value)) runs.push([]);
    else {
      runs.at(-1).push(
        [1 - (now() - time) / width, 1 - value / top].map((part) => (part * SIZE).toFixed(1)));
    }
  }
  const drawn = runs.filter((run) => run.length);
  const line = (run) => `M${run.join("L")}h0`;
  return [
    h(`path.area.${colour}`,
      { d: drawn.map((run) => `${line(run)}V${SIZE}H${run[0][0]}Z`).join("") }),
    h(`path.line.${colour}`, { d: drawn.map(line).join("") }),
  ];
}

const canvas = (spec, attributes, ...children) => h(spec,
  { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", ...attributes }, children);

function point(event) {
  const box = event.currentTarget.getBoundingClientRect();
  pointer = event.type === "pointermove" ? (event.clientX - box.left) / box.width : null;
  redraw();
}

/** Each line is [label, colour, measure]. */
export function chart(title, queue, scaleName, lines) {
  const scale = SCALES[scaleName];
  const width = extent(span);
  const data = lines.map(([, , measure]) => series(queue, measure, width));
  const top = scale.top(highest(data.flat()));
  const time = now() - width * (1 - (pointer ?? 1));
  const shown = (points) => scale.text(points.findLast(([at]) => at <= time)?.[1]);
  const rule = (spec, x1, y1, x2, y2) => h(spec, { x1, y1, x2, y2 });

  return h("figure.card.chart",
    h("figcaption", h("h2", title), h("ul.legend", lines.map(([label, colour], i) =>
      h(`li.${colour}`, label, " ", h("b", shown(data[i])))))),
    h("div.y-axis", { "aria-hidden": "true" },
      [top, top / 2, 0].map((value) => h("span", scale.axis(value)))),
    canvas("svg", {
      role: "img", "aria-label": `${title} over the last ${format.duration(width / 1000)}`,
      onpointermove: point, onpointerleave: point,
    },
    [0, SIZE / 2, SIZE].map((y) => rule("line.grid", 0, y, SIZE, y)),
    lines.map(([, colour], i) => draw(data[i], width, top, colour)).reverse(),
    pointer !== null && rule("line.pointer", pointer * SIZE, 0, pointer * SIZE, SIZE)),
    h("div.x-axis", { "aria-hidden": "true" },
      [now() - width, time].map((at) => h("span", clockTime(at)))));
}

export function sparkline(queue, measure, colour) {
  const width = extent(SPANS["1m"]);
  const points = series(queue, measure, width);
  return canvas("svg.spark", { "aria-hidden": "true" },
    draw(points, width, highest(points) || 1, colour));
}

export const spanPicker = () => h("div.segments", { role: "group", "aria-label": "Charts' span" },
  Object.entries(SPANS).map(([label, value]) => h("button", {
    "aria-pressed": String(value === span),
    onclick() {
      span = value;
      redraw();
    },
  }, label)));

/** Depth, throughput and age of a queue, or with null of all of them. */
export const queueCharts = (queue) => h("div.charts",
  chart("Depth", queue, "count",
    ["ready", "running", "scheduled", "blocked"].map((state) => [state, state, level(state)])),
  chart("Throughput", queue, "rate", [
    ["enqueued", "ready", perSecond("enqueued")],
    ["completed", "completed", perSecond("completed")],
    ["failed", "dead", perSecond("failed")],
    ["lapsed", "blocked", perSecond("lapsed")],
  ]),
  chart("Age", queue, "time", [
    ["oldest ready", "blocked", level("oldest_ready_age")],
    ["mean wait for a claim", "ready", mean("wait")],
  ]));
