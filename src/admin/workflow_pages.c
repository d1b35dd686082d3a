/*
 * workflow_pages.c
 *	  Reading a job's inputs and steps, a page at a time.
 */
#include "postgres.h"

#include "admin/workflow_pages.h"
#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/snapmgr.h"

#include "policy/access.h"
#include "store/job.h"

/* The subquery hides the number of ids, so that each is found by its key. */
#define INPUTS_SQL \
	"SELECT *, id AS position FROM errand._outcomes " \
	"WHERE id = ANY (ARRAY(SELECT unnest($1))) ORDER BY id"

#define INPUTS_QUEUE_COLUMN 1

#define STEPS_SQL \
	"SELECT name AS step, value, at, ordinal AS position FROM errand._step " \
	"WHERE id = $1 AND ordinal > $2 AND NOT is_signal ORDER BY ordinal LIMIT $3"

/* The queue is NULL for a job that does not exist. */
static void
check_may_look(Store *store, const char *queue)
{
	if (!access_allowed(store, queue, ACCESS_CONSUME))
		access_check_job(store, queue, ACCESS_READ);
}

/* Returns whether the job exists. */
static bool
check_job(Store *store, int64 id)
{
	Job job;
	bool found = job_find(store, id, &job);

	check_may_look(store, found ? job.queue : NULL);
	return found;
}

/*
 * The next ids of the job's prerequisites, as a bigint[].  The planner is not
 * asked, since for a new fan-in it would sort all the edges for every page.
 */
static Datum
prerequisite_ids(Store *store, int64 id, int64 after, int limit)
{
	Datum *ids = palloc(limit * sizeof(Datum));
	int count = 0;
	Lookup lookup;
	Row row;

	lookup_begin_range(&lookup, store, INDEX_EDGE_INPUTS, SnapshotSelf, id,
					   after, PG_INT64_MAX);
	while (count < limit && lookup_next(&lookup, &row))
	{
		/* Two rounds may name the same job. */
		if (DatumGetInt64(row.values[EDGE_AFTER_ID]) == after)
			continue;
		after = DatumGetInt64(row.values[EDGE_AFTER_ID]);
		ids[count++] = Int64GetDatum(after);
	}
	lookup_end(&lookup);
	return PointerGetDatum(construct_array(ids, count, INT8OID, sizeof(int64),
										   FLOAT8PASSBYVAL, TYPALIGN_DOUBLE));
}

SpiRows *
queue_inputs(int64 id, int64 after, int limit)
{
	SpiParams params = {0};
	const char *allowed = "";
	SpiRows *rows = NULL;
	Store store;

	store_open(&store, NULL);
	if (check_job(&store, id))
	{
		spi_add(&params, INT8ARRAYOID,
				prerequisite_ids(&store, id, after, limit));
		rows = spi_query(NULL, INPUTS_SQL, &params);
	}
	for (int64 i = 0; rows && i < rows->count; i++)
	{
		const char *queue = spi_text(rows, i, INPUTS_QUEUE_COLUMN);

		if (queue && strcmp(queue, allowed) != 0)
		{
			check_may_look(&store, queue);
			allowed = queue;
		}
	}
	store_close(&store);
	return rows;
}

SpiRows *
queue_steps(int64 id, int64 after, int limit)
{
	SpiParams params = {0};
	Store store;
	bool found;

	store_open(&store, NULL);
	found = check_job(&store, id);
	store_close(&store);

	spi_add_int64(&params, id);
	spi_add_int64(&params, after);
	spi_add_int64(&params, limit);
	return found ? spi_query(NULL, STEPS_SQL, &params) : NULL;
}
