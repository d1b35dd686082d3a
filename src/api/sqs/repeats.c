/*-------------------------------------------------------------------------
 *
 * repeats.c
 *	  Repeating a receive whose reply was lost: ReceiveRequestAttemptId.
 *
 * A receive is recorded as a list of "RECEIPT@LEASE_END".  It can be repeated
 * only while each receipt is live and each lease still ends at that time, which
 * shows that no message has been deleted or had its visibility changed.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "api/sqs/message.h"
#include "queue/lookup.h"

#define WINDOW "interval '5 minutes'"

bool
repeat_receive(const char *attempt_id, Claim *claim)
{
	SpiRows *leases = spi_query(
		NULL,
		"SELECT split_part(lease, '@', 1), split_part(lease, '@', 2)"
		" FROM errand._sqs_attempt, string_to_table(leases, ' ') lease"
		" WHERE queue = $1 AND attempt_id = $2 AND received_at > now() - " WINDOW,
		spi_texts(claim->queues[0], attempt_id));

	for (int64 row = 0; row < leases->count; row++)
	{
		const Job *job = queue_inspect(spi_text(leases, row, 0), true);

		if (job == NULL || !message_in_flight(job) ||
			strcmp(int_text(job->lease_until), spi_text(leases, row, 1)) != 0)
			return false;
	}

	claim->njobs = (int) leases->count;
	claim->jobs = palloc0(claim->njobs * sizeof(ClaimedJob));
	for (int i = 0; i < claim->njobs; i++)
	{
		const char *receipt = spi_text(leases, i, 0);
		ClaimedJob *claimed = &claim->jobs[i];

		claimed->job = *queue_extend(receipt, claim->lease, NULL, false);
		strlcpy(claimed->receipt, receipt, sizeof(claimed->receipt));
		claimed->payload = queue_job_payload(&claimed->job);
		if (claimed->job.metadata != 0)
			claimed->metadata = DatumGetJsonbP(claimed->job.metadata);
	}
	return claim->njobs > 0;
}

void
record_receive(const SqsCall *call, const char *attempt_id, const Claim *claim)
{
	StringInfo leases = makeStringInfo();

	for (int i = 0; i < claim->njobs; i++)
		appendStringInfo(leases, "%s%s@" INT64_FORMAT, i > 0 ? " " : "",
						 claim->jobs[i].receipt,
						 claim->jobs[i].job.lease_until);

	/* Each record clears out a few old ones, so they need no scheduler. */
	spi_query(
		call->action,
		"WITH old AS (DELETE FROM errand._sqs_attempt WHERE ctid = ANY (ARRAY("
		"SELECT ctid FROM errand._sqs_attempt"
		" WHERE queue = $1 AND attempt_id <> $2 AND received_at < now() - " WINDOW
		" LIMIT 100 FOR UPDATE SKIP LOCKED)))"
		" INSERT INTO errand._sqs_attempt AS a (queue, attempt_id, leases) VALUES ($1, $2, $3)"
		" ON CONFLICT (queue, attempt_id) DO UPDATE SET leases = $3, received_at = now()",
		spi_texts(claim->queues[0], attempt_id, leases->data));
}
