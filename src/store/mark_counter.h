/*
 * mark_counter.h
 *	  A counter that moves whenever a prerequisite may be left unmarked.
 */
#ifndef ERRAND_MARK_COUNTER_H
#define ERRAND_MARK_COUNTER_H

/* Both are full memory barriers.  The counter is never 0. */
extern void mark_counter_advance(void);
extern uint64 mark_counter_read(void);

extern void mark_counter_shmem_init(void);

#endif /* ERRAND_MARK_COUNTER_H */
