// A job between its prerequisites and its dependents.

import { path } from "./api.js";
import { h } from "./dom.js";
import { badge, section } from "./widgets.js";

const node = (job, awaited) => h("li", { "data-key": job.id },
  h(`a.node.${job.state}`, { href: path`#/jobs/${job.id}` },
    h("span.mono", job.id), badge(job.state), h("span.dim.wrap", job.queue),
    job.id === awaited && h("b", "awaited")));

const side = (name, title, { jobs, more }, awaited) => (jobs.length > 0 || more) &&
  h(`ul.${name}`, { "aria-label": title }, jobs.map((job) => node(job, awaited)),
    more && h("li", h("span.node.cancelled.dim", "and more: see errand.dependencies")));

/** For a job from /ui/data/jobs. False if it is in no workflow. */
export function graph(job) {
  const before = side("prerequisites", "Prerequisites", job.prerequisites, job.awaited);
  const after = side("dependents", "Dependents", job.dependents);
  return (before || after) && h("div", { id: "graph" },
    section("Workflow", h("div.graph",
      before && [before, h("span.arrow")],
      h(`div.node.own.${job.state}`, h("b", `Job ${job.id}`), badge(job.state)),
      after && [h("span.arrow"), after])));
}
