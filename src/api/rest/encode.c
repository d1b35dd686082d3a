/*-------------------------------------------------------------------------
 *
 * encode.c
 *	  Writing the replies of errand's own routes.
 *
 * Times are RFC 3339 in UTC, and durations are numbers of seconds.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/rest/api.h"
#include "api/rest/json.h"

StringInfo
reply_object(Request *request, int status)
{
	StringInfo out = reply_begin(request, status, JSON_TYPE);

	appendStringInfoChar(out, '{');
	return out;
}

void
put_columns(StringInfo out, const SpiRows *rows, int64 row)
{
	for (int i = 0; i < rows->columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(rows->columns, i);
		bool null;
		Datum value =
			SPI_getbinval(rows->tuples[row], rows->columns, i + 1, &null);

		if (null)
			put_raw(out, NameStr(column->attname), "null");
		else
			put_datum(out, NameStr(column->attname), column->atttypid, value);
	}
}

int64
put_rows(StringInfo out, const char *name, const SpiRows *rows, int64 max_bytes)
{
	int64 row = 0;

	put_raw(out, name, "[");
	while (row < rows->count && (row == 0 || out->len < max_bytes))
	{
		CHECK_FOR_INTERRUPTS();
		put_raw(out, NULL, "{");
		put_columns(out, rows, row++);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, ']');
	return row;
}

void
reply_row(Request *request, const SpiRows *rows)
{
	StringInfo out = reply_object(request, 200);

	put_columns(out, rows, 0);
	appendStringInfoChar(out, '}');
}

/* A NULL job is one whose receipt had ended. */
void
reply_job_state(Request *request, const Job *job)
{
	StringInfo out = reply_object(request, 200);

	put_id(out, "id", job ? job->id : 0);
	put_text(out, "state", job ? state_name(job->state) : NULL);
	put_time(out, "run_at", job ? job->run_at : NO_TIME);
	put_time(out, "lease_until", job ? job->lease_until : NO_TIME);
	appendStringInfoChar(out, '}');
}

void
reply_enqueued(Request *request, const JobSpec *spec)
{
	StringInfo out = reply_object(request, spec->created ? 201 : 200);

	put_id(out, "id", spec->id);
	appendStringInfoChar(out, '}');
}

void
reply_count(Request *request, const char *name, int64 count)
{
	StringInfo out = reply_object(request, 200);

	put_int(out, name, count);
	appendStringInfoChar(out, '}');
}

void
reply_flag(Request *request, const char *name, bool value)
{
	StringInfo out = reply_object(request, 200);

	put_bool(out, name, value);
	appendStringInfoChar(out, '}');
}
