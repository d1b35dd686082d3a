// What can be done to a whole queue.

import { may } from "./access.js";
import { call, path } from "./api.js";
import { act, ask, confirmFirst, field } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { ifPaused } from "./waits.js";
import { STATES, button } from "./widgets.js";

/** `collection` is "queues" or "crons", and `item` has the members `queue` and `paused`. */
export const pauseButton = (collection, name, { queue, paused }, kind = "") =>
  may("admin", queue) && h(`button.${kind}`, {
    onclick: act(async () => {
      await call("POST", path`/v1/${collection}/${name}/${paused ? "resume" : "pause"}`);
      return `${paused ? "Resumed" : "Paused"} ${name}.`;
    }),
  }, paused ? "Resume" : "Pause");

const retryDead = ({ queue, dead }) => confirmFirst(`Retry the dead jobs of ${queue}?`, [
  `All of them get fresh attempts: ${format.count(dead)} now, and any that die before you confirm.`,
  "A search does not narrow this.",
], "Retry all", async () => {
  const { retried } = await call("POST", path`/v1/queues/${queue}/retry-dead`);
  return `Retried ${format.plural(retried, "job")}.${ifPaused(queue)}`;
});

const redrive = ({ queue }) => ask({
  title: `Redrive ${queue}?`,
  body: [
    h("p", "Each job that came here from another queue goes back there with fresh attempts, " +
      "oldest first. So do any that arrive before you confirm. Running and completed jobs stay."),
    field("At most", { name: "max_jobs", type: "number", min: 1, placeholder: "All" }),
  ],
  confirm: "Redrive jobs",
  danger: true,
  async action(form) {
    const { moved } = await call("POST", path`/v1/queues/${queue}/redrive`,
      { max_jobs: Number(form.get("max_jobs")) || null });
    return `Sent back ${format.plural(moved, "job")}.`;
  },
});

const purge = (queue, chosen) => ask({
  title: `Purge ${queue.queue}?`,
  body: [
    h("fieldset", h("legend", "All jobs in these states are deleted. This cannot be undone."),
      STATES.map((state) => h("label.choice",
        h("input", { type: "checkbox", name: "state", value: state, checked: state === chosen }),
        state, h("span.dim", format.count(queue[state]))))),
    h("p.notice.warn", "Jobs that arrive after this count are deleted too, whatever you have " +
      "searched for. To delete only some jobs, select them in the list."),
  ],
  confirm: "Delete jobs",
  danger: true,
  async action(form) {
    const states = form.getAll("state");
    if (!states.length) throw new Error("choose at least one state.");
    const { purged } = await call("POST", path`/v1/queues/${queue.queue}/purge`, { states });
    return `Deleted ${format.plural(purged, "job")}.`;
  },
});

/** For a queue of the overview, whose jobs in `state` are in view. */
export const queueButtons = (queue, state) => may("admin", queue.queue) && [
  pauseButton("queues", queue.queue, queue),
  queue.dead > 0 && button("Retry dead", () => retryDead(queue)),
  button("Redrive", () => redrive(queue)),
  button("Purge", () => purge(queue, state), "risky"),
];
