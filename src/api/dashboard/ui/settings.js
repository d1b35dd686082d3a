// A queue's settings, and the dialog that changes them.

import { may } from "./access.js";
import { call, path } from "./api.js";
import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { button, facts, section } from "./widgets.js";

const NO_LIMIT = "0 is unlimited";
const HINTS = {
  max_attempts: NO_LIMIT,
  keep_completed: "Older completed and cancelled jobs are deleted",
  keep_dead: "Older dead jobs are deleted",
  max_running: NO_LIMIT,
  rate_limit: `In each rate_period; ${NO_LIMIT}`,
  max_age: "Older unfinished jobs die",
  timeout: "For one attempt",
  tenant_max_running: NO_LIMIT,
  tenant_rate_limit: `In each rate_period; ${NO_LIMIT}`,
};

const asText = ({ type, value }) =>
  value === null ? "" : type === "interval" ? format.exactDuration(value) : String(value);

function control([name, setting]) {
  if (setting.type === "boolean") {
    return h("label", name, h("select", { name }, [false, true].map((value) =>
      h("option", { selected: value === setting.value }, String(value)))));
  }
  const kind = setting.type === "integer" ? { type: "number", min: 0 } : {};
  return field(name, { name, value: asText(setting), ...kind }, HINTS[name]);
}

/** Only what was edited is sent, so that others' changes stay. An empty field is reset. */
export function changes(form, settings) {
  const change = { reset: [] };
  for (const [name, setting] of Object.entries(settings)) {
    const text = form.get(name);
    if (text === asText(setting)) continue;
    if (text === "") change.reset.push(name);
    else if (setting.type === "integer") change[name] = Number(text);
    else change[name] = setting.type === "boolean" ? text === "true" : text;
  }
  return change;
}

export const settingFields = (settings) => h("div.fields", Object.entries(settings).map(control));

const edit = (queue, settings) => ask({
  title: `Settings of ${queue}`,
  body: [
    h("p.dim", "Write a duration as 30s, 1h 30m or 7d. Empty a field to restore its default."),
    settingFields(settings),
  ],
  confirm: "Save settings",
  wide: true,
  async action(form) {
    await call("PATCH", path`/v1/queues/${queue}`, changes(form, settings));
    return `Saved the settings of ${queue}.`;
  },
});

export const settingsButton = (queue, settings) =>
  may("admin", queue) && button("Edit settings", () => edit(queue, settings));

export const settingsCard = (settings) => h("div.settings", section("Settings",
  facts(Object.entries(settings).map(([name, setting]) =>
    [name, format.plain(asText(setting) || null)]))));
