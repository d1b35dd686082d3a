// Everything that the dashboard changes, and the questions it asks first.

import { call, exactNumber, path } from "./api.js";
import { $, h } from "./dom.js";
import * as format from "./format.js";
import { refresh } from "./live.js";
import { button } from "./widgets.js";

export const STATES = ["ready", "running", "scheduled", "blocked", "dead", "completed", "cancelled"];

let toastTimer;

function toast(text, kind = "info") {
  $("#toast").replaceChildren(h(`p.notice.${kind}`, text));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => $("#toast").replaceChildren(), kind === "bad" ? 10000 : 4000);
}

/** A click handler that runs an action, which may return what to tell the user. */
const act = (action) => async (event) => {
  // A double click would act twice, perhaps on the row that has moved up.
  if (event.detail > 1) return;
  try {
    const outcome = await action();
    if (outcome) toast(outcome);
  } catch (error) {
    toast(format.sentence(error.message), "bad");
  }
  refresh();
};

/** Shows a dialog. With `confirm`, that button runs action(FormData). */
export function ask({ title, body, confirm, danger, action }) {
  const dialog = $("dialog");
  const problem = h("p.error", { role: "alert" });
  const back = button(confirm ? "Go back" : "Close", () => dialog.close());
  const submit = confirm && h(`button.${danger ? "danger" : "primary"}`, confirm);
  let busy = false;

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      toast(await action(new FormData(event.target)));
      if (problem.isConnected) dialog.close();
    } catch (error) {
      problem.textContent = format.sentence(error.message);
      if (!dialog.open || !problem.isConnected) toast(problem.textContent, "bad");
    }
    busy = false;
    refresh();
  }

  dialog.replaceChildren(h("form", { onsubmit },
    h("h2", { id: "dialog-title" }, title), body, problem, h("div.buttons", back, submit)));
  dialog.showModal();
  if (danger) back.focus();
}

async function retry({ id }) {
  const action = async () => {
    await call("POST", path`/v1/jobs/${id}/retry`);
    return `Job ${id} will run again.`;
  };
  // The page may be behind: someone else may have retried it.
  const { state } = await call("GET", path`/v1/jobs/${id}`);
  if (state !== "running") return action();
  ask({
    title: `Retry job ${id} while it runs?`,
    body: h("p", "Its holder loses the lease, and the job starts again with fresh attempts."),
    confirm: "Retry job", danger: true, action,
  });
}

const cancel = ({ id, state }) => ask({
  title: `Cancel job ${id}?`,
  body: h("p", state === "running" ? "Its holder loses the lease. " : "",
    "It will not run unless you retry it."),
  confirm: "Cancel job",
  danger: true,
  async action() {
    await call("DELETE", path`/v1/jobs/${id}`);
    return `Job ${id} is cancelled.`;
  },
});

function reschedule({ id, run_at, priority }) {
  const before = { run_at: format.localTime(run_at), priority: format.plain(priority) };
  const time = h("input", {
    name: "run_at", type: "datetime-local", step: 1, value: before.run_at, required: true,
  });
  const preset = (label, seconds) => button(label, () => {
    time.value = format.localTime(Date.now() + seconds * 1000);
  }, "small");
  ask({
    title: `Reschedule job ${id}`,
    body: [
      h("label", `Run at (${Intl.DateTimeFormat().resolvedOptions().timeZone})`, time),
      h("div.presets", preset("Now", 0), preset("In 5 minutes", 300), preset("In an hour", 3600),
        preset("In a day", 86400)),
      h("label", "Priority (lowest first)", h("input", {
        name: "priority", value: before.priority, pattern: "0|-?[1-9]\\d*", required: true,
      })),
    ],
    confirm: "Reschedule",
    async action(form) {
      const change = {};
      if (format.localTime(form.get("run_at")) !== before.run_at) {
        change.run_at = new Date(form.get("run_at")).toISOString();
      }
      if (form.get("priority") !== before.priority) {
        change.priority = exactNumber(form.get("priority"));
      }
      if (!Object.keys(change).length) return `Job ${id} is unchanged.`;
      await call("PATCH", path`/v1/jobs/${id}`, change);
      return `Job ${id} is rescheduled.`;
    },
  });
}

/** The buttons for whatever a job's state allows. */
export function jobButtons(job, kind) {
  const waiting = ["scheduled", "blocked", "ready"].includes(job.state);
  return [
    waiting && button("Reschedule", () => reschedule(job), kind),
    !waiting && job.state !== "completed" && button("Retry", act(() => retry(job)), kind),
    (waiting || job.state === "running") && button("Cancel", () => cancel(job), kind),
  ];
}

/** `collection` is "queues" or "crons". */
export const pauseButton = (collection, name, paused, kind = "") => h(`button.${kind}`, {
  onclick: act(async () => {
    await call("POST", path`/v1/${collection}/${name}/${paused ? "resume" : "pause"}`);
    return `${paused ? "Resumed" : "Paused"} ${name}.`;
  }),
}, paused ? "Resume" : "Pause");

export const retryDead = (queue) => ask({
  title: `Retry the dead jobs of ${queue.queue}?`,
  body: h("p", `${format.plural(queue.dead, "job")} will get fresh attempts.`),
  confirm: "Retry all",
  danger: true,
  async action() {
    const { retried } = await call("POST", path`/v1/queues/${queue.queue}/retry-dead`);
    return `Retried ${format.plural(retried, "job")}.`;
  },
});

export const purge = (queue, chosen) => ask({
  title: `Purge ${queue.queue}?`,
  body: h("fieldset", h("legend", "Jobs in these states are deleted. This cannot be undone."),
    STATES.map((state) => h("label.choice",
      h("input", { type: "checkbox", name: "state", value: state, checked: state === chosen }),
      state, h("span.dim", format.count(queue[state]))))),
  confirm: "Delete jobs",
  danger: true,
  async action(form) {
    const states = form.getAll("state");
    if (!states.length) throw new Error("choose at least one state.");
    const { purged } = await call("POST", path`/v1/queues/${queue.queue}/purge`, { states });
    return `Deleted ${format.plural(purged, "job")}.`;
  },
});
