/*-------------------------------------------------------------------------
 *
 * metrics.c
 *	  The view errand.metrics.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "utils/builtins.h"

#include "compat.h"
#include "metrics/metrics.h"
#include "util/shmem.h"
#include "api/sql/args.h"

#define METRICS_COLUMNS 5

SQL_FUNCTION(errand_metrics)
{
	Metrics *metrics = metrics_read(true);

	result_begin(fcinfo, METRICS_COLUMNS);
	foreach_ptr (const Sample, sample, metrics ? metrics_samples(metrics) : NIL)
	{
		bool nulls[METRICS_COLUMNS] = {[3] = sample->le == 0};
		Datum values[METRICS_COLUMNS] = {
			CStringGetTextDatum(
				psprintf("%s%s", sample->family->name, sample->suffix)),
			text_or_null(sample->queue, &nulls[1]),
			text_or_null(sample->state, &nulls[2]), Float8GetDatum(sample->le),
			Float8GetDatum(sample->value)};

		result_add(fcinfo, values, nulls);
	}
	return (Datum) 0;
}

/* A trigger: no constraint sees a DELETE or TRUNCATE by hand. */
SQL_FUNCTION(errand_jobs_removed)
{
	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("errand._jobs_removed() must be called as a trigger"));
	if (errand_preloaded)
		stats_note_external_write();
	return PointerGetDatum(NULL);
}
