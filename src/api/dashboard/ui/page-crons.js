// The recurring jobs.

import { pauseButton } from "./actions.js";
import { call } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, clipped, fullTime, heading, jobLink, queueLink, table, when } from "./widgets.js";

function status(cron) {
  if (cron.paused) return badge("paused", "cancelled");
  if (!cron.last_error) return badge("active", "completed");
  return [badge("failing", "dead"), h("div.error.wrap", cron.last_error)];
}

const COLUMNS = [
  { title: "Name", kind: "name", cell: (cron) => cron.name },
  { title: "Status", cell: status },
  { title: "Schedule", cell: (cron) => [h("code", cron.spec), " ", h("span.dim", cron.timezone)] },
  { title: "Next run", cell: (cron) => fullTime(cron.next_run_at) ?? when(null) },
  { title: "Last run", kind: "time", cell: (cron) => when(cron.last_run_at) },
  { title: "Last job", cell: (cron) => cron.last_job_id && jobLink(cron.last_job_id) },
  { title: "Queue", cell: (cron) => queueLink(cron.queue) },
  {
    title: "Payload",
    kind: "wide",
    cell: (cron) => clipped(JSON.stringify(cron.payload).slice(0, 200)),
  },
  { title: "", kind: "buttons", cell: (c) => pauseButton("crons", c.name, c.paused, "small") },
];

export const cronsPage = () => ({
  title: "Crons",
  load: () => call("GET", "/v1/crons"),
  draw: (overview, { crons }) => [
    heading("Crons", h("span.dim", format.count(crons.length))),
    h("div.card.flush", table(COLUMNS, crons, (cron) => cron.name,
      "No crons yet. Make one with errand.set_cron().")),
  ],
});
