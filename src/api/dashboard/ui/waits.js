// What keeps a job from running, in words.

import * as format from "./format.js";
import { figuresOf, now } from "./history.js";
import { dateTime } from "./time.js";
import { jobLink } from "./widgets.js";

export const isWaiting = (state) => ["scheduled", "blocked", "ready"].includes(state);

function suspensionEnds(job, name) {
  const [step, ...signals] = job.suspension;
  const ends = [
    job.awaited && ["job ", name(job.awaited), " and its other prerequisites to end"],
    ...signals.map((signal) => `the signal ${format.plain(signal)}`),
    job.wake_at && `its timeout, at ${dateTime(job.wake_at)}`,
  ].filter(Boolean);
  if (!ends.length) ends.push("the scheduler to release it");
  return [`It is suspended at the step ${step}, and waits for `,
    ends.map((end, index) => [index ? ", or " : "", end]), "."];
}

function ownWait(job, name) {
  if (job.suspension) return suspensionEnds(job, name);
  if (job.awaited) return ["It waits for job ", name(job.awaited), " to end."];
  if (job.blocked_by === "group") {
    return [`It waits for its turn in the group ${job.group_key}`,
      job.group_leader ? [", behind job ", name(job.group_leader)] : [], "."];
  }
  // A job that has just become ready can have a time after the last poll's.
  if (job.state === "ready") return null;
  if (Date.parse(job.run_at) > now()) return [`It waits until ${dateTime(job.run_at)}.`];
  return job.state === "blocked" ? ["It waits for the scheduler to release it."] : null;
}

/** Of a job from /ui/data/jobs: a list of sentences, in parts. name(id) writes a job's id. */
export function waits(job, name = jobLink) {
  if (!isWaiting(job.state)) return [];
  const own = ownWait(job, name);
  const { paused, stall_reason: reason } = figuresOf(job.queue) ?? {};
  return [
    own,
    job.tenant_restraint && [`Its tenant ${job.tenant} is ${job.tenant_restraint}.`],
    paused && [`It will not run until its queue ${job.queue} is resumed.`],
    !paused && !own && !job.tenant_restraint && reason && [`Its queue's due jobs wait: ${reason}.`],
  ].filter(Boolean);
}

export const waitsAsText = (job) =>
  waits(job, String).map((parts) => parts.flat(Infinity).join(""));

/** To add to the news that jobs were put in a queue. */
export const ifPaused = (queue) =>
  figuresOf(queue)?.paused ? ` Nothing will run until ${queue} is resumed.` : "";
