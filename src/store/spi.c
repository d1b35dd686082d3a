/*
 * spi.c
 *	  SQL on the extension's own tables, for the paths that are not hot.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "store/catalog.h"
#include "store/external_writes.h"
#include "store/spi.h"
#include "utils/guc.h"

/* An abort undoes all of this. */
void
spi_begin(SpiSession *session, const char *writer)
{
	catalog_require();
	if (writer)
		check_writable(writer);

	GetUserIdAndSecContext(&session->user, &session->security);
	SetUserIdAndSecContext(catalog_owner(),
						   session->security | SECURITY_OWN_SQL);
	session->guc_level = NewGUCNestLevel();
	(void) set_config_option("search_path", "pg_catalog, pg_temp", PGC_USERSET,
							 PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
}

void
spi_end(SpiSession *session)
{
	SPI_finish();
	AtEOXact_GUC(false, session->guc_level);
	SetUserIdAndSecContext(session->user, session->security);
}

uint64
spi_run(const char *sql, int nargs, Oid *types, Datum *values,
		const char *nulls)
{
	int result =
		SPI_execute_with_args(sql, nargs, types, values, nulls, false, 0);

	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", sql,
			 SPI_result_code_string(result));
	return SPI_processed;
}
