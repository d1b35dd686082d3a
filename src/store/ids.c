/*
 * ids.c
 *	  Job ids and turns, from the sequence errand._id.
 *
 * nextval() would make ours the sequence that the session's lastval() reports,
 * and the server offers no way to change that back.  setval() leaves lastval()
 * alone, but is not an atomic increment, and writes WAL each time.  So one
 * backend at a time reserves a block of numbers with setval(), and all backends
 * draw from that block in shared memory, which keeps ids in order across them.
 *
 * A block is used only while the sequence stands where reserving it left it.
 * So a setval(), nextval() or ALTER SEQUENCE by hand takes effect at once.  A
 * restart loses the rest of a block, which only leaves a gap.  No id that was
 * committed is repeated after a crash, because its block was logged first.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "catalog/pg_sequence.h"
#include "commands/sequence.h"
#include "compat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/spin.h"
#include "store/store.h"
#include "util/shmem.h"
#include "utils/fmgrprotos.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define IDS_PER_BLOCK 32

/* With more busy databases than this, they take each other's blocks away. */
#define NUM_BLOCKS 64

typedef struct IdBlock
{
	Oid database;
	Oid file; /* the sequence's, which ALTER SEQUENCE changes */
	int64 next;
	int64 last;
	int64 step;
} IdBlock;

typedef struct SharedIds
{
	slock_t mutex; /* protects the rest */
	int next_victim;
	IdBlock blocks[NUM_BLOCKS];
} SharedIds;

static SharedIds *shared;

/* Where this database's block was last seen. */
static IdBlock *block;

void
ids_shmem_init(void)
{
	bool found;

	shared = shmem_zeroed("errand ids", sizeof(SharedIds), &found);
	if (!found)
		SpinLockInit(&shared->mutex);
	block = shared ? shared->blocks : NULL;
}

/* Like nextval(), this keeps its lock until the transaction ends. */
static Relation
open_sequence(void)
{
	return relation_open(catalog_sequence(), RowExclusiveLock);
}

/* Reads the sequence's one row, which is changed in place. */
static FormData_pg_sequence_data
read_sequence(Relation sequence)
{
	FormData_pg_sequence_data state;
	HeapTupleData tuple;
	Buffer buffer;

	ItemPointerSet(&tuple.t_self, 0, FirstOffsetNumber);
	if (!heap_fetch(sequence, SnapshotAny, &tuple, &buffer, false))
		elog(ERROR, "sequence \"%s\" has no row",
			 RelationGetRelationName(sequence));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	state.last_value = ((Form_pg_sequence_data) GETSTRUCT(&tuple))->last_value;
	state.is_called = ((Form_pg_sequence_data) GETSTRUCT(&tuple))->is_called;
	UnlockReleaseBuffer(buffer);
	return state;
}

/* setval(), with the owner's rights, since the caller may have none. */
static void
set_sequence(Relation sequence, int64 value)
{
	Oid user;
	int security;

	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(catalog_owner(),
						   security | SECURITY_LOCAL_USERID_CHANGE);
	DirectFunctionCall2(setval_oid,
						ObjectIdGetDatum(RelationGetRelid(sequence)),
						Int64GetDatum(value));
	SetUserIdAndSecContext(user, security);
}

/* Points "block" at this database's, if it has one.  Hold the mutex. */
static bool
find_block(void)
{
	if (likely(block->database == MyDatabaseId))
		return true;
	for (int i = 0; i < NUM_BLOCKS; i++)
		if (shared->blocks[i].database == MyDatabaseId)
		{
			block = &shared->blocks[i];
			return true;
		}
	return false;
}

/*
 * Draws up to "count" ids, and returns how many.  That is none if there is no
 * block, or it is used up or out of date.
 */
