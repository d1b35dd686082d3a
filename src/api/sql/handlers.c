/*
 * handlers.c
 *	  The SQL functions for jobs that the database runs itself.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "api/sql/args.h"
#include "handlers/handlers.h"

PG_FUNCTION_INFO_V1(errand_set_handler);
PG_FUNCTION_INFO_V1(errand_drop_handler);
PG_FUNCTION_INFO_V1(errand_cron_sql);
PG_FUNCTION_INFO_V1(errand_handler_running);
PG_FUNCTION_INFO_V1(errand_handler_refusal);

Datum
errand_set_handler(PG_FUNCTION_ARGS)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	const char *command = required_text_arg(fcinfo, "command");
	Datum role;
	bool has_role = optional_arg(fcinfo, "role", &role);

	handlers_set(queue, command, has_role ? NameStr(*DatumGetName(role)) : NULL,
				 int32_arg(fcinfo, "concurrency", 1));
	PG_RETURN_VOID();
}

Datum
errand_drop_handler(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(handlers_drop(required_text_arg(fcinfo, "queue")));
}

Datum
errand_cron_sql(PG_FUNCTION_ARGS)
{
	const char *name = required_text_arg(fcinfo, "name");
	const char *spec = required_text_arg(fcinfo, "spec");
	const char *command = required_text_arg(fcinfo, "command");
	TimestampTz next_run =
		handlers_set_cron(name, spec, command, text_arg(fcinfo, "timezone"));

	if (next_run == NO_TIME)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(next_run);
}

Datum
errand_handler_running(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32(handlers_running(required_text_arg(fcinfo, "queue")));
}

Datum
errand_handler_refusal(PG_FUNCTION_ARGS)
{
	return text_or_null(handlers_refusal(required_text_arg(fcinfo, "queue")),
						&fcinfo->isnull);
}
