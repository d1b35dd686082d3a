/*
 * shmem.h
 *	  Setting up shared memory.
 *
 * Each module has a request function, for its space and its locks, and an
 * init function; errand.c lists them.
 */
#ifndef ERRAND_SHMEM_H
#define ERRAND_SHMEM_H

extern bool errand_preloaded;

extern void require_preloaded(void);
extern void *shmem_zeroed(const char *name, Size size, bool *found);
extern uint32 queue_hash(Oid database, const char *queue);

#endif /* ERRAND_SHMEM_H */
