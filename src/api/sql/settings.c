/*
 * settings.c
 *	  The SQL functions that change and show a queue's settings.
 */
#include "postgres.h"

#include "api/sql/args.h"
#include "policy/access.h"
#include "store/settings.h"
#include "utils/timestamp.h"
PG_FUNCTION_INFO_V1(errand_settings);

static Datum
settings_row(FunctionCallInfo fcinfo, Settings s)
{
	bool nulls[14] = {[13] = !s.has_max_age};
	Datum values[14] = {BoolGetDatum(s.paused),
						IntervalPGetDatum(&s.lease),
						Int32GetDatum(s.max_attempts),
						IntervalPGetDatum(&s.backoff),
						IntervalPGetDatum(&s.max_backoff),
						IntervalPGetDatum(&s.keep_completed),
						IntervalPGetDatum(&s.keep_dead),
						Int32GetDatum(s.max_running),
						Int32GetDatum(s.rate_limit),
						IntervalPGetDatum(&s.rate_period),
						Int32GetDatum(s.group_concurrency),
						BoolGetDatum(s.group_batch),
						text_or_null(s.dead_letter_queue, &nulls[12]),
						IntervalPGetDatum(&s.max_age)};

	return result_row(fcinfo, lengthof(values), values, nulls);
}

Datum
errand_settings(PG_FUNCTION_ARGS)
{
	const char *queue = arg_text(fcinfo, 0, "queue");
	const Settings *settings;
	Store store;

	store_open(&store, NULL);
	access_check(&store, queue, ACCESS_READ);
	settings = settings_get(&store, queue);
	store_close(&store);
	return settings_row(fcinfo, *settings);
}
