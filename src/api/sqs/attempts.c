/*-------------------------------------------------------------------------
 *
 * attempts.c
 *	  Repeating a receive whose reply was lost: ReceiveRequestAttemptId.
 *
 * A receive is recorded with the end of each lease.  While every receipt is
 * live and every end the same, no message has been deleted or changed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/sqs/message.h"
#include "api/sqs/tables.h"

#define WINDOW "interval '5 minutes'"

bool
attempt_repeat(const Call *call, const char *attempt_id, Claim *claim)
{
	List *leases = table_query(
		NULL,
		"SELECT split_part(lease, '@', 1), split_part(lease, '@', 2)"
		" FROM errand._sqs_attempt, string_to_table(leases, ' ') lease"
		" WHERE queue = $1 AND attempt_id = $2 AND received_at > now() - " WINDOW,
		claim->queues[0], attempt_id);
	ListCell *cell;

	foreach (cell, leases)
	{
		char **lease = lfirst(cell);
		const Job *job = queue_inspect(lease[0], true);

		if (job == NULL || !message_in_flight(job) ||
			job->lease_until != int_of(lease[1]))
			return false;
	}

	claim->jobs = palloc0(list_length(leases) * sizeof(ClaimedJob));
	claim->njobs = 0;
	foreach (cell, leases)
	{
		const char *receipt = ((char **) lfirst(cell))[0];
		ClaimedJob *claimed = &claim->jobs[claim->njobs++];
		Store store;

		claimed->job = *queue_extend(receipt, claim->lease, NULL, false);
		strlcpy(claimed->receipt, receipt, sizeof(claimed->receipt));
		store_open(&store, NULL);
		claimed->payload = job_payload(&store, &claimed->job);
		store_close(&store);
		if (claimed->job.metadata != 0)
			claimed->metadata = DatumGetJsonbP(claimed->job.metadata);
	}
	return leases != NIL;
}

void
attempt_record(const Call *call, const char *attempt_id, const Claim *claim)
{
	StringInfo leases = makeStringInfo();

	for (int i = 0; i < claim->njobs; i++)
		appendStringInfo(leases, "%s%s@" INT64_FORMAT, i > 0 ? " " : "",
						 claim->jobs[i].receipt,
						 claim->jobs[i].job.lease_until);

	/* Each record clears out a few old ones, so they need no scheduler. */
	table_query(
		call->action,
		"WITH old AS (DELETE FROM errand._sqs_attempt WHERE ctid = ANY (ARRAY("
		"SELECT ctid FROM errand._sqs_attempt"
		" WHERE queue = $1 AND attempt_id <> $2 AND received_at < now() - " WINDOW
		" LIMIT 100 FOR UPDATE SKIP LOCKED)))"
		" INSERT INTO errand._sqs_attempt AS a (queue, attempt_id, leases) VALUES ($1, $2, $3)"
		" ON CONFLICT (queue, attempt_id) DO UPDATE SET leases = $3, received_at = now()",
		claim->queues[0], attempt_id, leases->data);
}
