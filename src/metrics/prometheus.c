/*-------------------------------------------------------------------------
 *
 * prometheus.c
 *	  /metrics, in Prometheus's text format.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "compat.h"
#include "metrics/metrics.h"

static void
append_label(StringInfo out, char *opener, const char *name, const char *value)
{
	appendStringInfo(out, "%c%s=\"", *opener, name);
	for (const char *c = value; *c != '\0'; c++)
	{
		if (strchr("\\\"\n", *c) != NULL)
			appendStringInfoChar(out, '\\');
		appendStringInfoChar(out, *c == '\n' ? 'n' : *c);
	}
	appendStringInfoChar(out, '"');
	*opener = ',';
}

void
prometheus_write(StringInfo out, const Metrics *metrics)
{
	const Family *described = NULL;

	foreach_ptr (const Sample, sample, metrics_samples(metrics))
	{
		const Family *family = sample->family;
		char opener = '{';

		if (family != described)
			appendStringInfo(out, "# HELP %s %s\n# TYPE %s %s\n", family->name,
							 family->help, family->name, family->type);
		described = family;

		appendStringInfo(out, "%s%s", family->name, sample->suffix);
		if (sample->queue != NULL)
			append_label(out, &opener, "queue", sample->queue);
		if (sample->state != NULL)
			append_label(out, &opener, "state", sample->state);
		if (sample->le != 0)
			append_label(out, &opener, "le",
						 isinf(sample->le) ? "+Inf"
										   : psprintf("%g", sample->le));
		appendStringInfo(out, "%s %.15g\n", opener == ',' ? "}" : "",
						 sample->value);
	}
}
