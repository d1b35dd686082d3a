/*
 * queues.h
 *	  Queues as SQS sees them: their addresses, attributes and tags.
 */
#ifndef ERRAND_SQS_QUEUES_H
#define ERRAND_SQS_QUEUES_H

#include "policy/access.h"
#include "api/sqs/endpoint.h"

#define SQS_ACCOUNT "000000000000"

#define MAX_MESSAGE_SIZE 1048576
#define MAX_DELAY_SECONDS 900
#define MAX_WAIT_SECONDS 20
#define MAX_VISIBILITY_SECONDS 43200

/* What sending and receiving need to know. */
typedef struct SqsQueue
{
	char name[QUEUE_NAME_SIZE];
	bool fifo;
	bool dedup_by_content;
	bool dedup_by_group;
	int delay;
	int wait;
	int max_size;
	Oid role;	   /* the last to have been checked, */
	uint32 rights; /* and a bit for each Access that it was found to have */
} SqsQueue;

/* queues.c */
extern bool name_is_valid(const char *name);
extern bool name_is_fifo(const char *name);
extern const char *name_from_arn(const char *arn); /* NULL if malformed */
extern char *name_to_arn(const Call *call, const char *name);
extern char *name_to_url(const Call *call, const char *name);

/* NULL unless the queue has settings, and a name that SQS allows. */
extern SqsQueue *sqs_queue_find(const char *name);
extern void sqs_queue_changing(void);

/* Whether the caller has any access at all to the queue, and so may see it. */
extern bool sqs_queue_visible(const char *name);
extern void sqs_queue_check_visible(const char *name);

/* The queue so named, or that the call addresses, which must be there. */
extern const SqsQueue *sqs_queue_named(const char *name);
extern const SqsQueue *call_queue_to_see(const Call *call);
extern const SqsQueue *call_queue(const Call *call, Access access);

extern Interval *seconds_interval(int seconds);

static inline void
change_setting(SettingsChange *change, Setting setting, Datum value)
{
	change->set[setting] = true;
	change->values[setting] = value;
}

/* attributes.c.  Attributes are a map of texts, in which "" is unset. */
extern Parameter *attributes_check(const Call *call, const char *name,
								   List *given);
extern Parameter *attributes_read(const Call *call, const char *name);
extern void attributes_write(const Call *call, const char *name,
							 Parameter *changes, bool create);

/* redrive.c.  The first two return the policy as it is reported. */
extern char *redrive_check(const Call *call, const char *name,
						   const Parameter *policy);
extern char *redrive_report(const Call *call, const char *target, int limit);
extern void redrive_allow_check(const Parameter *policy);
extern void redrive_to_settings(const char *policy, SettingsChange *change);

/* tags.c */
extern void tags_add(const Call *call, const char *name, const Parameter *tags);

#endif /* ERRAND_SQS_QUEUES_H */
