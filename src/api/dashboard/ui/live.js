// Polling the server, and drawing the current page from what it said.
//
// A page is {title, draw(overview, data)}, and may have load(), which fetches
// its data, and held(), which says not to do that just now.

import { call } from "./api.js";
import { $, h, update } from "./dom.js";
import { sentence } from "./format.js";
import { forget, record } from "./history.js";

const POLL_MS = 1000;
const HIDDEN_POLL_MS = 10000;
const REST_FACTOR = 20; // keeps a tab to a twentieth of the server's time

let page, overview, data, pageError, pollError, onRefused;
let timer;
let polls = 0;

function notices() {
  const notice = (kind, text) => h(`p.notice.${kind}`, text);
  return [
    pollError && notice("bad", `Not up to date: ${pollError.message} Trying again.`),
    overview?.scheduler_running === false && notice("warn", [
      "The scheduler is not running, so no timer fires. ", h("a", { href: "#/workers" }, "See why"),
    ]),
    overview?.crowded && notice("warn",
      "There are more queues than errand.max_queues, so some figures are missing."),
    overview?.depths_known === false && !overview.crowded &&
      notice("info", "The jobs are being counted. Depths will appear shortly."),
  ];
}

export function redraw() {
  update($("#notices"), notices());
  if (!overview) return;
  update($("#session"), h(`span.dot.${pollError ? "dead" : "completed"}`),
    `${overview.role} @ ${overview.database}`);
  if (pageError) {
    update($("main"), h("h1", page.title), h("p.card.empty", sentence(pageError.message)));
  } else if (data || !page.load) update($("main"), page.draw(overview, data));
}

/** Polls now. Unless `routine`, the page's data is fetched even if held. */
export async function refresh(routine = false) {
  const mine = ++polls;
  const began = performance.now();
  const load = page.load && !(routine && data && (document.hidden || page.held?.()));
  clearTimeout(timer);

  const [all, own] = await Promise.allSettled(
    [call("GET", "/ui/data/overview"), load ? page.load() : data]);
  if (mine !== polls) return;
  if ([401, 403].includes(all.reason?.status)) return onRefused(all.reason);

  pollError = all.reason;
  if (!pollError) {
    record(overview = all.value);
    pageError = own.reason;
    data = own.value;
  }
  const rest = Math.min(HIDDEN_POLL_MS, REST_FACTOR * (performance.now() - began));
  timer = setTimeout(refresh, document.hidden ? HIDDEN_POLL_MS : Math.max(POLL_MS, rest), true);
  redraw();
}

/** `refused` is called with the error if the token is no good. */
export function show(next, refused) {
  // The tabs of one queue share their frame, and so keep the focus.
  if (next.title !== page?.title) {
    $("main").replaceChildren();
    $("main").focus();
  }
  [page, data, pageError, onRefused] = [next, null, null, refused];
  document.title = `${page.title} · errand`;
  redraw();
  refresh();
}

export function stop() {
  polls++;
  clearTimeout(timer);
  forget();
  page = overview = data = pollError = null;
  for (const part of ["main", "#notices", "#session"]) $(part).replaceChildren();
}
