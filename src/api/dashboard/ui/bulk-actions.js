// What can be done to several jobs of one queue at once.
//
// Each takes {queue, settings, ids, done}, and calls done() once the jobs have changed.

import { may } from "./access.js";
import { call } from "./api.js";
import { ask, confirmFirst, field } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { queueNames } from "./history.js";
import { canCancel, canChange, canRetry, keepsNothing } from "./job-actions.js";
import { ifPaused } from "./waits.js";
import { button } from "./widgets.js";

const IF_RUNNING = "A job that is running by then loses its lease.";
const DEPENDENTS = "A job that waits for an unfinished one will find that it has failed.";

const named = (ids) => ids.length === 1 ? `job ${ids[0]}` : format.plural(ids.length, "job");

async function apply({ ids, done }, route, verb, more) {
  const reply = await call("POST", `/v1/jobs/${route}`, { ids, ...more });
  const skipped = reply.skipped.length;
  const why = more?.queue === null
    ? "gone, in the wrong state, or with no queue to go back to" : "gone, or in the wrong state";
  done?.();
  return `${verb} ${format.plural(reply.ids.length, "job")}.` +
    (skipped ? ` Skipped ${format.count(skipped)}: ${why}.` : "");
}

const retry = (jobs) => confirmFirst(`Retry ${named(jobs.ids)}?`,
  ["Each starts again with fresh attempts.", IF_RUNNING], "Retry jobs",
  async () => await apply(jobs, "retry", "Retried") + ifPaused(jobs.queue));

const cancel = (jobs) => confirmFirst(`Cancel ${named(jobs.ids)}?`, [
  keepsNothing(jobs.settings)
    ? "Each will be deleted, since the queue has keep_completed = 0. This cannot be undone."
    : "None will run unless it is retried.",
  IF_RUNNING, DEPENDENTS,
], "Cancel jobs", () => apply(jobs, "cancel", "Cancelled"));

export const remove = (jobs) => confirmFirst(`Delete ${named(jobs.ids)}?`,
  ["This cannot be undone.", IF_RUNNING, DEPENDENTS], "Delete",
  () => apply(jobs, "delete", "Deleted"));

export function move(jobs) {
  const others = queueNames().filter((queue) => queue !== jobs.queue && may("produce", queue));
  const note = h("p.notice.warn", { role: "status" });
  const oninput = ({ target: { value } }) => {
    note.textContent = value && !queueNames().includes(value)
      ? "You can see no such queue. It will be made if it does not exist." : "";
  };
  ask({
    title: `Move ${named(jobs.ids)}`,
    body: [
      field("To the queue", { name: "queue", list: "queues", oninput },
        "Leave it empty to send each job back to the queue that it came from."),
      h("datalist", { id: "queues" }, others.map((value) => h("option", { value }))),
      note,
      h("p", "Each job gets fresh attempts there, even if it was dead or cancelled."),
    ],
    confirm: "Move",
    async action(form) {
      const queue = form.get("queue") || null;
      return await apply(jobs, "move", "Moved", { queue }) + (queue ? ifPaused(queue) : "");
    },
  });
}

/** The buttons that suit jobs in these states. */
export function bulkButtons(jobs, states) {
  const offer = (label, action, access, suits) => may(access, jobs.queue) && states.some(suits) &&
    button(`${label} selected`, () => action(jobs), "small");
  return [
    offer("Retry", retry, "admin", canRetry),
    offer("Move", move, "admin", canChange),
    offer("Cancel", cancel, "produce", canCancel),
    offer("Delete", remove, "admin", () => true),
  ];
}
