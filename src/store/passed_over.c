/*
 * passed_over.c
 *	  The jobs with a unique key that could not move because they were held.
 *
 * A producer that finds its key's job locks it until it commits.  If producers
 * kept overlapping, the job would never be free.  So claims and the scheduler
 * leave a mark here when they have to pass it over, and policy/keys.c then lets
 * no more producers join it.
 *
 * Marks overwrite each other.  One that is lost is left again by the next try.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/shmem.h"

#include "compat.h"
#include "store/passed_over.h"
#include "util/shmem.h"

#define NUM_MARKS 4096

static pg_atomic_uint64 *marks;

void
passed_over_shmem_request(void)
{
	RequestAddinShmemSpace(NUM_MARKS * sizeof(*marks));
}

void
passed_over_shmem_init(void)
{
	bool found;

	marks =
		shmem_zeroed("errand passed over", NUM_MARKS * sizeof(*marks), &found);
	for (int i = 0; !found && i < NUM_MARKS; i++)
		pg_atomic_init_u64(&marks[i], 0);
}

/* A mark stops counting once its job has moved on, or has been put off. */
static uint64
mark_of(int64 id, JobState state, TimestampTz run_at)
{
	int64 parts[] = {MyDatabaseId, id, state,
					 state == JOB_SCHEDULED ? run_at : 0};

	return hash_bytes_extended((unsigned char *) parts, sizeof(parts), 0);
}

static void
leave_mark(int64 id, JobState state, TimestampTz run_at)
{
	uint64 mark = mark_of(id, state, run_at);

	pg_atomic_write_u64(&marks[mark % NUM_MARKS], mark);
}

void
passed_over_note_job(const Job *job)
{
	if (job->unique_key)
		leave_mark(job->id, job->state, job->run_at);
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
	leave_mark(DatumGetInt64(row.values[COL_ID]),
			   DatumGetChar(row.values[COL_STATE]),
			   DatumGetTimestampTz(row.values[COL_RUN_AT]));
}

bool
was_passed_over(const Job *job)
{
	uint64 mark = mark_of(job->id, job->state, job->run_at);

	return pg_atomic_read_u64(&marks[mark % NUM_MARKS]) == mark;
}
