/*-------------------------------------------------------------------------
 *
 * prometheus.c
 *	  /metrics, in Prometheus's text format.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "api/rest/monitor.h"
#include "metrics/prometheus.h"
#include "metrics/recount_worker.h"

typedef struct Exposition
{
	StringInfo out;
	const Family *family; /* the last one described */
} Exposition;

Metrics *
require_metrics(void)
{
	Metrics *metrics = metrics_read(recount_launch);

	if (metrics == NULL)
		ereport(ERROR,
				(errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				 errmsg("permission denied to read any queue"),
				 errhint("Grant it with errand.grant_access(role, 'read').")));
	return metrics;
}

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

void
route_metrics(Request *request, const char *const *args)
{
	Metrics *metrics = require_metrics();

	prometheus_write(reply_begin(request, 200, PROMETHEUS_CONTENT_TYPE),
					 metrics);
}
