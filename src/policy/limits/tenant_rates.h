/*
 * tenant_rates.h
 *	  The recent claims of each tenant that has a rate limit.
 */
#ifndef ERRAND_TENANT_RATES_H
#define ERRAND_TENANT_RATES_H

#include "errand.h"

typedef struct TenantRate
{
	const char *queue;
	const char *tenant;
	int limit;
	int64 period; /* in microseconds */
} TenantRate;

extern int64 tenant_rate_room(const TenantRate *rate, TimestampTz now,
							  TimestampTz *lifts);
extern void tenant_rate_take(const TenantRate *rate, int64 claims);
extern TimestampTz tenant_rates_prune(void);

extern void tenant_rates_shmem_request(void);
extern void tenant_rates_shmem_init(void);

#endif /* ERRAND_TENANT_RATES_H */
