/*
 * tenant_settings.h
 *	  What configure_tenant() has set for one tenant.
 */
#ifndef ERRAND_TENANT_SETTINGS_H
#define ERRAND_TENANT_SETTINGS_H

#include "store/store.h"

/* A tenant's settings, with its queue's filled in.  A limit of 0 is none. */
typedef struct TenantSettings
{
	bool paused;
	int32 max_running;
	int32 rate_limit;
} TenantSettings;

/* Indexed by the columns of errand._tenant.  A zeroed one changes nothing. */
typedef struct TenantChange
{
	bool set[NUM_TENANT_COLUMNS];
	bool reset[NUM_TENANT_COLUMNS];
	Datum values[NUM_TENANT_COLUMNS];
} TenantChange;

extern TenantSettings tenant_settings_get(Store *store, const char *queue,
										  const char *tenant);
extern bool tenants_may_have_rates(Store *store, const char *queue);
extern bool tenant_settings_changing(Store *store, const char *queue,
									 const char *tenant);
extern void tenant_settings_write(Store *store, const char *queue,
								  const char *tenant,
								  const TenantChange *change);

#endif /* ERRAND_TENANT_SETTINGS_H */
