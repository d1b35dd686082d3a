#!/usr/bin/env node
// A worker for Node 18 or later, with no dependencies.
//
//   ERRAND_URL=http://127.0.0.1:8432 ERRAND_TOKEN=errand_... node worker.mjs greetings
//
// Run as many as you like. SIGTERM or Ctrl-C ends one after its current job.

import { setTimeout as sleep } from "node:timers/promises";

const LEASE_SECONDS = 30;

const { ERRAND_URL: url, ERRAND_TOKEN: token } = process.env;
const queue = process.argv[2];
const stopping = new AbortController();

// Receipts of finished jobs. The next claim completes them, in the same request
// and commit. If that claim has to wait, the server commits them first.
let finished = [];

// The work. Replace it with yours: it may return a result, or throw to retry.
async function handle({ payload }) {
  if (!payload.name) throw new Error("the payload has no name");
  console.log(`Hello, ${payload.name}`);
}

async function post(path, body, signal) {
  const response = await fetch(`${url}/v1/${path}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${token}` },
    body: JSON.stringify(body),
    signal,
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(`${response.status} ${reply.error.message}`);
  return reply;
}

async function run(job) {
  const report = (verb, body) => post(`receipts/${job.receipt}/${verb}`, body);
  const heartbeat = setInterval(
    () => report("extend", {}).catch((error) => console.error(`job ${job.id}: ${error}`)),
    (LEASE_SECONDS * 1000) / 3,
  );
  await handle(job)
    .finally(() => clearInterval(heartbeat))
    .then(
      // A result needs a request of its own.
      (result) => (result === undefined ? finished.push(job.receipt) : report("complete", { result })),
      (error) => report("fail", { error: String(error?.stack ?? error) }),
    );
}

if (!url || !token || !queue) {
  console.error("usage: ERRAND_URL=... ERRAND_TOKEN=... worker.mjs QUEUE");
  process.exit(2);
}
for (const name of ["SIGINT", "SIGTERM"]) process.on(name, () => stopping.abort());

while (!stopping.signal.aborted) {
  try {
    // This returns as soon as there is a job.
    const claim = { wait: 60, lease: LEASE_SECONDS, complete: finished };
    const { jobs } = await post(`queues/${encodeURIComponent(queue)}/claim`, claim, stopping.signal);
    finished = [];
    for (const job of jobs) await run(job);
  } catch (error) {
    if (stopping.signal.aborted) break;
    // A job that we held comes back when its lease lapses.
    console.error(String(error.cause ?? error));
    await sleep(1000);
  }
}
if (finished.length > 0) await post("receipts/complete", { receipts: finished });
