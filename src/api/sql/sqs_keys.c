/*-------------------------------------------------------------------------
 *
 * sqs_keys.c
 *	  create_sqs_key() and drop_sqs_key().
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"

#include "policy/access.h"
#include "util/check.h"
#include "api/sql/args.h"
#include "api/sqs/signature.h"
#include "store/spi.h"
#include "util/text.h"

/* Five random bits a character, none of which needs escaping in a URL. */
static char *
random_word(int length)
{
	char *word = palloc0(length + 1);

	if (!pg_strong_random(word, length))
		elog(ERROR, "could not generate a random key");
	for (int i = 0; i < length; i++)
		word[i] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[word[i] & 31];
	return word;
}

static void
check_credentials(const char *access_key_id, const char *secret)
{
	if (!text_is_word(access_key_id, ALPHANUMERICS "_.-", MAX_ACCESS_KEY_ID))
		raise_invalid(
			errmsg("invalid access_key_id \"%s\"", excerpt(access_key_id)),
			errdetail(
				"It must be 1 to %d letters, digits, dots, hyphens or underscores.",
				MAX_ACCESS_KEY_ID));
	if (secret[0] == '\0' || strlen(secret) > MAX_SECRET)
		raise_invalid(errmsg("secret must be 1 to %d bytes long", MAX_SECRET));
}

static const char *
text_or_random(FunctionCallInfo fcinfo, const char *name, int length)
{
	const char *text = text_arg(fcinfo, name);

	return text ? text : random_word(length);
}

SQL_FUNCTION(errand_create_sqs_key)
{
	const char *name = required_text_arg(fcinfo, "name");
	Name role_name = DatumGetName(required_arg(fcinfo, "role"));
	Oid role = access_delegate(NameStr(*role_name), "create an SQS key");
	const char *id = text_or_random(fcinfo, "access_key_id", 20);
	const char *secret = text_or_random(fcinfo, "secret", 40);
	Datum values[2] = {CStringGetTextDatum(id), CStringGetTextDatum(secret)};
	bool nulls[2] = {false, false};
	SpiParams *params = spi_texts(name, id, secret);

	check_key("name", name);
	check_credentials(id, secret);
	spi_add(params, REGROLEOID, ObjectIdGetDatum(role));
	if (spi_query(
			"create_sqs_key",
			"INSERT INTO errand._sqs_key (name, access_key_id, secret, role)"
			" VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
			params)
			->count == 0)
		ereport(
			ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg(
				"an SQS key with name \"%s\" or access_key_id \"%s\" already exists",
				excerpt(name), id),
			errhint(
				"errand.sqs_keys lists the keys, and errand.drop_sqs_key() removes one."));

	return result_row(fcinfo, lengthof(values), values, nulls);
}

SQL_FUNCTION(errand_drop_sqs_key)
{
	const char *name = required_text_arg(fcinfo, "name");

	access_require_owner("drop an SQS key");
	PG_RETURN_BOOL(spi_query("drop_sqs_key",
							 "DELETE FROM errand._sqs_key WHERE name = $1",
							 spi_texts(name))
					   ->count > 0);
}
