/*
 * cron_row.h
 *	  A cron in memory, and its row.
 */
#ifndef ERRAND_CRON_ROW_H
#define ERRAND_CRON_ROW_H

#include "errand.h"
#include "utils/jsonb.h"

typedef struct Cron
{
	/* Its definition. */
	const char *name;
	const char *spec;
	const char *timezone;
	const char *queue;
	Jsonb *payload;
	int64 priority;
	const char *missed;
	bool overlap;
	bool has_max_attempts;
	int32 max_attempts;

	/* Its progress. */
	TimestampTz next_run_at; /* NO_TIME while it is paused */
	TimestampTz last_run_at; /* or NO_TIME */
	int64 last_job_id;		 /* or 0 */
	const char *last_error;	 /* why it cannot fire, or NULL */
	TimestampTz retry_at;	 /* with last_error */
} Cron;

/* With lock, this waits for the row.  False if there is none. */
extern bool cron_find(const char *name, bool lock, Cron *cron);

/* Locks the cron that has been due longest, of those that no one else has. */
extern bool cron_take_due(TimestampTz now, Cron *cron);

/* When the first cron falls due after that time, or NEVER. */
extern TimestampTz cron_first_due(TimestampTz after);

/* False if the name is taken.  Waits for a concurrent insert of that name. */
extern bool cron_insert(const Cron *cron);

/* The caller must have locked the cron's row. */
extern void cron_write_definition(const Cron *cron);
extern void cron_write_progress(const Cron *cron);
extern void cron_delete(const Cron *cron);

extern int64 cron_count_of_queue(const char *queue);
extern int64 cron_delete_of_queue(const char *queue);

#endif /* ERRAND_CRON_ROW_H */
