/*
 * drop.c
 *	  Removing what the SQS endpoint keeps for a queue that is dropped.
 */
#include "postgres.h"

#include "api/sqs/drop.h"
#include "store/spi.h"

int64
sqs_drop_queue(const char *queue)
{
	spi_query("drop_queue",
			  "WITH a AS (DELETE FROM errand._sqs_attempt WHERE queue = $1), "
			  "m AS (DELETE FROM errand._sqs_move WHERE queue = $1) "
			  "DELETE FROM errand._sqs_queue WHERE queue = $1",
			  spi_texts(queue));

	/* These rows alone do not make a queue exist. */
	return 0;
}
