// Drives graphile-worker and pg-boss in the database that PG* names, and BullMQ
// in the Redis at the loopback port REDIS_PORT.
//
//   rivals.mjs NAME install PAYLOAD ANY_SIZE
//     Lets the library create its schema, and prints the statements that it
//     sends for each step, rewritten for pgbench.
//   rivals.mjs NAME wait PAYLOAD COUNT GAP LEAD
//     Does what clients/waiter.c does, with the library's own worker.
//   rivals.mjs pg-boss follow PAYLOAD COUNT GAP
//     The same, but times each job from the completion of its prerequisite.
//   rivals.mjs BullMQ enqueue|cycle PAYLOAD CLIENTS SECONDS
//   rivals.mjs pg-boss batches PAYLOAD CLIENTS SECONDS SIZE JOINED
//     Do what clients/load.c does. If JOINED is 1, a job waits for each batch.

import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

const QUEUE = "bench";
const OTHER_QUEUE = "other";

const now = () => performance.timeOrigin + performance.now();

async function graphileWorker() {
  const library = await import("graphile-worker");
  const internal = (path) => import(new URL(path, import.meta.resolve("graphile-worker")));
  const { processSharedOptions } = await internal("lib.js");
  const { batchGetJobs } = await internal("sql/getJobs.js");
  const { batchCompleteJobs } = await internal("sql/completeJobs.js");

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

async function pgBoss(command) {
  const { PgBoss } = await import("pg-boss");
  // Notifications make its worker prompt and its enqueues slower, so only a waiter gets them.
  const notify = command === "wait" || command === "follow";
  const boss = new PgBoss({ supervise: command === "follow", schedule: false, useListenNotify: notify });
  await boss.on("error", fail).start();
  await boss.createQueue(QUEUE);
  await boss.createQueue(OTHER_QUEUE);
  await boss.updateQueue(QUEUE, { notify });
  // By default it would take only one job at each poll, and with notifications poll every 30 s.
  const polling = { batchSize: 1000, notifyPollingIntervalSeconds: 2 };
  return {
    boss,
    enqueue: (payload, startAfter) => boss.send(QUEUE, payload, { startAfter }),
    enqueueMany: (payloads) => boss.insert(QUEUE, payloads.map((data) => ({ data }))),
    claim: (batchSize) => boss.fetch(QUEUE, { batchSize }),
    complete: (jobs) => boss.complete(QUEUE, jobs.map((job) => job.id)),
    work: (handle) => boss.work(QUEUE, polling, async (jobs) => jobs.forEach((job) => handle(job.data))),
  };
}

async function bullMQ() {
  const { Queue, Worker } = await import("bullmq");
  const { Redis } = await import("ioredis");
  const connect = () => new Redis(Number(process.env.REDIS_PORT), "127.0.0.1", { maxRetriesPerRequest: null });
  const queue = new Queue(QUEUE, { connection: connect(), defaultJobOptions: { removeOnComplete: true } });
  await queue.on("error", fail).waitUntilReady();
  return {
    enqueue(payload, runAt) {
      const timestamp = Date.now();
      return queue.add(QUEUE, payload, runAt && { timestamp, delay: runAt - timestamp });
    },
    work: (handle, concurrency = 1) =>
      new Worker(QUEUE, async (job) => handle(job.data), { connection: connect(), concurrency })
        .on("error", fail)
        .waitUntilReady(),
    unfinished: () => queue.getJobCountByTypes("waiting", "active"),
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
  // pg-boss sends even one job as a list.
  const carrier = (value) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    if (text?.includes(payload.note)) return text.startsWith("[") ? ":jobs" : ":payload";
  };

  const [enqueue] = await record(() => rival.enqueue(payload), carrier);
  const [claim, [job]] = await record(() => rival.claim(1));
  const [complete] = await record(() => rival.complete([job]), (value) => {
    if (Array.isArray(value)) return "ARRAY[:job_id]";
    return value === job.id ? ":job_id" : undefined;
  });

  const [enqueueMany] = await record(() => rival.enqueueMany([payload, payload]), carrier);
  const [claimMany, jobs] = await record(() => rival.claim(anySize));
  const [completeMany] = await record(() => rival.complete(jobs), (value) =>
    Array.isArray(value) ? ":keys" : undefined);

  console.log(JSON.stringify({
    single: [enqueue, claim, complete],
    batch: [enqueueMany, claimMany, completeMany],
  }));
}

// Starts a worker. `done` resolves once it has printed the delays of `count` jobs.
async function timeDeliveries(rival, count, dueOf) {
  const lines = [];
  const { promise, resolve } = Promise.withResolvers();
  await rival.work((data) => {
    if (lines.push(`${dueOf(data) / 1000} ${now() - dueOf(data)}`) === count) resolve();
  });
  await sleep(200);
  return { done: promise.then(() => console.log(lines.join("\n"))) };
}

async function wait(rival, payload, count, gap, lead) {
  const { done } = await timeDeliveries(rival, count, ({ due }) => due);
  const first = now() + lead * 1000;
  for (let i = 0; i < count; i++) {
    if (lead === 0) await sleep(gap * 1000);
    // The libraries take times in whole milliseconds.
    const due = lead === 0 ? now() : Math.round(first + i * gap * 1000);
    await rival.enqueue({ due, ...payload }, lead === 0 ? undefined : new Date(due));
  }
  await done;
}

async function follow(rival, payload, count, gap) {
  const { boss } = rival;
  const pairs = Array.from({ length: count }, (_, n) => [
    { ref: `first ${n}`, name: OTHER_QUEUE, data: { n } },
    { ref: `second ${n}`, name: QUEUE, data: { n, ...payload }, dependsOn: [`first ${n}`] },
  ]);
  await boss.flow(pairs.flat());
  const completedAt = [];
  const { done } = await timeDeliveries(rival, count, ({ n }) => completedAt[n]);
  for (const job of await boss.fetch(OTHER_QUEUE, { batchSize: count })) {
    await sleep(gap * 1000);
    completedAt[job.data.n] = now();
    await boss.complete(OTHER_QUEUE, job.id);
  }
  await done;
}

// Has each client repeat `pass`, which is `size` jobs. Prints as clients/load.c does.
async function generate(clients, seconds, size, pass) {
  const [start, cpu] = [now(), process.cpuUsage()];
  let jobs = 0;
  await Promise.all(Array.from({ length: clients }, async (_, client) => {
    do {
      await pass(client);
      jobs += size;
    } while (now() - start < seconds * 1000);
  }));
  const { user, system } = process.cpuUsage(cpu);
  console.log(jobs, (now() - start) / 1000, (user + system) / 1e6);
  return jobs;
}

async function enqueue(rival, payload, clients, seconds) {
  const jobs = await generate(clients, seconds, 1, () => rival.enqueue(payload));
  if ((await rival.unfinished()) !== jobs) fail("some jobs were not stored");
}

// A client enqueues again once the worker has its last job.
async function cycle(rival, payload, clients, seconds) {
  const delivered = [];
  await rival.work(({ client }) => delivered[client].resolve(), clients);
  await generate(clients, seconds, 1, (client) => {
    delivered[client] = Promise.withResolvers();
    return Promise.all([rival.enqueue({ client, ...payload }), delivered[client].promise]);
  });
}

async function batches(rival, payload, clients, seconds, size, joined) {
  const members = Array.from({ length: size }, (_, n) => ({ ref: `${n}`, name: QUEUE, data: payload }));
  const join = { ref: "join", name: OTHER_QUEUE, dependsOn: members.map(({ ref }) => ref) };
  await generate(clients, seconds, size, async () => {
    await (joined ? rival.boss.flow([...members, join]) : rival.enqueueMany(members.map(({ data }) => data)));
    await rival.complete(await rival.claim(size));
  });
}

function fail(error) {
  console.error(error);
  process.exit(1);
}

async function main(name, command, payload, ...numbers) {
  const rival = await { "graphile-worker": graphileWorker, "pg-boss": pgBoss, BullMQ: bullMQ }[name](command);
  const commands = { install, wait, follow, enqueue, cycle, batches };
  await commands[command](rival, JSON.parse(payload), ...numbers.map(Number));
  process.stdout.write("", () => process.exit(0));
}

main(...process.argv.slice(2)).catch(fail);
