import assert from "node:assert/strict";
import { test } from "node:test";
import { Consumer } from "sqs-consumer";
import { connect, depth, until } from "./client.js";

const sqs = connect();

// Runs a consumer until it has deleted every one of the bodies.
async function consume(QueueName, bodies, options) {
  const { QueueUrl } = await sqs.createQueue({ QueueName });
  const consumer = Consumer.create({ queueUrl: QueueUrl, sqs, ...options });
  const errors = [];
  consumer.on("error", (error) => errors.push(error));
  consumer.start();
  for (const MessageBody of bodies) {
    await sqs.sendMessage({ QueueUrl, MessageBody });
  }
  await until(async () => errors.length > 0 || (await depth(sqs, QueueUrl)) === 0);
  const failures = [...errors];
  consumer.stop({ abort: true });
  assert.deepEqual(failures, []);
}

test("batches are handled once and deleted", async () => {
  const bodies = Array.from({ length: 35 }, (_, i) => `message ${i}`);
  const seen = [];
  await consume("consumer-batch", bodies, {
    batchSize: 10,
    async handleMessageBatch(messages) {
      seen.push(...messages.map((message) => message.Body));
      return messages;
    },
  });
  assert.deepEqual(seen, bodies);
});

test("a failure releases its message at once", async () => {
  const counts = [];
  await consume("consumer-failure", ["flaky"], {
    visibilityTimeout: 3600,
    terminateVisibilityTimeout: true,
    messageSystemAttributeNames: ["ApproximateReceiveCount"],
    async handleMessage(message) {
      if (counts.push(message.Attributes.ApproximateReceiveCount) < 3) {
        throw new Error("not yet");
      }
      return message;
    },
  });
  assert.deepEqual(counts, ["1", "2", "3"]);
});

test("heartbeats extend a slow handler's lease", async () => {
  let beats = 0;
  sqs.middlewareStack.add((next, context) => async (args) => {
    const result = await next(args);
    beats += context.commandName === "ChangeMessageVisibilityCommand";
    return result;
  });
  await consume("consumer-heartbeat", ["slow"], {
    visibilityTimeout: 60,
    heartbeatInterval: 0.3,
    async handleMessage(message) {
      await until(() => beats >= 2);
      return message;
    },
  });
  assert.ok(beats >= 2);
});
