/*
 * shmem.h
 *	  Setting up shared memory.
 *
 * Each module has one init function, which errand.c calls twice: when the
 * server asks how much memory is needed, and when it has that memory.  The
 * first time, the shmem_ functions here only ask for it, and return NULL.
 */
#ifndef ERRAND_SHMEM_H
#define ERRAND_SHMEM_H

#include "storage/lwlock.h"
#include "utils/hsearch.h"

extern bool errand_preloaded;

extern void require_preloaded(void);
extern void *shmem_zeroed(const char *name, Size size, bool *found);
extern LWLockPadded *shmem_locks(const char *name, int count);
extern HTAB *shmem_table(const char *name, long size, HASHCTL *control,
						 int flags);
extern uint32 queue_hash(Oid database, const char *queue);

#endif /* ERRAND_SHMEM_H */
