/*
 * cron_row.c
 *	  Reading and writing errand._cron.  It is never hot, so this uses SQL.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "cron/cron_row.h"
#include "store/spi.h"

/* read_cron() and the two add_ functions take these in order. */
#define DEFINITION \
	"spec, timezone, queue, payload, priority, missed, overlap, max_attempts"
#define PROGRESS "next_run_at, last_run_at, last_job_id, last_error, retry_at"
#define NUM_COLUMNS 14

#define SELECT_CRON \
	"SELECT name, " DEFINITION ", " PROGRESS " FROM errand._cron"

/* As in the index _cron_due. */
#define DUE_AT "greatest(next_run_at, retry_at)"
#define UNPAUSED "next_run_at IS NOT NULL"

/* What errors call the operation, as in a read-only transaction. */
#define WRITER "a cron change"

typedef struct Params
{
	int count;
	Oid types[NUM_COLUMNS];
	Datum values[NUM_COLUMNS];
	char nulls[NUM_COLUMNS];
} Params;

static void
add(Params *params, Oid type, Datum value, bool present)
{
	params->types[params->count] = type;
	params->values[params->count] = value;
	params->nulls[params->count++] = present ? ' ' : 'n';
}

static void
add_text(Params *params, const char *value)
{
	add(params, TEXTOID, value ? CStringGetTextDatum(value) : 0, value != NULL);
}

static void
add_time(Params *params, TimestampTz value)
{
	add(params, TIMESTAMPTZOID, TimestampTzGetDatum(value), value != NO_TIME);
}

static void
add_definition(Params *params, const Cron *cron)
{
	add_text(params, cron->spec);
	add_text(params, cron->timezone);
	add_text(params, cron->queue);
	add(params, JSONBOID, JsonbPGetDatum(cron->payload), true);
	add(params, INT8OID, Int64GetDatum(cron->priority), true);
	add_text(params, cron->missed);
	add(params, BOOLOID, BoolGetDatum(cron->overlap), true);
	add(params, INT4OID, Int32GetDatum(cron->max_attempts),
		cron->has_max_attempts);
}

static void
add_progress(Params *params, const Cron *cron)
{
	add_time(params, cron->next_run_at);
	add_time(params, cron->last_run_at);
	add(params, INT8OID, Int64GetDatum(cron->last_job_id),
		cron->last_job_id != 0);
	add_text(params, cron->last_error);
	add_time(params, cron->retry_at);
}

/* Parameters that start with this text. */
static Params
params_for(const char *name)
{
	Params params = {0};

	add_text(&params, name);
	return params;
}

/* The next column of a query's first row, or "absent" if that is NULL. */
static Datum
next_column(int *column, Datum absent)
{
	bool isnull;
	Datum value = SPI_getbinval(SPI_tuptable->vals[0], SPI_tuptable->tupdesc,
								++*column, &isnull);

	return isnull ? absent : value;
}

static char *
next_text(int *column)
{
	Datum value = next_column(column, 0);

	return value ? TextDatumGetCString(value) : NULL;
}

static TimestampTz
next_time(int *column)
{
	return DatumGetTimestampTz(
		next_column(column, TimestampTzGetDatum(NO_TIME)));
}

static void
read_cron(void *result)
{
	Cron *cron = result;
	int column = 0;

	cron->name = next_text(&column);
	cron->spec = next_text(&column);
	cron->timezone = next_text(&column);
	cron->queue = next_text(&column);
	cron->payload = DatumGetJsonbPCopy(next_column(&column, 0));
	cron->priority = DatumGetInt64(next_column(&column, 0));
	cron->missed = next_text(&column);
	cron->overlap = DatumGetBool(next_column(&column, 0));
	cron->max_attempts = DatumGetInt32(next_column(&column, Int32GetDatum(-1)));
	cron->has_max_attempts = cron->max_attempts >= 0;
	cron->next_run_at = next_time(&column);
	cron->last_run_at = next_time(&column);
	cron->last_job_id = DatumGetInt64(next_column(&column, Int64GetDatum(0)));
	cron->last_error = next_text(&column);
	cron->retry_at = next_time(&column);
}

static void
read_time(void *result)
{
	int column = 0;

	*(TimestampTz *) result = next_time(&column);
}

/* Returns the rows processed.  "read" gets the first, in the caller's memory.
 */
static int64
run(const char *sql, Params *params, void (*read)(void *), void *result)
{
	MemoryContext caller = CurrentMemoryContext;
	SpiSession session;
	uint64 rows;

	spi_begin(&session, WRITER);
	rows = spi_run(sql, params->count, params->types, params->values,
				   params->nulls);
	if (read != NULL && rows > 0)
	{
		MemoryContext spi = MemoryContextSwitchTo(caller);

		read(result);
		MemoryContextSwitchTo(spi);
	}
	spi_end(&session);
	return (int64) rows;
}

bool
cron_find(const char *name, bool lock, Cron *cron)
{
	Params params = params_for(name);

	return run(lock ? SELECT_CRON " WHERE name = $1 FOR UPDATE"
					: SELECT_CRON " WHERE name = $1",
			   &params, read_cron, cron) > 0;
}

bool
cron_take_due(TimestampTz now, Cron *cron)
{
	Params params = {0};

	add_time(&params, now);
	return run(SELECT_CRON " WHERE " UNPAUSED " AND " DUE_AT " <= $1"
						   " ORDER BY " DUE_AT
						   " LIMIT 1 FOR UPDATE SKIP LOCKED",
			   &params, read_cron, cron) > 0;
}

TimestampTz
cron_first_due(TimestampTz after)
{
	Params params = {0};
	TimestampTz due = NEVER;

	add(&params, TIMESTAMPTZOID, TimestampTzGetDatum(after), true);
	run("SELECT " DUE_AT " FROM errand._cron"
		" WHERE " UNPAUSED " AND " DUE_AT " > $1 ORDER BY 1 LIMIT 1",
		&params, read_time, &due);
	return due;
}

bool
cron_insert(const Cron *cron)
{
	Params params = params_for(cron->name);

	add_definition(&params, cron);
	add_progress(&params, cron);
	return run("INSERT INTO errand._cron (name, " DEFINITION ", " PROGRESS ")"
			   " VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12,"
			   " $13, $14) ON CONFLICT DO NOTHING",
			   &params, NULL, NULL) > 0;
}

void
cron_write_definition(const Cron *cron)
{
	Params params = params_for(cron->name);

	add_definition(&params, cron);
	run("UPDATE errand._cron SET (" DEFINITION ")"
		" = ($2, $3, $4, $5, $6, $7, $8, $9) WHERE name = $1",
		&params, NULL, NULL);
}

void
cron_write_progress(const Cron *cron)
{
	Params params = params_for(cron->name);

	add_progress(&params, cron);
	run("UPDATE errand._cron SET (" PROGRESS ")"
		" = ($2, $3, $4, $5, $6) WHERE name = $1",
		&params, NULL, NULL);
}

void
cron_delete(const Cron *cron)
{
	Params params = params_for(cron->name);

	run("DELETE FROM errand._cron WHERE name = $1", &params, NULL, NULL);
}

int64
cron_count_of_queue(const char *queue)
{
	Params params = params_for(queue);

	return run("SELECT FROM errand._cron WHERE queue = $1", &params, NULL,
			   NULL);
}

int64
cron_delete_of_queue(const char *queue)
{
	Params params = params_for(queue);

	return run("DELETE FROM errand._cron WHERE queue = $1", &params, NULL,
			   NULL);
}
