/*-------------------------------------------------------------------------
 *
 * prometheus.c
 *	  /metrics, in Prometheus's text format.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "metrics/metrics.h"

typedef struct Exposition
{
	StringInfo out;
	const Family *family; /* the last one described */
} Exposition;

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

static void
append_sample(const Sample *sample, void *arg)
{
	Exposition *exposition = arg;
	const Family *family = sample->family;
	StringInfo out = exposition->out;
	char opener = '{';

	if (family != exposition->family)
		appendStringInfo(out, "# HELP %s %s\n# TYPE %s %s\n", family->name,
						 family->help, family->name, family->type);
	exposition->family = family;

	appendStringInfo(out, "%s%s", family->name, sample->suffix);
	if (sample->queue != NULL)
		append_label(out, &opener, "queue", sample->queue);
	if (sample->state != NULL)
		append_label(out, &opener, "state", sample->state);
	if (sample->le != NULL)
		append_label(out, &opener, "le",
					 isinf(*sample->le) ? "+Inf" : psprintf("%g", *sample->le));
	appendStringInfo(out, "%s %.15g\n", opener == ',' ? "}" : "",
					 sample->value);
}

void
prometheus_write(StringInfo out, const Metrics *metrics)
{
	Exposition exposition = {.out = out};

	metrics_samples(metrics, append_sample, &exposition);
}
