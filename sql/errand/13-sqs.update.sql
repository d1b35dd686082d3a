CREATE INDEX _sqs_move_queue ON errand._sqs_move (queue);
ALTER TABLE errand._sqs_move ADD COLUMN starter errand._role;
