/*
 * recount_worker.h
 *	  The worker that counts a large database's jobs, once.
 */
#ifndef ERRAND_RECOUNT_WORKER_H
#define ERRAND_RECOUNT_WORKER_H

/* A RecountDelegate. */
extern bool recount_launch(bool crowded);

extern PGDLLEXPORT void errand_recount_main(Datum arg);

#endif /* ERRAND_RECOUNT_WORKER_H */
