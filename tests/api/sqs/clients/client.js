// The SDK's client for the server under test, which test_sqs_clients.py names.
import { SQS } from "@aws-sdk/client-sqs";

export function connect(secretAccessKey = process.env.SQS_SECRET) {
  const endpoint = process.env.SQS_ENDPOINT;
  if (new URL(endpoint).hostname !== "127.0.0.1") {
    throw new Error(`${endpoint} is not a test server`);
  }
  return new SQS({
    endpoint,
    region: "eu-west-1",
    credentials: { accessKeyId: process.env.SQS_KEY, secretAccessKey },
    maxAttempts: 1,
  });
}

export async function until(condition) {
  while (!(await condition())) {
    await new Promise((resolve) => setTimeout(resolve, 20));
  }
}

export async function depth(sqs, QueueUrl) {
  const { Attributes } = await sqs.getQueueAttributes({ QueueUrl, AttributeNames: ["All"] });
  return +Attributes.ApproximateNumberOfMessages + +Attributes.ApproximateNumberOfMessagesNotVisible;
}
