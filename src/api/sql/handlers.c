/*
 * handlers.c
 *	  The SQL functions for jobs that the database runs itself.
 */
#include "postgres.h"

#include "api/sql/args.h"
#include "handlers/handlers.h"

SQL_FUNCTION(errand_set_handler)
{
	const char *queue = required_text_arg(fcinfo, "queue");
	const char *command = required_text_arg(fcinfo, "command");
	Datum role;
	bool has_role = optional_arg(fcinfo, "role", &role);

	handlers_set(queue, command, has_role ? NameStr(*DatumGetName(role)) : NULL,
				 int32_arg(fcinfo, "concurrency", 1));
	PG_RETURN_VOID();
}

SQL_FUNCTION(errand_drop_handler)
{
	PG_RETURN_BOOL(handlers_drop(required_text_arg(fcinfo, "queue")));
}

SQL_FUNCTION(errand_cron_sql)
{
	const char *name = required_text_arg(fcinfo, "name");
	const char *spec = required_text_arg(fcinfo, "spec");
	const char *command = required_text_arg(fcinfo, "command");

	RETURN_TIME(
		handlers_set_cron(name, spec, command, text_arg(fcinfo, "timezone")));
}

SQL_FUNCTION(errand_handler_running)
{
	PG_RETURN_INT32(handlers_running(required_text_arg(fcinfo, "queue")));
}

SQL_FUNCTION(errand_handler_refusal)
{
	RETURN_TEXT(handlers_refusal(required_text_arg(fcinfo, "queue")));
}
