// The tab of a queue's page that lists its tenants.

import { may } from "./access.js";
import { call, path, query } from "./api.js";
import { act, ask, confirmFirst } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { newHold } from "./hold.js";
import { placeIn, searchForm } from "./pager.js";
import { changes, settingFields } from "./settings.js";
import { badge, button, table } from "./widgets.js";

const PAGE_TENANTS = 50;

const route = ({ queue, tenant }) => path`/v1/queues/${queue}/tenants/${tenant}`;

async function togglePause(row) {
  await call("PATCH", route(row), { paused: !row.paused });
  return `${row.paused ? "Resumed" : "Paused"} the tenant ${row.tenant}.`;
}

function limit(row) {
  const settings = Object.fromEntries(["max_running", "rate_limit"].map((name) =>
    [name, { type: "integer", value: row[name] }]));
  ask({
    title: `Limits of the tenant ${row.tenant}`,
    body: [h("p.dim", "Empty a field to follow the queue's limit for tenants."),
      settingFields(settings)],
    confirm: "Save limits",
    async action(form) {
      await call("PATCH", route(row), changes(form, settings));
      return `Saved the limits of ${row.tenant}.`;
    },
  });
}

const purge = (row) => confirmFirst(`Purge the tenant ${row.tenant}?`, [
  "All its scheduled, blocked and ready jobs are deleted, and so are any that arrive before you",
  "confirm. This cannot be undone.",
], "Delete jobs", async () => {
  const { purged } = await call("POST", `${route(row)}/purge`);
  return `Deleted ${format.plural(purged, "job")}.`;
});

function status({ paused, waiting, running, max_running: most }) {
  if (paused) return badge("paused", "cancelled");
  if (waiting && most && running >= most) return badge("limited", "ready");
  if (running) return badge("running");
  return waiting ? badge("waiting", "scheduled") : badge("idle", "cancelled");
}

const number = (title, field, text) => ({ title, kind: "num", cell: (row) => text(row[field]) });
const limitText = (value) => value ? format.count(value) : "none";

const COLUMNS = [
  {
    title: "Tenant",
    kind: "name",
    cell: ({ queue, tenant }) =>
      h("a", { href: path`#/queues/${queue}/all` + query({ tenant }) }, tenant),
  },
  { title: "Status", kind: "status", cell: status },
  number("Waiting", "waiting", format.count),
  number("Running", "running", format.count),
  number("Oldest", "oldest_due_age", format.duration),
  number("Max running", "max_running", limitText),
  number("Rate limit", "rate_limit", limitText),
  {
    title: "",
    kind: "buttons",
    cell: (row) => may("admin", row.queue) && [
      h("button.small", { onclick: act(() => togglePause(row)) }, row.paused ? "Resume" : "Pause"),
      button("Limit", () => limit(row), "small"),
      button("Purge", () => purge(row), "small.risky"),
    ],
  },
];

/** The server lists the names after a cursor. This one comes just before `name`. */
function justBefore(name) {
  const points = [...name].map((character) => character.codePointAt(0));
  return String.fromCodePoint(...points.slice(0, -1), points.at(-1) - 1, 0x10ffff);
}

export function tenantsTab(queue, parameters) {
  const base = path`#/queues/${queue}/tenants`;
  const place = placeIn(base, parameters);
  const from = parameters.get("from");
  const hold = newHold(({ tenants }) => tenants.map(({ tenant }) => tenant));
  return {
    load: () => call("GET", path`/v1/queues/${queue}/tenants` +
      query({ after: place.after ?? (from && justBefore(from)), limit: PAGE_TENANTS })),
    search: () => searchForm(base, { from: ["Start from the name"] }, { from }),
    list(found) {
      const [{ tenants, next }, behind] = hold(found);
      return [
        table(COLUMNS, tenants, (row) => row.tenant, place.after || from ? "No more tenants."
          : "No tenant has unfinished jobs or settings."),
        place.footer("By name.", next),
        h("div.floating", behind),
      ];
    },
  };
}
