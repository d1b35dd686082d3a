/*-------------------------------------------------------------------------
 *
 * text.c
 *	  The characters that SQS allows, and its encodings and digests.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/base64.h"
#include "common/md5.h"
#include "lib/stringinfo.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "api/sqs/text.h"

bool
text_is_legal(const char *text)
{
	for (; *text != '\0'; text++)
	{
		if (barred_length(text) > 0)
			return false;
	}
	return true;
}

char *
text_from_bytes(Bytes bytes)
{
	StringInfoData text;
	int done = pg_encoding_verifymbstr(PG_UTF8, bytes.data, bytes.length);

	if (done == bytes.length)
		return pnstrdup(bytes.data, done);

	initStringInfo(&text);
	appendBinaryStringInfo(&text, bytes.data, done);
	while (done < bytes.length)
	{
		int length = pg_encoding_verifymbchar(PG_UTF8, bytes.data + done,
											  bytes.length - done);

		if (length > 0)
			appendBinaryStringInfo(&text, bytes.data + done, length);
		else
			appendStringInfoString(&text, NONCHARACTER);
		done += Max(length, 1);
	}
	return text.data;
}

char *
int_text(int64 value)
{
	return psprintf(INT64_FORMAT, value);
}

char *
base64_text(Bytes bytes)
{
	int size = pg_b64_enc_len(bytes.length);
	char *text = palloc(size + 1);

	size = pg_b64_encode((const void *) bytes.data, bytes.length, text, size);
	if (size < 0)
		elog(ERROR, "could not encode base64");
	text[size] = '\0';
	return text;
}

bool
base64_bytes(const char *text, Bytes *bytes)
{
	int length = strlen(text);
	int size = pg_b64_dec_len(length);
	void *data = palloc(size + 1);

	bytes->data = data;
	bytes->length = pg_b64_decode(text, length, data, size);
	return bytes->length >= 0;
}

char *
hex_text(const uint8 *data, int length)
{
	char *text = palloc(2 * length + 1);

	text[hex_encode((const char *) data, length, text)] = '\0';
	return text;
}

char *
digest_text(pg_cryptohash_type type, Bytes bytes)
{
	int length = type == PG_MD5 ? MD5_DIGEST_LENGTH : PG_SHA256_DIGEST_LENGTH;
	uint8 digest[PG_SHA256_DIGEST_LENGTH];
	pg_cryptohash_ctx *hash = pg_cryptohash_create(type);

	if (pg_cryptohash_init(hash) < 0 ||
		pg_cryptohash_update(hash, (const uint8 *) bytes.data, bytes.length) <
			0 ||
		pg_cryptohash_final(hash, digest, length) < 0)
		elog(ERROR, "could not compute a digest: %s",
			 pg_cryptohash_error(hash));
	pg_cryptohash_free(hash);
	return hex_text(digest, length);
}
