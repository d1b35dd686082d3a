/*
 * moves.h
 *	  The scheduler's part in SQS message-move tasks.
 */
#ifndef ERRAND_SQS_MOVES_H
#define ERRAND_SQS_MOVES_H

#include "errand.h"

/* The messages that a task on queue $1 has before it. */
#define SQL_MOVABLE \
	"errand._rows WHERE queue = $1 AND state_name IN ('ready', 'blocked')"

/*
 * Moves one bounded batch, in the caller's transaction and as a superuser.
 * Returns when to call it again, or NEVER.
 */
extern TimestampTz sqs_move_step(TimestampTz now);

#endif /* ERRAND_SQS_MOVES_H */
