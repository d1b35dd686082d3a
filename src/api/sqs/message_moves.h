/*
 * message_moves.h
 *	  The scheduler's part in SQS message-move tasks.
 */
#ifndef ERRAND_SQS_MESSAGE_MOVES_H
#define ERRAND_SQS_MESSAGE_MOVES_H

#include "errand.h"

/*
 * Moves one bounded batch, in the caller's transaction and as a superuser.
 * Returns when to call it again, or NEVER.
 */
extern TimestampTz sqs_move_step(TimestampTz now);

#endif /* ERRAND_SQS_MESSAGE_MOVES_H */
