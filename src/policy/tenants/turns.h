/*
 * turns.h
 *	  The order in which a queue's tenants are served.
 */
#ifndef ERRAND_TURNS_H
#define ERRAND_TURNS_H

#include "store/job.h"

/* The right of one tenant's line, at one priority, to be served. */
typedef struct Turn
{
	const char *queue;
	char tenant[MAX_KEY_LENGTH + 1]; /* "" for the jobs that have none */
	int64 priority;
	int64 line; /* see tenant_line() */

	/* Its row, if it was read from one. */
	int64 number;
	ItemPointerData tid;
	TurnState state;
	bool is_free; /* committed or our own, and no other transaction has it */
} Turn;

/* A walk along the turns of a queue that count, from the front. */
typedef struct TurnScan
{
	Store *store;
	const char *queue;
	bool may_write; /* it deletes the duplicates that it passes */
	bool in_doubt;	/* it passed a turn that an open transaction is writing */
	MemoryContext scratch;
	QueueScan scan;
	Turn ahead[2]; /* those that were looked at, and are not yet passed */
	int nahead;
} TurnScan;

static inline bool
turn_is_shared(const Turn *turn)
{
	return turn->tenant[0] == '\0';
}

extern void turn_init(Turn *turn, const char *queue, const char *tenant,
					  int64 priority);
extern void turn_from_scan(Turn *turn, const char *queue, QueueScan *scan);
extern void turn_insert(Store *store, Turn *turn, TurnState state);
extern bool turn_delete(Store *store, Turn *turn);
extern bool turn_exists(Store *store, const Turn *turn, bool parked_counts);
extern void turn_ensure(Store *store, const Job *job);
extern void turn_retire(Store *store, Turn *turn);

/* The jobs that a turn stands for. */
extern void turn_scan_jobs(QueueScan *scan, Store *store, const Turn *turn,
						   int64 from);
extern bool turn_owns_entry(const Turn *turn, QueueScan *scan);
extern int turn_count_jobs(Store *store, const Turn *turn, int most);
extern bool turn_first_job(Store *store, const Turn *turn, Job *job,
						   TransactionId *holder);
extern bool turn_line_is_empty(Store *store, const Turn *turn);

/* turn_scan.c */
extern bool turns_may_exist(Store *store, const char *queue);
extern void turns_begin(TurnScan *turns, Store *store, const char *queue,
						bool may_write);
extern Turn *turns_front(TurnScan *turns);
extern bool turns_front_is_last(TurnScan *turns);
extern void turns_pass(TurnScan *turns);
extern void turns_end(TurnScan *turns);
extern List *turns_sample(Store *store, const char *queue);
extern List *turns_of_tenant(Store *store, const char *queue,
							 const char *tenant);

#endif /* ERRAND_TURNS_H */
