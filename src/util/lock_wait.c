/*
 * lock_wait.c
 *	  Which lock a process waits for, and who is in its way.
 *
 * This reads what pg_locks shows to everyone.  pg_blocking_pids() would not do,
 * since it knows nothing of a process that has given up and will try again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "util/lock_wait.h"

LockWait
lock_wait_of(int pid, TimestampTz before)
{
	PGPROC *proc = BackendPidGetProc(pid);
	TimestampTz since = proc ? pg_atomic_read_u64(&proc->waitStart) : 0;
	LockWait wait = {.mode = NoLock};
	const LockData *data;

	/* Copying the lock table stops all locking for a moment, so avoid it. */
	if (since == 0 || since >= before)
		return wait;
	data = GetLockStatusData();
	for (int i = 0; i < data->nelements; i++)
	{
		const LockInstanceData *lock = &data->locks[i];

		if (lock->pid == pid && lock->waitLockMode != NoLock)
			wait = (LockWait){lock->locktag, lock->waitLockMode};
	}
	return wait;
}

/* Another database's relations have no names here. */
static char *
object_name(const LOCKTAG *tag)
{
	const char *name = NULL;
	StringInfoData text;

	if (tag->locktag_type == LOCKTAG_RELATION &&
		tag->locktag_field1 == MyDatabaseId)
		name = get_rel_name(tag->locktag_field2);
	if (name)
		return quote_qualified_identifier(
			get_namespace_name(get_rel_namespace(tag->locktag_field2)), name);
	initStringInfo(&text);
	DescribeLockTag(&text, tag);
	return text.data;
}

static char *
describe(const LockInstanceData *lock, LOCKMODE mode, const char *relation)
{
	return psprintf("%s on %s, %s by %s",
					GetLockmodeName(lock->locktag.locktag_lockmethodid, mode),
					object_name(&lock->locktag), relation,
					lock->pid != 0 ? psprintf("pid %d", lock->pid)
								   : "a prepared transaction");
}

/* A holder is named if there is one, and otherwise whoever is in the line. */
char *
lock_wait_describe(const LockWait *wait, int pid)
{
	const LockInstanceData *queued = NULL;
	const LockData *data;
	LOCKMASK conflicts;

	if (wait->mode == NoLock)
		return NULL;
	conflicts = GetLockTagsMethodTable(&wait->tag)->conflictTab[wait->mode];
	data = GetLockStatusData();
	for (int i = 0; i < data->nelements; i++)
	{
		const LockInstanceData *lock = &data->locks[i];

		if (lock->pid == pid ||
			memcmp(&lock->locktag, &wait->tag, sizeof(LOCKTAG)) != 0)
			continue;
		for (LOCKMODE mode = MaxLockMode; mode > NoLock; mode--)
			if (lock->holdMask & conflicts & LOCKBIT_ON(mode))
				return describe(lock, mode, "held");
		if (conflicts & LOCKBIT_ON(lock->waitLockMode))
			queued = lock;
	}
	return queued ? describe(queued, queued->waitLockMode, "awaited") : NULL;
}
