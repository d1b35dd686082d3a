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

#include "catalog/pg_type_d.h"
#include "miscadmin.h"

#include "api/rest/json.h"
#include "util/check.h"
#include "topics/filter_text.h"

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
		else if (column->atttypid == JSONPATHOID)
			put_text(out, NameStr(column->attname),
					 filter_to_text(DatumGetJsonPathP(value)));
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

char *
describe_absent(const Call *call)
{
	const char *id = path_text(call, "id");
	const char *cron = path_text(call, "name");
	const char *queue = path_text(call, "queue");
	const char *topic = path_text(call, "topic");

	if (id != NULL)
		return psprintf("job %s does not exist, or is no longer kept",
						excerpt(id));
	if (queue != NULL && topic != NULL)
		return psprintf("queue \"%s\" has no subscription to \"%s\"", queue,
						topic);
	if (queue != NULL && list_length(call->path) == 1)
		return psprintf("queue \"%s\" has no jobs and no settings", queue);
	if (cron != NULL && queue == NULL)
		return psprintf("cron \"%s\" does not exist", excerpt(cron));
	return psprintf("there is nothing at \"%s\"", call->request->path);
}
