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

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "api/rest/api.h"
#include "api/rest/json.h"
#include "util/check.h"

StringInfo
reply_object(Request *request, int status)
{
	StringInfo out = reply_begin(request, status, JSON_TYPE);

	appendStringInfoChar(out, '{');
	return out;
}

/* Names are ours, and need no escaping. */
void
put_raw(StringInfo out, const char *name, const char *json)
{
	char last = out->data[out->len - 1];

	if (last != '{' && last != '[')
		appendStringInfoString(out, ", ");
	if (name != NULL)
	{
		appendStringInfoChar(out, '"');
		appendStringInfoString(out, name);
		appendStringInfoString(out, "\": ");
	}
	appendStringInfoString(out, json);
}

void
put_text(StringInfo out, const char *name, const char *text)
{
	put_raw(out, name, text ? "" : "null");
	if (text != NULL)
		escape_json(out, text);
}

void
put_int(StringInfo out, const char *name, int64 value)
{
	char digits[MAXINT8LEN + 1];

	pg_lltoa(value, digits);
	put_raw(out, name, digits);
}

void
put_id(StringInfo out, const char *name, int64 id)
{
	if (id == 0)
		put_raw(out, name, "null");
	else
		put_int(out, name, id);
}

void
put_bool(StringInfo out, const char *name, bool value)
{
	put_raw(out, name, value ? "true" : "false");
}

void
put_time(StringInfo out, const char *name, TimestampTz time)
{
	char text[MAXDATELEN + 1];
	int utc = 0;

	put_text(out, name,
			 time == NO_TIME
				 ? NULL
				 : JsonEncodeDateTime(text, TimestampTzGetDatum(time),
									  TIMESTAMPTZOID, &utc));
}

void
put_jsonb(StringInfo out, const char *name, Jsonb *value)
{
	put_raw(out, name, value ? "" : "null");
	if (value != NULL)
		JsonbToCString(out, &value->root, (int) VARSIZE(value));
}

static void
put_datum(StringInfo out, const char *name, Oid type, Datum value)
{
	switch (type)
	{
		case BOOLOID:
			put_bool(out, name, DatumGetBool(value));
			break;
		case INT4OID:
			put_int(out, name, DatumGetInt32(value));
			break;
		case INT8OID:
			put_int(out, name, DatumGetInt64(value));
			break;
		case NAMEOID:
			put_text(out, name, NameStr(*DatumGetName(value)));
			break;
		case TEXTOID:
			put_text(out, name, TextDatumGetCString(value));
			break;
		case TIMESTAMPTZOID:
			put_time(out, name, DatumGetTimestampTz(value));
			break;
		case INTERVALOID:
			put_raw(out, name,
					psprintf("%.15g",
							 (double) duration_usecs(DatumGetIntervalP(value)) /
								 USECS_PER_SEC));
			break;
		case JSONBOID:
			put_jsonb(out, name, DatumGetJsonbP(value));
			break;
		default:
			elog(ERROR, "column \"%s\" has unexpected type %u", name, type);
	}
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
