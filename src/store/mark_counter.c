/*
 * mark_counter.c
 *	  A counter that moves whenever a prerequisite may be left unmarked.
 *
 * followups_may_mark() explains its use.  Databases may share a counter, since
 * a needless move costs each backend only one search.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"

#include "store/mark_counter.h"
#include "util/shmem.h"

#define NUM_COUNTERS 64
#define SHARED_SIZE (NUM_COUNTERS * sizeof(pg_atomic_uint64))

static pg_atomic_uint64 *counters;

void
mark_counter_advance(void)
{
	pg_atomic_fetch_add_u64(&counters[MyDatabaseId % NUM_COUNTERS], 1);
}

uint64
mark_counter_read(void)
{
	pg_memory_barrier();
	return pg_atomic_read_u64(&counters[MyDatabaseId % NUM_COUNTERS]);
}

void
mark_counter_shmem_init(void)
{
	bool found;

	counters = shmem_zeroed("errand mark counters", SHARED_SIZE, &found);
	for (int i = 0; !found && i < NUM_COUNTERS; i++)
		pg_atomic_init_u64(&counters[i], 1);
}
