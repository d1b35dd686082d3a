/*
 * slot_bounds.h
 *	  Upper bounds on the slots in use in wide groups.
 *
 * The caller of a slot_bound function holds the group's lock.
 */
#ifndef ERRAND_SLOT_BOUNDS_H
#define ERRAND_SLOT_BOUNDS_H

#include "store/store.h"

/* PG_INT64_MAX if no bound is known. */
extern int64 slot_bound_get(Store *store, const char *queue, int64 hash);
extern void slot_bound_set(Store *store, const char *queue, int64 hash,
						   int64 bound);

/* Call before inserting a slot. */
extern void slot_bound_add_one(const char *queue, int64 hash);

/* The slots, of any group, that this transaction has freed. */
extern void slots_note_freed(void);
extern int64 slots_freed(void);

extern void slot_bounds_shmem_init(void);

#endif /* ERRAND_SLOT_BOUNDS_H */
