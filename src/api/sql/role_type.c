/*
 * role_type.c
 *	  The text and binary forms of errand._role: see sql/errand/06-roles.sql.
 */
#include "postgres.h"

#include "libpq/pqformat.h"
#include "utils/builtins.h"

PG_FUNCTION_INFO_V1(errand_role_in);
PG_FUNCTION_INFO_V1(errand_role_receive);
PG_FUNCTION_INFO_V1(errand_role_send);

/* A role whose name is all digits is written in quotes, so it is no number. */
static Datum
role_from_text(const char *text)
{
	if (text[strspn(text, "0123456789")] == '\0')
		return ObjectIdGetDatum(InvalidOid);
	return DirectFunctionCall1(regrolein, CStringGetDatum(text));
}

Datum
errand_role_in(PG_FUNCTION_ARGS)
{
	return role_from_text(PG_GETARG_CSTRING(0));
}

/* The binary form is the text too, where regrole's is the number. */
Datum
errand_role_receive(PG_FUNCTION_ARGS)
{
	StringInfo message = (StringInfo) PG_GETARG_POINTER(0);
	int length;

	return role_from_text(
		pq_getmsgtext(message, message->len - message->cursor, &length));
}

Datum
errand_role_send(PG_FUNCTION_ARGS)
{
	Datum name = DirectFunctionCall1(regroleout, PG_GETARG_DATUM(0));

	return DirectFunctionCall1(textsend,
							   CStringGetTextDatum(DatumGetCString(name)));
}
