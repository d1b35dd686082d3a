// One job.

import { jobButtons } from "./actions.js";
import { approximate, call, path } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { redraw } from "./live.js";
import {
  badge, button, facts, fullTime, heading, progressBar, queueLink, section,
} from "./widgets.js";

// Laying out megabytes of text stalls a browser.
const SHOWN_CHARACTERS = 50000;

const details = (job) => facts([
  ["Queue", queueLink(job.queue)],
  ["Came from", job.source_queue && queueLink(job.source_queue)],
  ["Priority", format.plain(job.priority)],
  ["Attempts", `${job.attempt} of ${job.max_attempts || "any number"}`],
  ["Enqueued", fullTime(job.enqueued_at)],
  ["Due", fullTime(job.run_at)],
  ["Started", fullTime(job.started_at)],
  ["Lease ends", job.state === "running" ? fullTime(job.lease_until) : null],
  ["Finished", fullTime(job.finished_at)],
  ["Worker", job.worker || null],
  ["Unique key", job.unique_key],
  ["Group", job.group_key],
  ["Topic", job.topic],
  ["Tenant", job.tenant],
]);

const failure = (entry) => h("li",
  h("div", h("b", `Attempt ${format.plain(entry?.attempt)}`), " ", fullTime(entry?.at)),
  h("pre.error", entry?.error ? format.plain(entry.error) : "No message."));

export function jobPage(id) {
  const expanded = new Set();

  function json(title, value, above) {
    const text = JSON.stringify(value, null, 2);
    const cut = text.length > SHOWN_CHARACTERS && !expanded.has(title);
    return h("div", { id: title.toLowerCase() }, section(title, above && h("p", above),
      h("pre", { tabindex: 0 }, cut ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text),
      cut && button(`Show all ${format.count(text.length)} characters`, () => {
        expanded.add(title);
        redraw();
      }, "small")));
  }

  return {
    title: `Job ${id}`,
    load: () => call("GET", path`/v1/jobs/${id}`),
    draw: (overview, job) => [
      heading(`Job ${job.id}`, badge(job.state), h("div.buttons", jobButtons(job))),
      h("div.columns",
        h("div.stack", section("Details", details(job)),
          job.progress !== null &&
            json("Progress", job.progress, progressBar(approximate(job.progress))),
          job.metadata !== null && json("Metadata", job.metadata)),
        h("div.stack", json("Payload", job.payload),
          job.result !== null && json("Result", job.result),
          job.errors.length > 0 && h("div", { id: "errors" },
            section("Errors, latest first", h("ol.errors", job.errors.map(failure).reverse()))))),
    ],
  };
}
