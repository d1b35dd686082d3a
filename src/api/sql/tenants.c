/*
 * tenants.c
 *	  The SQL functions for one tenant of a queue.
 */
#include "postgres.h"

#include "admin/tenant_admin.h"
#include "api/sql/args.h"

SQL_FUNCTION(errand_configure_tenant)
{
	const ColumnDefinition *columns = table_definitions[TABLE_TENANT].columns;
	const char *queue = required_text_arg(fcinfo, "queue");
	const char *tenant = required_text_arg(fcinfo, "tenant");
	TenantChange change = {0};
	int nresets;
	const char **resets = texts_arg(fcinfo, "reset", &nresets);

	for (int i = 0; i < nresets; i++)
		change.reset[tenant_setting_from_name(resets[i])] = true;
	for (int i = FIRST_TENANT_SETTING; i < NUM_TENANT_COLUMNS; i++)
		change.set[i] =
			optional_arg(fcinfo, columns[i].name, &change.values[i]);
	call_report(fcinfo)->tenant =
		queue_configure_tenant(queue, tenant, &change);
	PG_RETURN_VOID();
}

SQL_FUNCTION(errand_purge_tenant)
{
	const char *queue = required_text_arg(fcinfo, "queue");

	PG_RETURN_INT64(
		queue_purge_tenant(queue, required_text_arg(fcinfo, "tenant")));
}
