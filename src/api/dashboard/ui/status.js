// How a queue is doing, in a word. It is judged by claims: a lease may be a dead consumer's.

import * as format from "./format.js";
import { latest, now, perSecond } from "./history.js";
import { badge } from "./widgets.js";

// A consumer that has not asked for jobs in this time may be gone, as for stall_reason.
const RECENT_MS = 10000;

const LIMITS = /at max_running|rate limited|is paused$|of its group$/;
const WORKFLOWS = /^job \d+ waits for/;

const moving = (queue) => latest(queue.queue, perSecond("claimed")) > 0;
const attended = (queue) => queue.waiters > 0 || now() - Date.parse(queue.last_claim_at) < RECENT_MS;

export function queueStatus(queue) {
  const reason = queue.stall_reason;
  if (queue.paused) return badge("paused", "cancelled");
  if (WORKFLOWS.test(reason)) {
    return moving(queue) ? badge("active", "completed") : badge("waiting", "scheduled");
  }
  if (LIMITS.test(reason) && attended(queue)) return badge("limited", "ready");
  if (reason) return badge("stalled", "blocked");
  if (moving(queue) || ((queue.ready || queue.running) && attended(queue))) {
    return badge("active", "completed");
  }
  return badge(queue.ready || queue.running ? "quiet" : "idle", "cancelled");
}

/** Why its due jobs wait, or why it is quiet. Otherwise null. */
export function statusDetail(queue) {
  if (queue.paused) return null;
  if (queue.stall_reason) return queue.stall_reason;
  return (queue.ready || queue.running) && !attended(queue) ? lastClaim(queue) : null;
}

export const lastClaim = ({ last_claim_at: time }) =>
  time ? `last claim ${format.relative(time, now())}` : "no claim since the server started";
