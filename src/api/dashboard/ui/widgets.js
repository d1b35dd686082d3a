// Pieces that several pages use.

import { path } from "./api.js";
import { $, h } from "./dom.js";
import * as format from "./format.js";
import { now } from "./history.js";

export const queueLink = (queue) => h("a", { href: path`#/queues/${queue}` }, queue);
export const jobLink = (id) => h("a.mono", { href: path`#/jobs/${id}` }, id);
export const badge = (text, colour = text) => h(`span.badge.${colour}`, text);

export const button = (label, onclick, kind = "") =>
  h(`button.${kind}`, { onclick, type: "button", "data-key": label }, label);

export const when = (time) => time
  ? h("time", { datetime: time, title: format.localTime(time) }, format.relative(time, now()))
  : format.plain(null);

export const fullTime = (time) =>
  time && [format.localTime(time), " ", h("span.dim", format.relative(time, now()))];

/** One line of text, cut to the width of its cell. */
export const clipped = (text, kind = "mono") =>
  text && h(`span.clip.${kind}`, { title: text }, text);

export const heading = (title, ...rest) => h("div.heading", h("h1", title), rest);

export const section = (title, ...content) => h("section.card", h("h2", title), content);

/** A list of [name, value], without those that have no value. */
export const facts = (pairs) => h("dl", pairs
  .filter(([, value]) => value !== null && value !== undefined)
  .map(([name, value]) => h("div", { "data-key": name }, h("dt", name), h("dd", value))));

/** A list that moved under the pointer or the focus could not be used. */
export const held = () => Boolean($("main tbody:hover, main tbody :focus-visible"));

/** Each column is {title, cell(row)}, and may have a class `kind` and a `header`. */
export function table(columns, rows, key, empty) {
  if (!rows.length) return h("p.empty", empty);
  return h("div.scroll", h("table",
    h("thead", h("tr", columns.map(({ title, kind = "", header, order }) =>
      h(`th.${kind}`, { scope: "col", "aria-sort": order }, header ?? title)))),
    h("tbody", rows.map((row) => h("tr", { "data-key": key(row) },
      columns.map(({ cell, kind = "" }) => h(`td.${kind}`, [cell(row)])))))));
}

/** A bar, if the progress is a fraction, {percent} or {done, total}. */
export function progressBar(progress) {
  const value = typeof progress === "number" ? progress
    : progress?.percent / 100 || progress?.done / progress?.total;
  return value >= 0 && value <= 1 &&
    [h("progress", { value, "aria-label": "Progress" }), ` ${Math.round(value * 100)}%`];
}
