// errand's background workers, and what can slow them.

import { chart, spanPicker } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { level, mean } from "./history.js";
import { badge, heading, table } from "./widgets.js";

const TONES = { running: "completed", "held up": "dead" };

const detail = ({ held_up_by: cause, detail: text }) =>
  h("div.wrap", cause ? h("span.error", `Held up by ${cause}`) : text);

const COLUMNS = [
  { title: "Worker", kind: "name", cell: (worker) => worker.kind },
  { title: "State", kind: "status", cell: ({ state }) => badge(state, TONES[state] ?? "blocked") },
  { title: "Database", kind: "text", cell: (worker) => format.plain(worker.database) },
  { title: "PID", kind: "num", cell: (worker) => format.plain(worker.pid) },
  { title: "Detail", kind: "wider", cell: detail },
];

export const workersPage = () => ({
  title: "Workers",
  showsWorkers: true,
  draw: (overview, workers) => [
    heading("Workers", h("div.buttons", spanPicker())),
    h("div.card.flush", table(COLUMNS, workers ?? [],
      (worker) => `${worker.kind} ${worker.pid}`, "Waiting for the server.")),
    overview && h("div.charts",
      chart("Scheduler", null, "time", [["mean lateness", "ready", mean("lateness")]]),
      chart("Oldest snapshot", null, "time", [["age", "blocked", level("oldest_snapshot_age")]]),
      chart("Consumers", null, "count", [
        ["waiting", "scheduled", level("waiters")], ["jobs held", "running", level("running")],
      ])),
  ],
});
