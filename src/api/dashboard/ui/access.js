// What the token may do. This only decides what to offer: the server checks every request.

let grants = [];

export function setGrants(rows) {
  grants = rows;
}

const covers = (pattern, queue) =>
  pattern.endsWith("*") ? queue.startsWith(pattern.slice(0, -1)) : queue === pattern;

export const may = (access, queue) => grants.some((grant) =>
  [access, "admin"].includes(grant.access) && covers(grant.queue, queue));
