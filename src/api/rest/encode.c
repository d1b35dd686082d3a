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
put_columns(StringInfo out, uint64 row)
{
	TupleDesc columns = SPI_tuptable->tupdesc;

	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		bool null;
		Datum value =
			SPI_getbinval(SPI_tuptable->vals[row], columns, i + 1, &null);

		if (null)
			put_raw(out, NameStr(column->attname), "null");
		else
			put_datum(out, NameStr(column->attname), column->atttypid, value);
	}
}

uint64
put_rows(StringInfo out, const char *name, uint64 count, int64 max_bytes)
{
	uint64 row = 0;

	put_raw(out, name, "[");
	while (row < count && (row == 0 || out->len < max_bytes))
	{
		put_raw(out, NULL, "{");
		put_columns(out, row++);
		appendStringInfoChar(out, '}');
	}
	appendStringInfoChar(out, ']');
	return row;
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
