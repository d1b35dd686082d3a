/*
 * setup.c
 *	  What the install and update scripts cannot do in SQL alone.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/guc.h"

#include "api/sql/args.h"

/*
 * Runs a command as if no extension's script were running, and as the given
 * role unless that is NULL.
 *
 * Within a script the server refuses to replace a user's view, and takes every
 * GRANT for the extension's own, which pg_dump leaves out.  An update needs
 * both done on the administrator's behalf: see sql/common.
 *
 * The command may run the role's own code, so it is confined as maintenance
 * commands are.
 */
SQL_FUNCTION(errand_run_outside_script)
{
	char *command;
	Oid user;
	int security;
	int guc_level;

	if (!creating_extension || !superuser() || PG_ARGISNULL(0))
		elog(ERROR, "only an extension's script may call this function");

	command = text_to_cstring(PG_GETARG_TEXT_PP(0));
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(PG_ARGISNULL(1) ? user : PG_GETARG_OID(1),
						   security | SECURITY_RESTRICTED_OPERATION);
	guc_level = NewGUCNestLevel();
	SPI_connect();
	creating_extension = false;
	PG_TRY();
	{
		if (SPI_execute(command, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not run \"%s\"", command);
	}
	PG_FINALLY();
	{
		creating_extension = true;
	}
	PG_END_TRY();
	SPI_finish();
	AtEOXact_GUC(false, guc_level);
	SetUserIdAndSecContext(user, security);
	PG_RETURN_VOID();
}
