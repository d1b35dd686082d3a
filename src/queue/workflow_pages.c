/*
 * workflow_pages.c
 *	  Reading a job's inputs and steps, a page at a time.
 */
#include "postgres.h"

#include "policy/access.h"
#include "queue/workflow.h"
#include "store/job.h"

#define INPUTS_SQL \
	"SELECT e.after_id AS id, o.queue, o.state, o.result, o.last_error," \
	"  e.after_id AS position " \
	"FROM (SELECT DISTINCT after_id FROM errand._edge" \
	"  WHERE id = $1 AND after_id > $2 ORDER BY after_id LIMIT $3) e " \
	"LEFT JOIN LATERAL (SELECT * FROM errand._outcomes" \
	"  WHERE id = e.after_id LIMIT 1) o ON true ORDER BY 1"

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

static SpiRows *
read_page(Store *store, const char *sql, int64 id, int64 after, int limit)
{
	SpiParams params = {0};
	Job job;
	bool found = job_find(store, id, &job);

	check_may_look(store, found ? job.queue : NULL);
	if (!found)
		return NULL;
	spi_add_int64(&params, id);
	spi_add_int64(&params, after);
	spi_add_int64(&params, limit);
	return spi_query(NULL, sql, &params);
}

SpiRows *
queue_inputs(int64 id, int64 after, int limit)
{
	const char *allowed = "";
	SpiRows *rows;
	Store store;

	store_open(&store, NULL);
	rows = read_page(&store, INPUTS_SQL, id, after, limit);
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
	SpiRows *rows;
	Store store;

	store_open(&store, NULL);
	rows = read_page(&store, STEPS_SQL, id, after, limit);
	store_close(&store);
	return rows;
}
