CREATE INDEX _sqs_move_queue ON errand._sqs_move (queue);
