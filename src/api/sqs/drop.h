/*
 * drop.h
 *	  Removing what the SQS endpoint keeps for a queue that is dropped.
 */
#ifndef ERRAND_SQS_DROP_H
#define ERRAND_SQS_DROP_H

/* For a QueueAttachment. */
extern int64 sqs_drop_queue(const char *queue);

#endif /* ERRAND_SQS_DROP_H */
