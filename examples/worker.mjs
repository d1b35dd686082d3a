#!/usr/bin/env node
// A worker for errand over HTTP. It needs Node 18 or later, and nothing else.
//
// Copy this file into your project, import Worker, and call it as the last lines here do.
// Or try it as it is: ERRAND_URL=http://127.0.0.1:8432 ERRAND_TOKEN=errand_... node worker.mjs greetings

import { existsSync, realpathSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { hostname } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { inspect } from "node:util";

// A stop lets the waiting claim run out, since hanging up could lose jobs that are on their way.
const WAIT_SECONDS = 2;
// Above this concurrency several claims take turns, so the server works on one while we start another's jobs.
const JOBS_A_CLAIM = 500;
const TIMEOUT_MS = 15_000;
// Our clock counts as right if it is this near to a reply's Date, which has only whole seconds.
const CLOCK_SLACK_MS = 2000;
const RECEIPT_ENDED = "EQ001";

/** Throw this to fail a job for good. After any other error it is tried again. */
export class Permanent extends Error {}

/** The job is no longer ours. */
export class Stopped extends Error {}

/** JSON.parse, except that a whole number that it might round becomes a string. */
function parseExactly(text) {
  if (!/\d\d\d\d\d\d\d\d\d{8}[,\]}]/.test(text)) return JSON.parse(text); // V8 is slow to scan for \d{16}
  let inString = false;
  return JSON.parse(text.replace(/\\.|"|-?\d[\d.e+-]*/g, (token) => {
    if (token === '"') inString = !inString;
    return !inString && /^-?\d+$/.test(token) && !Number.isSafeInteger(+token) ? `"${token}"` : token;
  }));
}

class Client {
  constructor(url, token) {
    this.base = `${url.replace(/\/+$/, "")}/v1/`;
    this.headers = { Authorization: `Bearer ${token.trim()}`, "Content-Type": "application/json" };
    this.transport = new URL(url).protocol === "https:" ? https : http;
    this.agent = new this.transport.Agent({ keepAlive: true, maxSockets: 64, timeout: TIMEOUT_MS });
  }

  /** POSTs a body, or GETs if there is none. An error is `temporary` if another try may help. */
  request(path, body, traceparent) {
    return new Promise((resolve, reject) => {
      const [text, sentAt] = [JSON.stringify(body), Date.now()];
      const broken = (error) => reject(Object.assign(error, { temporary: true }));
      const headers = traceparent ? { ...this.headers, traceparent } : this.headers;
      const options = { method: body ? "POST" : "GET", agent: this.agent, headers };
      const request = this.transport.request(this.base + path, options, (response) => {
        const { statusCode: status } = response;
        const repliedAt = Date.parse(response.headers.date);
        this.clockIsRight = repliedAt > sentAt - CLOCK_SLACK_MS && repliedAt < Date.now() + CLOCK_SLACK_MS;
        const chunks = [];
        response.on("error", broken).on("data", (chunk) => chunks.push(chunk)).on("end", () => {
          let reply;
          try {
            reply = parseExactly(Buffer.concat(chunks).toString());
          } catch {} // A proxy's own errors are not JSON.
          if (status < 300 && reply) return resolve(reply);
          const { code, message = "the reply is not errand's" } = reply?.error ?? {};
          const temporary = status >= 500 || status === 408 || status === 429;
          reject(Object.assign(new Error(`${status} ${message}`), { status, code, temporary }));
        });
      });
      request.on("timeout", () => request.destroy(new Error("no reply"))).on("error", broken).end(text);
    });
  }

  /** Pauses before another try, or throws the error if another would not help. */
  async recover(error) {
    if (!error.temporary) throw error;
    console.warn(`trying again: ${error.message || error.code}`);
    await sleep(200 + Math.random() * 800);
  }

  /** Makes a request that is safe to repeat, until it is answered or no longer wanted. */
  async persist(isWanted, path, body, traceparent) {
    while (isWanted()) {
      try {
        return await this.request(path, body, traceparent);
      } catch (error) {
        await this.recover(error);
      }
    }
  }
}

