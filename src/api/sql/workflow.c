/*
 * workflow.c
 *	  The SQL functions for steps, signals and inputs.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "admin/workflow_pages.h"
#include "utils/memutils.h"

#include "api/sql/args.h"
#include "queue/workflow.h"

#define PAGE_SIZE 1000
#define INPUTS_COLUMNS 5
#define STEPS_COLUMNS 3

PG_FUNCTION_INFO_V1(errand_checkpoint);
PG_FUNCTION_INFO_V1(errand_suspend);
PG_FUNCTION_INFO_V1(errand_signal);
PG_FUNCTION_INFO_V1(errand_signal_by_key);
PG_FUNCTION_INFO_V1(errand_inputs);
PG_FUNCTION_INFO_V1(errand_steps);

Datum
errand_checkpoint(PG_FUNCTION_ARGS)
{
	const char *receipt = required_text_arg(fcinfo, "receipt");

	PG_RETURN_JSONB_P(queue_checkpoint(receipt,
									   required_text_arg(fcinfo, "step"),
									   jsonb_arg(fcinfo, "value")));
}

Datum
errand_suspend(PG_FUNCTION_ARGS)
{
	const char *receipt = required_text_arg(fcinfo, "receipt");
	Suspension suspension = {.step = required_text_arg(fcinfo, "step"),
							 .timeout = interval_arg(fcinfo, "timeout")};
	Jsonb *outcome;
	Datum after;

	if (optional_arg(fcinfo, "after", &after))
		suspension.after = job_ids_from_array(after);
	suspension.signals = texts_arg(fcinfo, "signals", &suspension.nsignals);
	outcome = queue_suspend(receipt, &suspension);
	if (outcome == NULL)
		PG_RETURN_NULL();
	PG_RETURN_JSONB_P(outcome);
}

Datum
errand_signal(PG_FUNCTION_ARGS)
{
	int64 id = DatumGetInt64(required_arg(fcinfo, "id"));

	PG_RETURN_BOOL(queue_signal(id, required_text_arg(fcinfo, "name"),
								jsonb_arg(fcinfo, "value")));
}

Datum
errand_signal_by_key(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	const char *unique_key = required_text_arg(fcinfo, "unique_key");

	PG_RETURN_INT64(queue_signal_by_key(queue, unique_key,
										required_text_arg(fcinfo, "name"),
										jsonb_arg(fcinfo, "value")));
}

/* Returns all the pages, with only one of them in memory at a time. */
static Datum
return_pages(FunctionCallInfo fcinfo, WorkflowPage *read_page, int ncolumns)
{
	int64 id = DatumGetInt64(required_arg(fcinfo, "id"));
	MemoryContext scratch = AllocSetContextCreate(
		CurrentMemoryContext, "errand page", ALLOCSET_DEFAULT_SIZES);
	int64 after = 0;
	bool more = true;
	MemoryContext old;

	result_begin(fcinfo, ncolumns);
	old = MemoryContextSwitchTo(scratch);
	while (more)
	{
		const SpiRows *rows = read_page(id, after, PAGE_SIZE);

		for (int64 i = 0; rows && i < rows->count; i++)
		{
			Datum values[Max(INPUTS_COLUMNS, STEPS_COLUMNS) + 1];
			bool nulls[lengthof(values)];

			heap_deform_tuple(rows->tuples[i], rows->columns, values, nulls);
			result_add(fcinfo, values, nulls);
			after = DatumGetInt64(values[ncolumns]);
		}
		more = rows && rows->count == PAGE_SIZE;
		MemoryContextReset(scratch);
	}
	MemoryContextSwitchTo(old);
	MemoryContextDelete(scratch);
	return 0;
}

Datum
errand_inputs(PG_FUNCTION_ARGS)
{
	return return_pages(fcinfo, queue_inputs, INPUTS_COLUMNS);
}

Datum
errand_steps(PG_FUNCTION_ARGS)
{
	return return_pages(fcinfo, queue_steps, STEPS_COLUMNS);
}
