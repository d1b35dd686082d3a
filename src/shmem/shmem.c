/*
 * shmem.c
 *	  Setting up shared memory.
 *
 * It holds hints, waiters and counters.  Losing it, or running out of it,
 * costs speed and never a job.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "shmem/mailbox.h"
#include "shmem/rate.h"
#include "shmem/roster.h"
#include "shmem/shmem.h"
#include "shmem/spent.h"
#include "shmem/tally.h"
#include "shmem/waiters.h"
#include "storage/ipc.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

bool errand_preloaded = false;

static const struct
{
	void (*request)(void);
	void (*init)(void);
} modules[] = {
	{mailbox_shmem_request, mailbox_shmem_init},
	{rate_shmem_request, rate_shmem_init},
	{roster_shmem_request, roster_shmem_init},
	{spent_shmem_request, spent_shmem_init},
	{tally_shmem_request, tally_shmem_init},
	{waiters_shmem_request, waiters_shmem_init},
};

static shmem_request_hook_type next_request_hook = NULL;
static shmem_startup_hook_type next_startup_hook = NULL;

static void
request_shmem(void)
{
	if (next_request_hook)
		next_request_hook();
	for (size_t i = 0; i < lengthof(modules); i++)
		modules[i].request();
}

static void
init_shmem(void)
{
	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	for (size_t i = 0; i < lengthof(modules); i++)
		modules[i].init();
	LWLockRelease(AddinShmemInitLock);
}

void
shmem_install_hooks(void)
{
	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_shmem;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = init_shmem;
	errand_preloaded = true;
}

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

void *
shmem_zeroed(const char *name, Size size, bool *found)
{
	void *memory = ShmemInitStruct(name, size, found);

	if (!*found)
		memset(memory, 0, size);
	return memory;
}

uint32
queue_hash(Oid database, const char *queue)
{
	return hash_bytes((const unsigned char *) queue, (int) strlen(queue)) ^
		   murmurhash32(database);
}
