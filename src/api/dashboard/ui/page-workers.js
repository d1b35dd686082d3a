// errand's background workers, and what can slow them.

import { call } from "./api.js";
import { chart, spanPicker } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { level, mean } from "./history.js";
import { badge, heading, table } from "./widgets.js";

const COLUMNS = [
  { title: "Worker", kind: "name", cell: (worker) => worker.kind },
  { title: "State", cell: ({ state }) => badge(state, state === "running" ? "completed" : "blocked") },
  { title: "Database", cell: (worker) => format.plain(worker.database) },
  { title: "PID", kind: "num", cell: (worker) => format.plain(worker.pid) },
  { title: "Detail", kind: "wider", cell: (worker) => h("div.wrap", worker.detail) },
];

export const workersPage = () => ({
  title: "Workers",
  load: () => call("GET", "/v1/workers"),
  draw: (overview, { workers }) => [
    heading("Workers", h("div.buttons", spanPicker())),
    h("div.card.flush", table(COLUMNS, workers,
      (worker) => `${worker.kind} ${worker.pid}`, "No workers.")),
    h("div.charts",
      chart("Scheduler", null, "time", [["mean lateness", "ready", mean("lateness")]]),
      chart("Oldest snapshot", null, "time", [["age", "blocked", level("oldest_snapshot_age")]]),
      chart("Consumers", null, "count", [
        ["waiting", "scheduled", level("waiters")], ["jobs held", "running", level("running")],
      ])),
  ],
});
