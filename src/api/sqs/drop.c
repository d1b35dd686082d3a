/*
 * drop.c
 *	  Removing what the SQS endpoint keeps for a queue that is dropped.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "api/sqs/drop.h"
#include "store/spi.h"

int64
sqs_drop_queue(const char *queue)
{
	Oid type = TEXTOID;
	Datum name = CStringGetTextDatum(queue);
	SpiSession session;

	spi_begin(&session, "drop_queue");
	spi_run("WITH a AS (DELETE FROM errand._sqs_attempt WHERE queue = $1), "
			"m AS (DELETE FROM errand._sqs_move WHERE queue = $1) "
			"DELETE FROM errand._sqs_queue WHERE queue = $1",
			1, &type, &name, NULL);
	spi_end(&session);

	/* These rows alone do not make a queue exist. */
	return 0;
}
