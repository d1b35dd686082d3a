DO $$
DECLARE
	queues text := (SELECT string_agg(format('"%s"', queue), ', ' ORDER BY queue)
		FROM errand._sqs_queue WHERE attributes ->> 'Policy' ~* '"deny"');
BEGIN
	IF queues IS NOT NULL THEN
		RAISE WARNING 'a Deny in the SQS Policy of these queues is now enforced: %', queues
			USING HINT = 'The database''s owner can always change a Policy, with SetQueueAttributes.';
	END IF;
END
$$;
