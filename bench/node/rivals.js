// Drives graphile-worker and pg-boss, in the database that PG* names.
//
//   rivals.js NAME install PAYLOAD ANY_SIZE
//     Lets the library create its schema, and prints the statements that it
//     sends for each step, rewritten for pgbench.
//   rivals.js NAME wait PAYLOAD COUNT GAP LEAD
//     Does what clients/waiter.c does, with the library's own worker.

"use strict";

const { setTimeout: sleep } = require("node:timers/promises");
const pg = require("pg");

const QUEUE = "bench";

async function graphileWorker() {
  const library = require("graphile-worker");
  const { processSharedOptions } = require("graphile-worker/dist/lib");
  const { batchGetJobs } = require("graphile-worker/dist/sql/getJobs");
  const { batchCompleteJobs } = require("graphile-worker/dist/sql/completeJobs");

  const pgPool = new pg.Pool();
  pgPool.on("error", fail).on("connect", (client) => client.on("error", fail));
  const options = { pgPool, logger: new library.Logger(() => () => {}) };
  const utils = await library.makeWorkerUtils(options);
  await utils.migrate();

  // Claiming and completing are not public, so these are called as its worker calls them.
  const compiled = processSharedOptions(options);
  const withClient = (use) => use(pgPool);
  withClient.withRetries = withClient;
  return {
    enqueue: (payload, runAt) => utils.addJob(QUEUE, payload, { runAt }),
    enqueueMany: (payloads) => utils.addJobs(payloads.map((payload) => ({ identifier: QUEUE, payload }))),
    claim: (size) => batchGetJobs(compiled, withClient, { [QUEUE]() {} }, "bench", null, size),
    complete: (jobs) => batchCompleteJobs(compiled, withClient, "bench", jobs),
    work: (handle) => library.run({ ...options, noHandleSignals: true, taskList: { [QUEUE]: handle } }),
  };
}

async function pgBoss() {
  const PgBoss = require("pg-boss");
  const boss = new PgBoss({ supervise: false, schedule: false });
  await boss.on("error", fail).start();
  await boss.createQueue(QUEUE);
  return {
    enqueue: (payload, startAfter) => boss.send(QUEUE, payload, { startAfter }),
    enqueueMany: (payloads) => boss.insert(payloads.map((data) => ({ name: QUEUE, data }))),
    claim: (batchSize) => boss.fetch(QUEUE, { batchSize }),
    complete: (jobs) => boss.complete(QUEUE, jobs.map((job) => job.id)),
    // By default it would take only one job at each poll.
    work: (handle) =>
      boss.work(QUEUE, { batchSize: 1000 }, async (jobs) => jobs.forEach((job) => handle(job.data))),
  };
}

function literal(value) {
  if (value === null || value === undefined) return "NULL";
  if (Array.isArray(value)) return `'{${value}}'`;
  return typeof value === "string" ? pg.escapeLiteral(value) : String(value);
}

// Runs a step, and returns its last statement with the parameters written out.
async function record(step, variable = () => undefined) {
  const query = pg.Client.prototype.query;
  let sent;
  pg.Client.prototype.query = function (text, values, ...rest) {
    sent = typeof text === "string" ? { text, values } : text;
    return query.call(this, text, values, ...rest);
  };
  const result = await step();
  pg.Client.prototype.query = query;

  const sql = sent.text.replace(/--.*/g, "").replace(/\s+/g, " ").replace(/; ?$/, "");
  const written = (_, number) => variable(sent.values[number - 1]) ?? literal(sent.values[number - 1]);
  return [sql.replace(/\$(\d+)/g, written), result];
}

async function install(rival, payload, anySize) {
  const carrier = (name) => (value) => (JSON.stringify(value)?.includes(payload.note) ? name : undefined);

  const [enqueue] = await record(() => rival.enqueue(payload), carrier(":payload"));
  const [claim, [job]] = await record(() => rival.claim(1));
  const [complete] = await record(() => rival.complete([job]), (value) => {
    if (Array.isArray(value)) return "ARRAY[:job_id]";
    return value === job.id ? ":job_id" : undefined;
  });

  const [enqueueMany] = await record(() => rival.enqueueMany([payload, payload]), carrier(":jobs"));
  const [claimMany, jobs] = await record(() => rival.claim(anySize));
  const [completeMany] = await record(() => rival.complete(jobs), (value) =>
    Array.isArray(value) ? ":keys" : undefined);

  console.log(JSON.stringify({
    single: [enqueue, claim, complete],
    batch: [enqueueMany, claimMany, completeMany],
  }));
}

async function wait(rival, payload, count, gap, lead) {
  const now = () => performance.timeOrigin + performance.now();
  const lines = [];
  let finish;
  const finished = new Promise((resolve) => (finish = resolve));
  await rival.work(({ due }) => {
    if (lines.push(`${due / 1000} ${now() - due}`) === count) finish();
  });
  await sleep(200);

  const first = now() + lead * 1000;
  for (let i = 0; i < count; i++) {
    if (lead === 0) await sleep(gap * 1000);
    // The libraries take times in whole milliseconds.
    const due = lead === 0 ? now() : Math.round(first + i * gap * 1000);
    await rival.enqueue({ due, ...payload }, lead === 0 ? undefined : new Date(due));
  }
  await finished;
  console.log(lines.join("\n"));
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function main(name, command, payload, ...numbers) {
  const rival = await { "graphile-worker": graphileWorker, "pg-boss": pgBoss }[name]();
  await { install, wait }[command](rival, JSON.parse(payload), ...numbers.map(Number));
  process.stdout.write("", () => process.exit(0));
}

main(...process.argv.slice(2)).catch(fail);
