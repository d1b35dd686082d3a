/*
 * route_workflows.c
 *	  The routes for steps, signals and inputs.
 */
#include "postgres.h"

#include "admin/workflow_pages.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "queue/workflow.h"

void
route_checkpoint(Request *request, const char *const *args)
{
	static const char *const names[] = {"step", "value"};
	JsonbValue values[lengthof(names)];
	Jsonb *stored;
	StringInfo out;

	report_fields(request, names, values);
	require_field(names[0], &values[0]);
	stored = queue_checkpoint(args[0], field_text(names[0], &values[0]),
							  optional_jsonb(&values[1]));

	out = reply_object(request, 200);
	put_jsonb(out, "value", stored);
	appendStringInfoChar(out, '}');
}

void
route_suspend(Request *request, const char *const *args)
{
	enum
	{
		STEP,
		AFTER,
		SIGNALS,
		TIMEOUT
	};
	static const char *const names[] = {"step", "after", "signals", "timeout"};
	JsonbValue values[lengthof(names)];
	Suspension suspension = {0};
	Jsonb *outcome;
	StringInfo out;

	body_fields(request, names, values);
	require_field(names[STEP], &values[STEP]);
	suspension.step = field_text(names[STEP], &values[STEP]);
	if (is_given(&values[AFTER]))
		suspension.after = job_ids_from_json(&values[AFTER], false);
	suspension.signals =
		optional_texts(names[SIGNALS], &values[SIGNALS], &suspension.nsignals);
	suspension.timeout = optional_duration(names[TIMEOUT], &values[TIMEOUT]);
	outcome = queue_suspend(args[0], &suspension);

	out = reply_object(request, 200);
	put_bool(out, "suspended", outcome == NULL);
	put_jsonb(out, "outcome", outcome);
	appendStringInfoChar(out, '}');
}

static Jsonb *
signal_value(const Request *request)
{
	static const char *const names[] = {"value"};
	JsonbValue value;

	body_fields(request, names, &value);
	return optional_jsonb(&value);
}

void
route_signal(Request *request, const char *const *args)
{
	int64 id = text_to_int64("id", args[0]);

	reply_flag(request, "signalled",
			   queue_signal(id, args[1], signal_value(request)));
}

void
route_signal_by_key(Request *request, const char *const *args)
{
	reply_count(
		request, "signalled",
		queue_signal_by_key(args[0], args[1], args[2], signal_value(request)));
}

static void
reply_page(Request *request, const char *id_text, const char *name,
		   WorkflowPage *read_page)
{
	static const char *const names[] = {"after", "limit"};
	const char *values[lengthof(names)];
	int64 id = text_to_int64("id", id_text);
	SpiRows *rows;
	SpiRows page;
	StringInfo out;
	int64 shown;
	int limit;

	query_read(request, names, lengthof(names), values);
	limit = page_limit(values[1]);
	rows = read_page(id, values[0] ? text_to_int64("after", values[0]) : 0,
					 limit + 1);
	if (rows == NULL)
		not_found("job %lld does not exist, or is no longer kept",
				  (long long) id);

	/* The extra row and the last column only say where the next page starts. */
	page = *rows;
	page.count = Min(rows->count, limit);
	page.columns = CreateTemplateTupleDesc(rows->columns->natts - 1);
	for (int i = 1; i <= page.columns->natts; i++)
		TupleDescCopyEntry(page.columns, (AttrNumber) i, rows->columns,
						   (AttrNumber) i);

	out = reply_object(request, 200);
	shown = put_rows(out, name, &page, page_room());
	put_id(out, "next",
		   shown < rows->count ? spi_int64(rows, shown - 1, page.columns->natts)
							   : 0);
	appendStringInfoChar(out, '}');
}

void
route_inputs(Request *request, const char *const *args)
{
	reply_page(request, args[0], "inputs", queue_inputs);
}

void
route_steps(Request *request, const char *const *args)
{
	reply_page(request, args[0], "steps", queue_steps);
}
