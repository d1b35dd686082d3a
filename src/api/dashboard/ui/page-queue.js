// One queue, and its jobs in one state.

import { STATES, jobButtons, pauseButton, purge, retryDead } from "./actions.js";
import { approximate, call, path } from "./api.js";
import { queueCharts, spanPicker } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { redraw, refresh } from "./live.js";
import { queueStatus } from "./page-queues.js";
import {
  button, clipped, facts, heading, held, jobLink, progressBar, section, table, when,
} from "./widgets.js";

const ORDERS = {
  ready: "Next to be claimed first.",
  running: "Soonest to lapse first.",
  scheduled: "Soonest due first.",
  blocked: "By group, each in its order. Then those that wait for jobs or a signal.",
};

function progress({ progress: text }) {
  try {
    return progressBar(JSON.parse(text)) || clipped(text);
  } catch {
    return clipped(text); // it was cut short
  }
}

function columns(state) {
  const running = state === "running";
  const [title, time] = running ? ["Lease ends", "lease_until"]
    : ORDERS[state] ? ["Due", "run_at"] : ["Finished", "finished_at"];
  const text = (name, field, kind) =>
    ({ title: name, kind: "wide", cell: (job) => clipped(job[field], kind) });
  return [
    { title: "Job", cell: (job) => jobLink(job.id) },
    { title: "Priority", kind: "num", cell: (job) => format.plain(job.priority) },
    { title: "Attempts", kind: "num", cell: (job) => job.attempt },
    { title, kind: "time", cell: (job) => when(job[time]) },
    state === "blocked" && text("Group", "group_key"),
    {
      title: "Payload",
      kind: "wider",
      cell: (job) => clipped(job.payload) ?? h("span.dim", "Large: open the job to see it"),
    },
    running ? text("Worker", "worker") : text("Last error", "last_error", "error"),
    running && { title: "Progress", kind: "wide", cell: progress },
    { title: "", kind: "buttons", cell: (job) => jobButtons({ ...job, state }, "small") },
  ].filter(Boolean);
}

const tabs = (queue, current) => h("nav.tabs", { "aria-label": "States" }, STATES.map((state) =>
  h(`a.${state}`,
    { href: path`#/queues/${queue.queue}/${state}`, "aria-current": state === current && "page" },
    format.sentence(state), " ", h("b", format.count(queue[state])))));

export function queuePage(name, state = "ready") {
  const cursors = []; // of the pages after the first, up to this one

  function pager(next) {
    const turn = (label, possible, change) => h("button.small", {
      "aria-disabled": String(!possible),
      onclick() {
        if (!possible) return;
        change();
        redraw();
        refresh();
      },
    }, label);
    return h("div.footer", ORDERS[state] ?? "Latest first.",
      held() && " The list holds still while you are in it.",
      h("div.buttons", `Page ${cursors.length + 1}`,
        turn("Previous", cursors.length > 0, () => cursors.pop()),
        turn("Next", next && next !== cursors.at(-1), () => cursors.push(next))));
  }

  return {
    title: name,
    held,
    load: () => call("GET", path`/ui/data/queues/${name}/${state}` +
      (cursors.length ? path`?after=${cursors.at(-1)}` : "")),
    draw(overview, { settings, durations, jobs, next }) {
      const queue = overview.queues.find((each) => each.queue === name) ?? { queue: name };
      return [
        heading(name, queueStatus(queue),
          h("span.dim", { id: "why" }, queue.stall_reason
            ? `Due jobs wait: ${queue.stall_reason}`
            : format.plural(queue.waiters ?? 0, "waiting consumer")),
          h("div.buttons", spanPicker(), pauseButton("queues", name, queue.paused),
            queue.dead > 0 && button("Retry dead", () => retryDead(queue)),
            button("Purge", () => purge(queue, state), "risky"))),
        queueCharts(name),
        h("div.card.flush", { id: "jobs" }, tabs(queue, state),
          table(columns(state), jobs, (job) => job.id,
            next ? `No ${state} jobs on this page; there may be older ones.` : `No ${state} jobs.`),
          pager(next)),
        h("div.settings", section("Settings", facts(Object.entries(approximate(settings))
          .map(([setting, value]) =>
            [setting, (durations.includes(setting) ? format.duration : format.plain)(value)])))),
      ];
    },
  };
}
