/*-------------------------------------------------------------------------
 *
 * route_tenants.c
 *	  The routes that show and manage a queue's tenants.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "admin/tenant_admin.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "policy/access.h"
#include "util/check.h"

/* The column of errand.tenants that pages are ordered by. */
#define VIEW_TENANT 1

void
route_list_tenants(Request *request, const char *const *args)
{
	enum
	{
		AFTER,
		LIMIT
	};
	static const char *const names[] = {"after", "limit"};
	const char *values[lengthof(names)];
	SpiParams *params;
	StringInfo out;
	SpiRows *rows;
	int64 found;
	int64 shown;
	int limit;

	query_read(request, names, lengthof(names), values);
	limit = page_limit(values[LIMIT]);
	check_queue_name("queue", args[0]);
	access_require(args[0], ACCESS_READ);

	/* One row more than the page holds tells whether there is another page. */
	params = spi_texts(args[0], values[AFTER] ? values[AFTER] : "");
	spi_add_int64(params, limit + 1);
	rows = spi_query_as_caller("SELECT * FROM errand.tenants"
							   " WHERE queue = $1 AND tenant > $2"
							   " ORDER BY tenant LIMIT $3",
							   params);
	found = rows->count;
	rows->count = Min(found, limit);

	out = reply_object(request, 200);
	shown = put_rows(out, "tenants", rows, reply_room());
	put_text(out, "next",
			 shown < found ? spi_text(rows, shown - 1, VIEW_TENANT) : NULL);
	appendStringInfoChar(out, '}');
}

/* Replies with the tenant's settings as they then are, the queue's included. */
void
route_configure_tenant(Request *request, const char *const *args)
{
	static const char *const names[] = {"reset", "max_running", "rate_limit",
										"paused"};
	JsonbValue values[lengthof(names)];
	TenantChange change = {0};
	TenantSettings settings;
	const char **resets;
	StringInfo out;
	int nresets;

	body_fields(request, names, values);
	resets = optional_texts(names[0], &values[0], &nresets);
	for (int i = 0; i < nresets; i++)
		change.reset[tenant_setting_from_name(resets[i])] = true;
	for (size_t i = 1; i < lengthof(names); i++)
	{
		int column = tenant_setting_from_name(names[i]);

		change.set[column] = is_given(&values[i]);
		if (change.set[column])
			change.values[column] =
				column == TENANT_PAUSED
					? BoolGetDatum(field_bool(names[i], &values[i]))
					: Int32GetDatum(field_int32(names[i], &values[i]));
	}
	settings = queue_configure_tenant(args[0], args[1], &change);

	out = reply_object(request, 200);
	put_bool(out, "paused", settings.paused);
	put_int(out, "max_running", settings.max_running);
	put_int(out, "rate_limit", settings.rate_limit);
	appendStringInfoChar(out, '}');
}

void
route_purge_tenant(Request *request, const char *const *args)
{
	reply_count(request, "purged", queue_purge_tenant(args[0], args[1]));
}
