/*
 * passed_over.c
 *	  The jobs with a unique key that could not move because they were held.
 *
 * A producer that finds its key's job locks it until it commits.  If producers
 * kept overlapping, the job would never be free.  So claims and the scheduler
 * leave a note here when they have to pass it over, and policy/keys/keys.c then
 * lets no more producers join it.
 *
 * Notes overwrite each other.  One that is lost is left again by the next try.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"

#include "compat.h"
#include "store/passed_over.h"
#include "util/shmem.h"

#define NUM_NOTES 4096

/* A note is a hash of its job, with a PassedOver in these bits. */
#define STATUS_BITS UINT64CONST(3)

static pg_atomic_uint64 *notes;

void
passed_over_shmem_init(void)
{
	bool found;

	notes =
		shmem_zeroed("errand passed over", NUM_NOTES * sizeof(*notes), &found);
	for (int i = 0; !found && i < NUM_NOTES; i++)
		pg_atomic_init_u64(&notes[i], 0);
}

/*
 * A note stops counting once its job has moved on, has been put off, or has
 * come to wait for another prerequisite.
 */
static uint64
hash_parts(int64 id, JobState state, TimestampTz run_at, int64 awaited_rank)
{
	int64 parts[] = {MyDatabaseId, id, state,
					 state == JOB_SCHEDULED ? run_at : 0, awaited_rank};

	return hash_bytes_extended((unsigned char *) parts, sizeof(parts), 0);
}

static uint64
hash_job(const Job *job)
{
	return hash_parts(job->id, job->state, job->run_at, job->awaited_rank);
}

static PassedOver
read_note(uint64 hash)
{
	uint64 note = pg_atomic_read_u64(&notes[hash % NUM_NOTES]);

	return (note & ~STATUS_BITS) == (hash & ~STATUS_BITS)
			   ? (PassedOver) (note & STATUS_BITS)
			   : NOT_PASSED_OVER;
}

static void
write_note(uint64 hash, PassedOver status)
{
	pg_atomic_write_u64(&notes[hash % NUM_NOTES],
						(hash & ~STATUS_BITS) | status);
}

static void
leave_note(uint64 hash)
{
	PassedOver status = read_note(hash);

	if (status == NOT_PASSED_OVER)
		write_note(hash, PASSED_OVER_ONCE);
	else if (status == PASSED_OVER_RELOCKED)
		write_note(hash, PASSED_OVER_AGAIN);
}

void
passed_over_note_job(const Job *job)
{
	if (job->unique_key)
		leave_note(hash_job(job));
}

void
passed_over_note(const QueueScan *scan)
{
	TableId table = index_definitions[scan->hint_key.index].table;
	HeapTuple tuple = (HeapTuple) &scan->tuple;
	Row row;

	if ((table != TABLE_ACTIVE && table != TABLE_WAITING) ||
		heap_attisnull(tuple, COL_UNIQUE_KEY + 1, NULL))
		return;
	heap_deform_tuple(tuple, RelationGetDescr(scan->table), row.values,
					  row.nulls);
	leave_note(hash_parts(DatumGetInt64(row.values[COL_ID]),
						  DatumGetChar(row.values[COL_STATE]),
						  DatumGetTimestampTz(row.values[COL_RUN_AT]),
						  row.nulls[COL_AWAITED_RANK]
							  ? 0
							  : DatumGetInt64(row.values[COL_AWAITED_RANK])));
}

void
passed_over_note_lock(const Job *job)
{
	uint64 hash = hash_job(job);

	if (read_note(hash) == PASSED_OVER_ONCE)
		write_note(hash, PASSED_OVER_RELOCKED);
}

PassedOver
passed_over_status(const Job *job)
{
	return read_note(hash_job(job));
}
