/*
 * cron.c
 *	  The SQL functions for recurring jobs.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/timestamp.h"

#include "cron/cron.h"
#include "util/check.h"
#include "cron/crons.h"
#include "api/sql/args.h"

#define DEFAULT_CRON_TIMES 5
#define MAX_CRON_TIMES 100000

PG_FUNCTION_INFO_V1(errand_set_cron);
PG_FUNCTION_INFO_V1(errand_drop_cron);
PG_FUNCTION_INFO_V1(errand_pause_cron);
PG_FUNCTION_INFO_V1(errand_resume_cron);
PG_FUNCTION_INFO_V1(errand_cron_times);

Datum
errand_set_cron(PG_FUNCTION_ARGS)
{
	CronSpec cron = {0};
	TimestampTz next_run;

	cron.name = arg_text(fcinfo, 0, "name");
	cron.spec = arg_text(fcinfo, 1, "spec");
	cron.queue = arg_text(fcinfo, 2, "queue");
	cron.payload = opt_jsonb(fcinfo, 3);
	cron.timezone = opt_text(fcinfo, 4);
	cron.priority = PG_ARGISNULL(5) ? 0 : PG_GETARG_INT64(5);
	cron.missed = opt_text(fcinfo, 6);
	cron.no_overlap = !PG_ARGISNULL(7) && !PG_GETARG_BOOL(7);
	cron.has_max_attempts = !PG_ARGISNULL(8);
	cron.max_attempts = cron.has_max_attempts ? PG_GETARG_INT32(8) : 0;

	next_run = crons_set(&cron);
	if (next_run == NO_TIME)
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(next_run);
}

Datum
errand_drop_cron(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(crons_drop(arg_text(fcinfo, 0, "name")));
}

Datum
errand_pause_cron(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(crons_set_paused(arg_text(fcinfo, 0, "name"), true));
}

Datum
errand_resume_cron(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(crons_set_paused(arg_text(fcinfo, 0, "name"), false));
}

Datum
errand_cron_times(PG_FUNCTION_ARGS)
{
	const char *spec = arg_text(fcinfo, 0, "spec");
	const char *zone = opt_text(fcinfo, 1);
	TimestampTz time = PG_ARGISNULL(2) ? GetCurrentTransactionStartTimestamp()
									   : PG_GETARG_TIMESTAMPTZ(2);
	int32 count = PG_ARGISNULL(3) ? DEFAULT_CRON_TIMES : PG_GETARG_INT32(3);
	CronSchedule schedule;

	cron_parse(spec, zone ? zone : DEFAULT_CRON_ZONE, &schedule);
	check_time("after", time);
	if (count < 0 || count > MAX_CRON_TIMES)
		ereport(ERROR, (errcode(ERRCODE_INVALID_PARAMETER_VALUE),
						errmsg("count must be from 0 to %d, not %d",
							   MAX_CRON_TIMES, count)));

	result_begin(fcinfo, 1);
	while (count-- > 0 && cron_next_tick(&schedule, time, &time))
	{
		Datum value = TimestampTzGetDatum(time);
		bool isnull = false;

		CHECK_FOR_INTERRUPTS();
		result_add(fcinfo, &value, &isnull);
	}
	return (Datum) 0;
}
