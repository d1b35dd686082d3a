/*
 * prometheus.h
 *	  The metrics in Prometheus's text format.
 */
#ifndef ERRAND_PROMETHEUS_H
#define ERRAND_PROMETHEUS_H

#include "lib/stringinfo.h"

#include "metrics/metrics.h"

#define PROMETHEUS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

extern void prometheus_write(StringInfo out, const Metrics *metrics);

#endif /* ERRAND_PROMETHEUS_H */