static int
draw_from_block(Relation sequence, int64 *ids, int count)
{
	FormData_pg_sequence_data state = read_sequence(sequence);
	int64 first = 0;
	int64 step = 0;
	int drawn = 0;

	SpinLockAcquire(&shared->mutex);
	if (find_block() && block->file == RelationFileNumber(sequence) &&
		state.is_called && block->last == state.last_value &&
		block->next <= block->last)
	{
		first = block->next;
		step = block->step;
		drawn = (int) Min(count, (block->last - first) / step + 1);
		block->next += drawn * step;
	}
	SpinLockRelease(&shared->mutex);

	for (int i = 0; i < drawn; i++)
		ids[i] = first + i * step;
	return drawn;
}

/* Reserves a new block with room for "count" ids, and returns its first. */
static int64
reserve_block(Relation sequence, int count)
{
	FormData_pg_sequence_data state = read_sequence(sequence);
	HeapTuple tuple =
		SearchSysCache1(SEQRELID, ObjectIdGetDatum(RelationGetRelid(sequence)));
	int64 step, max, first, last;

	Assert(CheckRelationLockedByMe(sequence, ShareUpdateExclusiveLock, false));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for sequence %u",
			 RelationGetRelid(sequence));
	step = ((Form_pg_sequence) GETSTRUCT(tuple))->seqincrement;
	max = ((Form_pg_sequence) GETSTRUCT(tuple))->seqmax;
	ReleaseSysCache(tuple);

	/* At the end of its range, let the server raise its usual error. */
	if (step < 0 || state.last_value > max - (state.is_called ? step : 0))
		return nextval_internal(RelationGetRelid(sequence), false);

	first = state.last_value + (state.is_called ? step : 0);
	last =
		first + step * Min(Max(count, IDS_PER_BLOCK) - 1, (max - first) / step);
	set_sequence(sequence, last);

	SpinLockAcquire(&shared->mutex);
	if (!find_block())
	{
		block = &shared->blocks[shared->next_victim];
		shared->next_victim = (shared->next_victim + 1) % NUM_BLOCKS;
	}
	*block = (IdBlock){MyDatabaseId, RelationFileNumber(sequence), first + step,
					   last, step};
	SpinLockRelease(&shared->mutex);
	return first;
}

/* Rising ids for jobs.  The caller has a Store open to write. */
void
store_next_ids(int64 *ids, int count)
{
	Relation sequence = open_sequence();
	int drawn = draw_from_block(sequence, ids, count);

	if (drawn < count)
	{
		/* This mode conflicts with itself, but not with open_sequence()'s. */
		LockRelation(sequence, ShareUpdateExclusiveLock);
		for (;;)
		{
			drawn += draw_from_block(sequence, ids + drawn, count - drawn);
			if (drawn == count)
				break;
			ids[drawn] = reserve_block(sequence, count - drawn);
			drawn++;
		}
		UnlockRelation(sequence, ShareUpdateExclusiveLock);
	}
	relation_close(sequence, NoLock);
}

/* A job's id, or its turn in a line. */
int64
store_next_id(void)
{
	int64 id = 0;

	store_next_ids(&id, 1);
	return id;
}

/* The node in whose range the sequence stands. */
int
store_node(void)
{
	Relation sequence = relation_open(catalog_sequence(), AccessShareLock);
	int64 last = read_sequence(sequence).last_value;

	relation_close(sequence, AccessShareLock);
	return (int) Min(Max(NODE_OF(last), 0), NUM_NODES - 1);
}

/*
 * Sees to it that only ids above this one are given out from now on.  The
 * sequence is locked in the given mode meanwhile.
 */
void
store_skip_ids_through(int64 id, LOCKMODE mode)
{
	FormData_pg_sequence_data state;
	Relation sequence;

	Assert(mode == ShareUpdateExclusiveLock || mode == ShareRowExclusiveLock);
	LockRelationOid(catalog_sequence(), mode);
	sequence = open_sequence();

	SpinLockAcquire(&shared->mutex);
	if (find_block() && block->next <= id)
		block->next = PG_INT64_MAX;
	SpinLockRelease(&shared->mutex);

	state = read_sequence(sequence);
	if (state.last_value < id || (state.last_value == id && !state.is_called))
		set_sequence(sequence, id);
	relation_close(sequence, NoLock);
	UnlockRelationOid(catalog_sequence(), mode);
}