/** One attempt at a job. It has the fields of a claim: id, payload, attempt, metadata and so on. */
class Job {
  #client;
  #controller;
  #steps;
  /** True once the job is no longer ours. Whatever the handler does then is not reported. */
  stopped = false;
  // When the next heartbeat is due, and when the lease ends without one, by performance.now().
  renewAt = 0;
  lapsesAt = 0;

  constructor(client, fields) {
    this.#client = client;
    Object.assign(this, fields);
  }

  /** Aborts once the job is stopped. Pass it to fetch, timers and child processes. */
  get signal() {
    return (this.#controller ??= new AbortController()).signal;
  }

  get traceparent() {
    const found = this.metadata?.traceparent;
    return typeof found === "string" && /^[\w-]{1,512}$/.test(found) ? found : undefined;
  }

  /** Throws Stopped if the job is no longer ours. */
  check() {
    if (this.stopped) throw this.signal.reason;
  }

  stop(why) {
    this.stopped = true;
    (this.#controller ??= new AbortController()).abort(new Stopped(why));
  }

  /** Calls any route under /v1/, once. Jobs that it enqueues join this job's trace. */
  async request(path, body) {
    this.check();
    return this.#client.request(path, body, this.traceparent);
  }

  /**
   * Runs the action unless an earlier run has, and returns its value as it was stored.
   * It runs again if the worker dies before that is stored, so it gets an idempotency key.
   */
  async step(step, action) {
    this.#steps ??= this.#list("steps").then((rows) => new Map(rows.map((row) => [row.step, row.value])));
    const stored = await this.#steps;
    if (!stored.has(step)) {
      this.check();
      const value = await action(`${this.id}-${step}`);
      stored.set(step, (await this.#call(`receipts/${this.receipt}/checkpoint`, { step, value })).value);
    }
    return stored.get(step);
  }

  /** Enqueues children once, given as for enqueue_many, and returns their ids. */
  async spawn(step, jobs, queue) {
    return (await this.#call(`receipts/${this.receipt}/spawn`, { step, jobs, queue })).ids;
  }

  /** Returns how the wait ended. Until then it ends this run, and the job needs no worker. */
  async wait(step, { signals, after, timeout }) {
    const reply = await this.#call(`receipts/${this.receipt}/suspend`, { step, signals, after, timeout });
    if (reply.suspended) this.stop("it is suspended");
    this.check();
    return reply.outcome;
  }

  async sleep(step, seconds) {
    await this.wait(step, { timeout: seconds });
  }

  /** The id, state and result of each of the job's prerequisites and children. */
  inputs() {
    return this.#list("inputs");
  }

  async #call(path, body) {
    const reply = await this.#client.persist(() => !this.stopped, path, body, this.traceparent).catch((error) => {
      if (error.code !== RECEIPT_ENDED) throw error;
      this.stop(error.message);
    });
    this.check();
    return reply;
  }

  async #list(kind) {
    const rows = [];
    for (let query = ""; ; ) {
      const page = await this.#call(`jobs/${this.id}/${kind}${query}`);
      rows.push(...page[kind]);
      if (page.next === null) return rows;
      query = `?after=${encodeURIComponent(page.next)}`;
    }
  }
}

/**
 * Runs `handle` for the jobs of some queues, up to `concurrency` of them at once.
 * What `handle` returns is the job's result. `lease` is how many seconds pass before the jobs
 * of a worker that has died go to another. `grace` is how many they get to finish at a stop.
 */
export class Worker {
  #client;
  #running = new Set();
  #finished = []; // the receipts of jobs that have no result, to be completed together
  #unsent = 0; // reports
  #reserved = 0; // room for the claims that are under way
  #claimSize = JOBS_A_CLAIM;
  #nextClaims = 0; // those that are sent as soon as there is room
  #sleepers = []; // wakes them
  #deadline = Infinity; // the end of the grace, once we are stopping
  #closed = false;

