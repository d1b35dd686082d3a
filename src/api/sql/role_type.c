/*
 * role_type.c
 *	  The text and binary forms of errand._role: see sql/errand/06-roles.sql.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"

#include "api/sql/args.h"

/* A role whose name is all digits is written in quotes, so it is no number. */
static Datum
role_from_text(const char *text)
{
	if (text[strspn(text, "0123456789")] == '\0')
		return ObjectIdGetDatum(InvalidOid);
	return DirectFunctionCall1(regrolein, CStringGetDatum(text));
}

SQL_FUNCTION(errand_role_in)
{
	return role_from_text(PG_GETARG_CSTRING(0));
}

/* The binary form is the text too, where regrole's is the number. */
SQL_FUNCTION(errand_role_receive)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int length;

	return role_from_text(
		pq_getmsgtext(message, message->len - message->cursor, &length));
}

SQL_FUNCTION(errand_role_send)
{
	Datum name = DirectFunctionCall1(regroleout, PG_GETARG_DATUM(0));

	return DirectFunctionCall1(textsend,
							   CStringGetTextDatum(DatumGetCString(name)));
}
