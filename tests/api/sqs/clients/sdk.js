// The JavaScript SDK speaks the JSON protocol, and checks the digest of each body.
import assert from "node:assert/strict";
import { test } from "node:test";
import { QueueDoesNotExist, QueueNameExists, ReceiptHandleIsInvalid } from "@aws-sdk/client-sqs";
import { connect, depth, until } from "./client.js";

const sqs = connect();
const arn = (name) => `arn:aws:sqs:eu-west-1:000000000000:${name}`;

test("a message goes round with its attributes", async () => {
  const { QueueUrl } = await sqs.createQueue({ QueueName: "js-round", tags: { team: "mail" } });
  const MessageBody = 'héllo \u{1F600} "<&>"\r\n\t\\';
  const MessageAttributes = {
    text: { DataType: "String.note", StringValue: "é" },
    bytes: { DataType: "Binary", BinaryValue: Uint8Array.of(0, 255, 10) },
  };
  const sent = await sqs.sendMessage({ QueueUrl, MessageBody, MessageAttributes });
  const { Messages: [message] } = await sqs.receiveMessage({
    QueueUrl, MessageAttributeNames: ["All"], MessageSystemAttributeNames: ["ApproximateReceiveCount"],
  });
  assert.equal(message.Body, MessageBody);
  assert.equal(message.MessageId, sent.MessageId);
  assert.equal(message.MD5OfMessageAttributes, sent.MD5OfMessageAttributes);
  assert.deepEqual([...message.MessageAttributes.bytes.BinaryValue], [0, 255, 10]);
  assert.deepEqual(message.Attributes, { ApproximateReceiveCount: "1" });
  await sqs.deleteMessage({ QueueUrl, ReceiptHandle: message.ReceiptHandle });
  assert.equal(await depth(sqs, QueueUrl), 0);
  assert.equal((await sqs.receiveMessage({ QueueUrl })).Messages, undefined);
  assert.deepEqual((await sqs.listQueueTags({ QueueUrl })).Tags, { team: "mail" });
});

test("a batch fails entry by entry", async () => {
  const { QueueUrl } = await sqs.createQueue({ QueueName: "js-batch" });
  const Entries = ["one", "nul\0", "three"].map((MessageBody, i) => ({ Id: `e${i}`, MessageBody }));
  const { Successful, Failed } = await sqs.sendMessageBatch({ QueueUrl, Entries });
  assert.deepEqual(Successful.map((entry) => entry.Id), ["e0", "e2"]);
  assert.deepEqual(Failed.map((entry) => [entry.Id, entry.Code, entry.SenderFault]),
    [["e1", "InvalidMessageContents", true]]);
});

test("errors are the SDK's own classes", async () => {
  const { QueueUrl } = await sqs.createQueue({ QueueName: "js-errors" });
  await assert.rejects(sqs.getQueueUrl({ QueueName: "js-absent" }), QueueDoesNotExist);
  await assert.rejects(sqs.deleteMessage({ QueueUrl, ReceiptHandle: "x" }), ReceiptHandleIsInvalid);
  await assert.rejects(
    sqs.createQueue({ QueueName: "js-errors", Attributes: { DelaySeconds: "1" } }), QueueNameExists);
  await assert.rejects(connect("wrong").listQueues({}), { name: "SignatureDoesNotMatch" });
});

test("a move task empties a dead-letter queue", async () => {
  const dead = await sqs.createQueue({ QueueName: "js-dead" });
  const RedrivePolicy = JSON.stringify({ deadLetterTargetArn: arn("js-dead"), maxReceiveCount: 1 });
  const { QueueUrl } = await sqs.createQueue({ QueueName: "js-work", Attributes: { RedrivePolicy } });
  assert.deepEqual((await sqs.listDeadLetterSourceQueues(dead)).queueUrls, [QueueUrl]);
  await sqs.sendMessage({ QueueUrl, MessageBody: "poison" });
  await sqs.receiveMessage({ QueueUrl, VisibilityTimeout: 0 });
  await until(async () => (await depth(sqs, dead.QueueUrl)) === 1);

  await sqs.startMessageMoveTask({ SourceArn: arn("js-dead") });
  const { Messages } = await sqs.receiveMessage({ QueueUrl, WaitTimeSeconds: 20 });
  assert.equal(Messages[0].Body, "poison");
  const { Results: [task] } = await sqs.listMessageMoveTasks({ SourceArn: arn("js-dead") });
  assert.deepEqual([task.Status, task.ApproximateNumberOfMessagesMoved], ["COMPLETED", 1]);
});
