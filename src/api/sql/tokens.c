/*-------------------------------------------------------------------------
 *
 * tokens.c
 *	  The SQL functions that make and drop bearer tokens.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "policy/access.h"
#include "util/check.h"
#include "api/sql/args.h"
#include "store/token.h"

SQL_FUNCTION(errand_create_token)
{
	char *name = required_text_arg(fcinfo, "name");
	Name role_name = DatumGetName(required_arg(fcinfo, "role"));
	Oid role = access_delegate(NameStr(*role_name), "create tokens");
	char *token;

	check_key("name", name);
	token = token_create(name, role);
	if (token == NULL)
		ereport(
			ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("token \"%s\" already exists", excerpt(name)),
			errhint("Choose another name, or call errand.drop_token() first."));
	PG_RETURN_TEXT_P(cstring_to_text(token));
}

SQL_FUNCTION(errand_drop_token)
{
	char *name = required_text_arg(fcinfo, "name");

	access_require_owner("drop tokens");
	PG_RETURN_BOOL(token_drop(name));
}
