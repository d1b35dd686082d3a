/*
 * job_context.c
 *	  What one job waits for, and which jobs are next to it in a workflow.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"

#include "admin/job_context.h"
#include "policy/access.h"
#include "policy/tenants/tenants.h"
#include "policy/workflows/edges.h"
#include "policy/workflows/waits.h"

/* The subquery hides the number of ids, so that each is found by its key. */
#define NEIGHBOURS_SQL \
	"SELECT id, queue, state FROM errand._outcomes " \
	"WHERE id = ANY (ARRAY(SELECT unnest($1))) ORDER BY id"

#define NEIGHBOUR_QUEUE_COLUMN 1

/* The prerequisite that a job waits for now, or 0. */
static int64
awaited_job(Store *store, const Job *job)
{
	int64 id;
	bool in_doubt = false;

	if (job->state != JOB_BLOCKED || !(job->workflow & AWAITS_JOBS))
		return 0;
	id = wait_awaited_job(store, job);

	/* After the last one has ended, a dependent still waits for its run_at. */
	if (id != 0 && ending_of(store, id, &in_doubt) != NOT_ENDED)
		return 0;
	return id;
}

/* Reads "also", and the far ends of a scan's first edges.  Ends the scan. */
static Neighbours
read_neighbours(Store *store, EdgeScan *scan, const Job *job, int64 also,
				int limit)
{
	Datum *ids = palloc((limit + 1) * sizeof(Datum));
	Neighbours neighbours;
	SpiParams params = {0};
	SpiRows *rows;
	int64 kept = 0;
	int count = 0;
	Edge edge;

	while (count < limit && edges_next(scan, &edge))
		ids[count++] =
			Int64GetDatum(edge.id == job->id ? edge.after_id : edge.id);
	neighbours.more = count == limit && edges_next(scan, &edge);
	edges_end(scan);
	ids[count++] = Int64GetDatum(also);

	spi_add(&params, INT8ARRAYOID,
			PointerGetDatum(construct_array(ids, count, INT8OID, sizeof(int64),
											FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
	rows = spi_read(NEIGHBOURS_SQL, &params);
	for (int64 i = 0; i < rows->count; i++)
	{
		const char *queue = spi_text(rows, i, NEIGHBOUR_QUEUE_COLUMN);

		if (queue != NULL && access_allowed(store, queue, ACCESS_READ))
			rows->tuples[kept++] = rows->tuples[i];
	}
	rows->count = kept;
	neighbours.jobs = rows;
	return neighbours;
}

JobContext *
queue_job_context(const Job *job, int limit)
{
	JobContext *context = palloc0(sizeof(JobContext));
	TransactionId holder;
	EdgeScan scan;
	Store store;

	store_open(&store, NULL);
	context->awaited = awaited_job(&store, job);
	edges_of_dependent(&scan, &store, job->id, 0, PG_INT64_MAX);
	context->prerequisites =
		read_neighbours(&store, &scan, job, context->awaited, limit);
	edges_of_prerequisite(&scan, &store, job->id, 0, PG_INT64_MAX);
	context->dependents = read_neighbours(&store, &scan, job, 0, limit);

	context->wake_at = job->wake_at == NEVER ? NO_TIME : job->wake_at;
	if (job->state == JOB_BLOCKED && job->suspension != 0)
		context->suspension = DatumGetJsonbP(job->suspension);
	if (job->state == JOB_BLOCKED && job->wake_at == NO_TIME)
		context->group_leader = group_leader(
			&store, job->queue, group_hash(job->group_key), &holder);
	if (job->tenant != NULL)
	{
		TenantRoom room = tenant_room(&store, job->queue, job->tenant);

		if (room.jobs == 0)
			context->tenant_restraint = room.restraint;
	}
	context->lease_renewed = job->state == JOB_RUNNING &&
							 job->lease_until - job->started_at != job->lease;
	store_close(&store);
	return context;
}