  constructor(queues, handle, {
    concurrency = 10, lease = 30, grace = 25, name = `${hostname()}:${process.pid}`,
    url = process.env.ERRAND_URL, token = process.env.ERRAND_TOKEN,
  } = {}) {
    if (!url || !token) throw new Error("set ERRAND_URL and ERRAND_TOKEN");
    if (!Array.isArray(queues) || !(Number.isInteger(concurrency) && concurrency > 0 && lease > 0)) {
      throw new Error("a worker needs a list of queues, and numbers above 0 as its concurrency and lease");
    }
    Object.assign(this, { queues, handle, concurrency, lease, grace, name });
    this.#client = new Client(url, token);
  }

  /** Works until SIGTERM, SIGINT or stop(), or an error that trying again cannot mend. */
  async run() {
    const stop = () => this.stop();
    process.on("SIGINT", stop).on("SIGTERM", stop);
    const tick = Math.min(100, this.lease * 1000 / 30);
    const heartbeat = setInterval(() => this.#running.forEach((job) => this.#beat(job)), tick);
    try {
      await Promise.all(Array.from({ length: Math.ceil(this.concurrency / JOBS_A_CLAIM) }, () => this.#claimJobs()));
    } finally {
      await this.#drain();
      clearInterval(heartbeat);
      process.off("SIGINT", stop).off("SIGTERM", stop);
    }
  }

  /** Claims no more jobs. Those that outlast the grace go back, and keep their attempt. */
  stop() {
    this.#deadline = Math.min(this.#deadline, performance.now() + this.grace * 1000);
    this.#wake();
  }

  get #stopping() {
    return this.#deadline < Infinity;
  }

  get #room() {
    return Math.min(Math.floor(this.#claimSize), this.concurrency - this.#running.size - this.#reserved);
  }

  #wake() {
    while (this.#sleepers.length > 0) this.#sleepers.pop()();
  }

  /** One request, and so one commit, completes the finished jobs and claims as many as fit. */
  async #claimJobs() {
    const { queues, lease, name: worker } = this;
    for (;;) {
      this.#nextClaims++;
      do {
        if (this.#room === 0 && !this.#stopping) await new Promise((wake) => this.#sleepers.push(wake));
        await nextTurn(); // so that jobs that end together are completed together
      } while (this.#room === 0 && !this.#stopping);
      this.#nextClaims--;
      if (this.#stopping) return void this.#flush();

      const [complete, room] = [this.#finished.splice(0), this.#room];
      this.#reserved += room;
      try {
        const claim = { queues, lease, worker, complete, max_jobs: room, wait: WAIT_SECONDS };
        this.#start((await this.#client.request("claim", claim)).jobs);
      } catch (error) {
        this.#completeEach(complete);
        // The receipts may be to blame, and the next claim will show it if they are not.
        if (complete.length === 0) await this.#client.recover(error);
      } finally {
        this.#reserved -= room;
      }
    }
  }

  // Starts the first job of each group and gives the rest back, because the server knows when
  // each may run, and a wait here would use up its timeout. Claims shrink to keep that rare.
  #start(jobs) {
    const groups = new Set();
    let size = Math.min(this.#claimSize, this.concurrency);
    for (const fields of jobs) {
      const group = fields.group_key !== null && `${fields.queue}\0${fields.group_key}`;
      const goesBack = this.#stopping || groups.has(group);
      if (goesBack) this.#report(fields.receipt, "release");
      else this.#attempt(new Job(this.#client, fields));
      if (group) groups.add(group);
      size += goesBack ? -1 : 0.1;
    }
    this.#claimSize = Math.max(1, Math.min(size, JOBS_A_CLAIM));
  }

  async #attempt(job) {
    this.#running.add(job);
    this.#noteLease(job, job.lease_until);
    try {
      const result = await this.handle(job);
      job.check();
      if (result !== undefined && result !== null) this.#completeWith(job.receipt, result);
      // The claim that is under way may be waiting for a job, so do not wait long for the next.
      else if (this.#finished.push(job.receipt) === 1 && this.#nextClaims === 0) setTimeout(() => this.#flush(), 5);
    } catch (error) {
      if (!job.stopped) {
        const text = inspect(error).slice(0, 8192);
        console.warn(`job ${job.id} failed on attempt ${job.attempt}: ${text}`);
        this.#report(job.receipt, "fail", { error: text, permanent: error instanceof Permanent });
      }
    }
    this.#running.delete(job);
    this.#wake();
  }

  /** A result needs a request of its own. The server gives requests that come together one commit. */
  async #completeWith(receipt, result) {
    const error = await this.#report(receipt, "complete", { result });
    // Failing the job for its result would only repeat finished work.
    const note = error && `the result was not stored: ${error.message}`.slice(0, 500);
    if (note) this.#report(receipt, "complete", { result: { note } });
  }

  async #flush() {
    const receipts = this.#finished.splice(0);
    if (receipts.length === 0) return;
    this.#unsent++;
    await this.#client.request("receipts/complete", { receipts }).catch(() => this.#completeEach(receipts));
    this.#unsent--;
  }

  /** After a batch has failed, so that one job's trouble does not hold up the others. */
  #completeEach(receipts) {
    for (const receipt of receipts) this.#report(receipt, "complete");
  }

  /** Resolves to the error if the report is refused. The server itself replaces NUL and the like. */
  async #report(receipt, verb, body) {
    this.#unsent++;
    try {
      await this.#client.persist(() => !this.#closed, `receipts/${receipt}/${verb}`, { ...body, lost_ok: true });
    } catch (error) {
      console.warn(`could not ${verb} a job: ${error.message}`);
      return error;
    } finally {
      this.#unsent--;
    }
  }

  // A timeout cuts a lease short, and the job must stop then, before its next attempt starts.
  // Even a right clock is not exact, so at that time a heartbeat asks the server, and the job
  // stops soon afterwards if there is no answer. A wrong clock cannot tell us that time at all.
  #noteLease(job, until) {
    const now = performance.now();
    const left = this.#client.clockIsRight ? Date.parse(until) - Date.now() : Infinity;
    job.renewAt = now + Math.min(this.lease * 1000 / 3, left);
    job.lapsesAt = now + Math.min(this.lease * 1000, left + CLOCK_SLACK_MS);
  }

  async #beat(job) {
    const isOurs = () => this.#running.has(job) && !job.stopped;
    const lose = (why) => {
      if (!isOurs()) return;
      console.warn(`job ${job.id} is no longer ours: ${why}`);
      job.stop(why);
    };
    const now = performance.now();
    if (now >= job.lapsesAt) return lose("its lease could not be renewed");
    if (now < job.renewAt) return;
    job.renewAt = now + this.lease * 1000 / 3;
    try {
      const reply = await this.#client.persist(isOurs, `receipts/${job.receipt}/extend`, {});
      if (reply) this.#noteLease(job, reply.lease_until);
    } catch (error) {
      lose(error.message);
    }
  }

  async #drain() {
    const until = async (isDone, deadline) => {
      while (!isDone() && performance.now() < deadline) await sleep(20);
    };
    this.stop();
    await until(() => this.#running.size === 0, this.#deadline);

    const unfinished = [...this.#running].filter((job) => !job.stopped);
    for (const job of unfinished) job.stop("the worker is stopping");
    await until(() => this.#running.size === 0, performance.now() + 1000); // for them to clean up
    for (const job of unfinished) this.#report(job.receipt, "release");
    this.#flush();
    await until(() => this.#unsent === 0, Math.max(this.#deadline, performance.now()) + 3000);

    this.#closed = true;
    this.#client.agent.destroy();
    // Work that ignores its signal must not go on beside the job's next attempt.
    if (this.#running.size > 0) setTimeout(() => process.exit(), 100).unref();
  }
}

if (existsSync(process.argv[1] ?? "") && realpathSync(process.argv[1]) === fileURLToPath(import.meta.url)) {
  await new Worker(process.argv.slice(2), ({ payload }) => {
    if (!payload.name) throw new Error("the payload has no name");
    return `Hello, ${payload.name}`;
  }).run();
}
