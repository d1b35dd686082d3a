// What has happened in a queue, or in all of them, from errand.history and errand.audit.
//
// It is fetched apart from its page, so that a long history never holds up a list of jobs.

import { call, query } from "./api.js";
import { redraw, refreshes } from "./live.js";
import { kept } from "./place.js";

const LEAST_REST_MS = 3000;
const MOST_REST_MS = 15000; // or one request that waited for a lock would freeze the charts
const REST_FACTOR = 50;

export const SPANS = { "1h": "hour", "1d": "day", "7d": "week", "90d": "90 days" };

let last = {};

export const chosenSpan = () => kept.get("span") ?? "1h";

export function chooseSpan(span) {
  kept.set("span", span);
  redraw();
}

export function forgetHistory() {
  last = {};
}

async function load(entry) {
  const began = performance.now();
  Object.assign(entry, { due: Infinity, refreshes });
  try {
    Object.assign(entry, { found: await call("GET", entry.url), error: null });
  } catch (error) {
    entry.error = error;
  }
  const took = entry.error ? 0 : performance.now() - began;
  entry.due = performance.now() + Math.min(MOST_REST_MS, Math.max(LEAST_REST_MS, REST_FACTOR * took));
  redraw();
}

/** Returns {found, error} as they are so far, and asks again if it is time. */
export function historyOf(queue) {
  const url = `/ui/data/history${query({ queue, span: chosenSpan() })}`;
  if (last.url !== url) last = { url, due: 0 };
  const isStale = performance.now() > last.due || last.refreshes !== refreshes;
  if (isStale && last.due !== Infinity && !(document.hidden && last.found)) load(last);
  return last;
}
