// examples/worker.mjs with the handlers that test_workers.py needs. cases.py has the same.

import { once } from "node:events";
import { existsSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Permanent, Worker } from "../../../examples/worker.mjs";

const say = (text) => console.log(text);

const rightTime = Date.now;
Date.now = () => rightTime() + (process.env.CLOCK_AHEAD_HOURS ?? 0) * 3_600_000;

async function passGate() {
  while (!existsSync("gate")) await sleep(10);
}

const cases = {
  echo: (job) => job.payload.result,
  dirty: () => ({ "nul \0": ["half \ud800"] }),
  long: (job) => "x".repeat(job.payload.length),
  gated_elsewhere: passGate,
  slow: () => sleep(400), // several times as long as the worker takes to notice that a heartbeat is due
  nap: (job) => job.wait("nap", { signals: ["wake"] }),

  async gated(job) {
    await passGate();
    return job.payload.result;
  },

  async until_stopped(job) {
    await once(job.signal, "abort");
    say(`stopped ${job.id}`);
    return "too late";
  },

  fail({ payload: { permanent, padding = 0 } }) {
    throw new (permanent ? Permanent : Error)(`nul \0 half \ud800 euro € ${"x".repeat(padding)}`);
  },

  circle() {
    const result = [];
    result.push(result);
    return result;
  },

  async two_steps(job) {
    const act = (key) => say(key) ?? key;
    const first = await job.step("first", act);
    return [first, await job.step("second", (key) => passGate().then(() => act(key)))];
  },

  async workflow(job) {
    await job.step("greet", say);
    await job.sleep("nap", 3600);
    const children = await job.spawn("parts", [1, 2].map((result) => ({ payload: { case: "echo", result } })));
    await job.wait("join", { after: children });
    const paid = await job.wait("payment", { signals: ["paid"], timeout: 3600 });
    return [(await job.inputs()).reduce((sum, child) => sum + child.result, 0), paid.value];
  },

  async follow_up(job) {
    await job.request(`queues/${job.payload.queue}/jobs`, { payload: {} });
    return job.traceparent;
  },
};

function handle(job) {
  say(`started ${job.id}`);
  return cases[job.payload.case](job);
}

class Telling extends Worker {
  stop() {
    super.stop();
    say("stopping");
  }
}

await new Telling(process.argv.slice(3), handle, JSON.parse(process.argv[2])).run();
