-- A lease of zero is no longer a setting, except as the visibility of an SQS queue.
UPDATE errand._queue q SET lease = NULL
WHERE lease = '0' AND NOT EXISTS (SELECT FROM errand._sqs_queue s WHERE s.queue = q.queue);
