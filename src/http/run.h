/*
 * run.h
 *	  Running a request: its transaction, its role and its time budget.
 */
#ifndef ERRAND_HTTP_RUN_H
#define ERRAND_HTTP_RUN_H

#include "http/exchange.h"

/* How long the HTTP worker, which serves everyone, waits for a lock. */
#define BRIEF_LOCK_WAIT_MS 1

typedef void RunFunction(void *argument);

/* Call once, after connecting to the database. */
extern void run_init(void);

/*
 * A transaction whose commit waits for the disk.  Both keep the current memory
 * context.  run_commit() returns NULL, or the error that made it abort.
 */
extern void run_begin(void);
extern ErrorData *run_commit(void);

/*
 * For requests that came after the transaction began.  They must see all that
 * was committed by then, such as the end of a token, so this empties caches.
 */
extern void run_catch_up(void);

/* After that commit: replaces the exchange's reply if it no longer holds. */
extern void run_confirm_reply(Exchange *exchange, const ErrorData *error);

/*
 * Calls the function in a subtransaction, with a new snapshot and that lock
 * timeout.  Returns NULL, or the error that rolled it back.
 */
extern ErrorData *run_guarded(RunFunction *function, void *argument,
							  int lock_wait_ms);

/*
 * run_guarded(), with a brief lock wait, in a transaction of its own unless a
 * batch is open.
 */
extern ErrorData *run_alone(RunFunction *function, void *argument);

/*
 * The time budget.  Between run_start_clock() and run_stop_clock(), a guarded
 * function can call run_set_budget(), and is then cancelled if it takes long.
 * run_was_over_budget() tells whether the error just returned came of that.
 */
extern void run_start_clock(void);
extern void run_stop_clock(void);
extern void run_set_budget(void);
extern bool run_lift_budget(void); /* returns whether there was one */
extern bool run_was_over_budget(const ErrorData *error);

/*
 * For a guarded function: has the front end handle one request or a bundle, as
 * the role that its authenticate() returned.  Afterwards each request either
 * has a reply or is in EXCHANGE_PARKED.  Returns false if a bundle was
 * declined.
 */
extern bool run_handler(Exchange **members, int count, Oid role);

#endif /* ERRAND_HTTP_RUN_H */
