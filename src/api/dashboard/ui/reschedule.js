// The dialog that changes when a job is due, and its priority.

import { call, exactNumber, path } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { serverClock } from "./history.js";
import { LOCAL_ZONE, dateTime, inputTime, isAfter9999 } from "./time.js";
import { button } from "./widgets.js";

const PRESETS = { Now: 0, "In 5 minutes": 300, "In an hour": 3600, "In a day": 86400 };

// In every zone, this is before the end of the year 9999 in UTC.
const LATEST = "9999-12-30T23:59:59";

/** What is wrong with a time that was typed, or surprising about it. */
function warning(typed) {
  const time = new Date(typed);
  if (!/^\d{4}-/.test(typed) || typed > LATEST) return "Choose a time before the year 10000.";
  if (time < serverClock()) return "That time has passed, so the job will be due at once.";
  if (!inputTime(time).startsWith(typed)) {
    return `The clocks skip that time, so the job will be due at ${dateTime(time)}.`;
  }
  return null;
}

/** An input may leave out seconds that are zero. */
const sameTime = (a, b) => a === b || `${a}:00` === b;

export function reschedule({ id, run_at, priority }) {
  const note = h("p", { role: "status" });
  let text = isAfter9999(run_at) || inputTime(run_at) > LATEST ? "" : inputTime(run_at);
  let chosen = null; // kept as a Date, since a local time can come twice

  function choose(time, trouble) {
    chosen = time;
    note.className = trouble ? "notice warn" : "dim";
    note.textContent = trouble ?? `It will be due at ${dateTime(time ?? run_at)}.`;
  }

  const input = h("input", {
    name: "run_at", type: "datetime-local", step: 1, max: LATEST, value: text,
    oninput({ target: { value } }) {
      // Firefox sends this event for a value that a script has set, too.
      if (sameTime(value, text)) return;
      text = value;
      if (value) choose(new Date(value), warning(value));
      else choose(null);
    },
  });
  const preset = ([label, seconds]) => button(label, () => {
    choose(new Date(serverClock() + seconds * 1000));
    input.value = text = inputTime(chosen);
  }, "small");

  ask({
    title: `Reschedule job ${id}`,
    body: [
      h("label", `Run at (${LOCAL_ZONE})`, input),
      h("div.presets", Object.entries(PRESETS).map(preset)),
      note,
      field("Priority (lowest first)", {
        name: "priority", value: format.plain(priority), pattern: "0|-?[1-9]\\d*", required: true,
      }),
    ],
    confirm: "Reschedule",
    async action(form) {
      const change = {};
      if (chosen) change.run_at = chosen.toISOString();
      if (form.get("priority") !== format.plain(priority)) {
        change.priority = exactNumber(form.get("priority"));
      }
      if (!Object.keys(change).length) return `Job ${id} is unchanged.`;
      const job = await call("PATCH", path`/v1/jobs/${id}`, change);
      return `Job ${id} is ${job.state}, and due at ${dateTime(job.run_at)}.`;
    },
  });
}
