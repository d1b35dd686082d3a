/*
 * shmem.c
 *	  Setting up shared memory.
 *
 * It holds hints, waiters and counters.  Losing it, or running out of it, never
 * loses a job.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "util/shmem.h"
#include "storage/shmem.h"

bool errand_preloaded = false;

void
require_preloaded(void)
{
	if (!errand_preloaded)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("errand is not in shared_preload_libraries"),
				errhint("Set shared_preload_libraries = 'errand' in "
						"postgresql.conf, keeping any libraries that it "
						"already lists, and restart the server."));
}

/* Unless this sets *found, the area is new, and is the caller's to set up. */
void *
shmem_zeroed(const char *name, Size size, bool *found)
{
	void *memory;

	if (process_shmem_requests_in_progress)
	{
		RequestAddinShmemSpace(size);
		*found = true;
		return NULL;
	}
	memory = ShmemInitStruct(name, size, found);
	if (!*found)
		memset(memory, 0, size);
	return memory;
}

/* That many locks, in a tranche of their own. */
LWLockPadded *
shmem_locks(const char *name, int count)
{
	if (!process_shmem_requests_in_progress)
		return GetNamedLWLockTranche(name);
	RequestNamedLWLockTranche(name, count);
	return NULL;
}

/* A hash table of fixed size. */
HTAB *
shmem_table(const char *name, long size, HASHCTL *control, int flags)
{
	if (!process_shmem_requests_in_progress)
		return ShmemInitHash(name, size, size, control,
							 flags | HASH_ELEM | HASH_FIXED_SIZE);
	RequestAddinShmemSpace(hash_estimate_size(size, control->entrysize));
	return NULL;
}

uint32
queue_hash(Oid database, const char *queue)
{
	return hash_bytes((const unsigned char *) queue, (int) strlen(queue)) ^
		   murmurhash32(database);
}
