/*
 * cron_row.c
 *	  Reading and writing errand._cron.  It is never hot, so this uses SQL.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/timestamp.h"

#include "cron/cron_row.h"
#include "store/spi.h"

/* read_cron() and the two add_ functions take these in order. */
#define DEFINITION \
	"spec, timezone, queue, payload, priority, missed, overlap, max_attempts"
#define PROGRESS "next_run_at, last_run_at, last_job_id, last_error, retry_at"

#define SELECT_CRON \
	"SELECT name, " DEFINITION ", " PROGRESS " FROM errand._cron"

/* As in the index _cron_due. */
#define DUE_AT "greatest(next_run_at, retry_at)"
#define UNPAUSED "next_run_at IS NOT NULL"

/* What errors call the operation, as in a read-only transaction. */
#define WRITER "a cron change"

static void
add_definition(SpiParams *params, const Cron *cron)
{
	spi_add_text(params, cron->spec);
	spi_add_text(params, cron->timezone);
	spi_add_text(params, cron->queue);
	spi_add(params, JSONBOID, JsonbPGetDatum(cron->payload));
	spi_add_int64(params, cron->priority);
	spi_add_text(params, cron->missed);
	spi_add(params, BOOLOID, BoolGetDatum(cron->overlap));
	spi_add_nullable(params, INT4OID, Int32GetDatum(cron->max_attempts),
					 cron->has_max_attempts);
}

static void
add_progress(SpiParams *params, const Cron *cron)
{
	spi_add_time(params, cron->next_run_at);
	spi_add_time(params, cron->last_run_at);
	spi_add_nullable(params, INT8OID, Int64GetDatum(cron->last_job_id),
					 cron->last_job_id != 0);
	spi_add_text(params, cron->last_error);
	spi_add_time(params, cron->retry_at);
}

/* Fills in the cron from the result of a SELECT_CRON; false if it is empty. */
static bool
read_cron(const SpiRows *rows, Cron *cron)
{
	int column = 0;

	if (rows->count == 0)
		return false;
	cron->name = spi_text(rows, 0, column++);
	cron->spec = spi_text(rows, 0, column++);
	cron->timezone = spi_text(rows, 0, column++);
	cron->queue = spi_text(rows, 0, column++);
	cron->payload = DatumGetJsonbP(spi_value(rows, 0, column++, 0));
	cron->priority = spi_int64(rows, 0, column++);
	cron->missed = spi_text(rows, 0, column++);
	cron->overlap = DatumGetBool(spi_value(rows, 0, column++, 0));
	cron->max_attempts =
		DatumGetInt32(spi_value(rows, 0, column++, Int32GetDatum(-1)));
	cron->has_max_attempts = cron->max_attempts >= 0;
	cron->next_run_at = spi_time(rows, 0, column++);
	cron->last_run_at = spi_time(rows, 0, column++);
	cron->last_job_id = spi_int64(rows, 0, column++);
	cron->last_error = spi_text(rows, 0, column++);
	cron->retry_at = spi_time(rows, 0, column++);
	return true;
}

bool
cron_find(const char *name, bool lock, Cron *cron)
{
	const char *sql = lock ? SELECT_CRON " WHERE name = $1 FOR UPDATE"
						   : SELECT_CRON " WHERE name = $1";

	return read_cron(spi_query(WRITER, sql, spi_texts(name)), cron);
}

bool
cron_take_due(TimestampTz now, Cron *cron)
{
	const char *sql =
		SELECT_CRON " WHERE " UNPAUSED " AND " DUE_AT " <= $1"
					" ORDER BY " DUE_AT " LIMIT 1 FOR UPDATE SKIP LOCKED";
	SpiParams params = {0};

	spi_add_time(&params, now);
	return read_cron(spi_query(WRITER, sql, &params), cron);
}

TimestampTz
cron_first_due(TimestampTz after)
{
	SpiParams params = {0};
	SpiRows *due;

	/* Not spi_add_time(), to which the earliest time would mean a null. */
	spi_add(&params, TIMESTAMPTZOID, TimestampTzGetDatum(after));
	due =
		spi_query(WRITER,
				  "SELECT " DUE_AT " FROM errand._cron"
				  " WHERE " UNPAUSED " AND " DUE_AT " > $1 ORDER BY 1 LIMIT 1",
				  &params);
	return due->count > 0 ? spi_time(due, 0, 0) : NEVER;
}

bool
cron_insert(const Cron *cron)
{
	const char *sql =
		"INSERT INTO errand._cron (name, " DEFINITION ", " PROGRESS ")"
		" VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12,"
		" $13, $14) ON CONFLICT DO NOTHING";
	SpiParams *params = spi_texts(cron->name);

	add_definition(params, cron);
	add_progress(params, cron);
	return spi_query(WRITER, sql, params)->count > 0;
}

void
cron_write_definition(const Cron *cron)
{
	SpiParams *params = spi_texts(cron->name);

	add_definition(params, cron);
	spi_query(WRITER,
			  "UPDATE errand._cron SET (" DEFINITION ")"
			  " = ($2, $3, $4, $5, $6, $7, $8, $9) WHERE name = $1",
			  params);
}

void
cron_write_progress(const Cron *cron)
{
	SpiParams *params = spi_texts(cron->name);

	add_progress(params, cron);
	spi_query(WRITER,
			  "UPDATE errand._cron SET (" PROGRESS ")"
			  " = ($2, $3, $4, $5, $6) WHERE name = $1",
			  params);
}

void
cron_delete(const Cron *cron)
{
	spi_query(WRITER, "DELETE FROM errand._cron WHERE name = $1",
			  spi_texts(cron->name));
}

int64
cron_count_of_queue(const char *queue)
{
	const char *sql = "SELECT count(*) FROM errand._cron WHERE queue = $1";

	return spi_int64(spi_query(WRITER, sql, spi_texts(queue)), 0, 0);
}

int64
cron_delete_of_queue(const char *queue)
{
	const char *sql = "DELETE FROM errand._cron WHERE queue = $1";

	return spi_query(WRITER, sql, spi_texts(queue))->count;
}
