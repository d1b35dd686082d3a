/*-------------------------------------------------------------------------
 *
 * request.c
 *	  Reading a request's parts, and making its reply.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <microhttpd.h>

#include "mb/pg_wchar.h"
#include "utils/builtins.h"

#include "http/server.h"
#include "http/settings.h"

#define MAX_FORM_FIELDS 10000
#define FIRST_REPLY_SIZE 64

/* The bodies, replies and parking spots of all exchanges. */
int64 buffered_bytes;

bool
buffers_full(int64 size)
{
	return buffered_bytes + size > (int64) http_max_buffered * 1024;
}

void
exchange_recharge(Exchange *exchange)
{
	int64 size = exchange->nspots * SPOT_BYTES + exchange->request.body.len +
				 exchange->request.reply.len;

	buffered_bytes += size - exchange->charged;
	exchange->charged = size;
}

int64
reply_room(void)
{
	int64 room = ((int64) http_max_buffered * 1024 - buffered_bytes) / 2;

	return Max(Min(room, MAX_CLAIM_BYTES), 1);
}

const char *
request_header(const Request *request, const char *name)
{
	return MHD_lookup_connection_value(exchange_of(request)->handle,
									   MHD_HEADER_KIND, name);
}

static List *
append_pair(List *pairs, const char *name, const char *value)
{
	Pair *pair = palloc(sizeof(Pair));

	*pair = (Pair){name, value};
	return lappend(pairs, pair);
}

static enum MHD_Result
copy_header(void *state, enum MHD_ValueKind kind, const char *name,
			const char *value)
{
	Pair **next = state;

	*(*next)++ = (Pair){name, value ? value : ""};
	return MHD_YES;
}

List *
request_headers(const Request *request)
{
	struct MHD_Connection *handle = exchange_of(request)->handle;
	int count = MHD_get_connection_values(handle, MHD_HEADER_KIND, NULL, NULL);
	Pair *pairs = palloc(count * sizeof(Pair));
	Pair *next = pairs;
	List *headers = NIL;

	MHD_get_connection_values(handle, MHD_HEADER_KIND, copy_header, &next);
	for (int i = 0; i < count; i++)
		headers = lappend(headers, &pairs[i]);
	return headers;
}

char *
url_decode(const char *text, int length, bool plus_is_space)
{
	char *decoded = palloc(length + 1);
	int size = 0;

	for (int i = 0; i < length; i++)
	{
		if (text[i] != '%')
			decoded[size++] = plus_is_space && text[i] == '+' ? ' ' : text[i];
		else if (i + 2 < length && isxdigit((unsigned char) text[i + 1]) &&
				 isxdigit((unsigned char) text[i + 2]))
		{
			size += (int) hex_decode(&text[i + 1], 2, &decoded[size]);
			i += 2;
		}
		else
			ereport(
				ERROR,
				(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				 errmsg(
					 "\"%%\" in a URL must be followed by two hexadecimal digits"),
				 errhint("Write a percent sign as \"%%25\".")));
	}
	decoded[size] = '\0';
	if (pg_encoding_verifymbstr(PG_UTF8, decoded, size) != size)
		ereport(
			ERROR,
			(errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			 errmsg(
				 "percent-encoded text is not valid UTF-8, or has a zero byte")));
	return decoded;
}

List *
form_decode(const char *text, int length)
{
	const char *end = text + length;
	List *pairs = NIL;

	while (text < end)
	{
		const char *stop = memchr(text, '&', end - text);
		const char *equals;

		stop = stop ? stop : end;
		equals = memchr(text, '=', stop - text);
		if (list_length(pairs) >= MAX_FORM_FIELDS)
			ereport(ERROR,
					(errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					 errmsg("form has more than %d fields", MAX_FORM_FIELDS)));
		if (equals != NULL)
			pairs =
				append_pair(pairs, url_decode(text, equals - text, true),
							url_decode(equals + 1, stop - equals - 1, true));
		else if (stop > text)
			pairs = append_pair(pairs, url_decode(text, stop - text, true), "");
		text = stop + 1;
	}
	return pairs;
}

void
reply_clear(Request *request)
{
	ListCell *cell;

	foreach (cell, request->reply_headers)
	{
		Pair *header = lfirst(cell);

		pfree(unconstify(char *, header->name));
		pfree(unconstify(char *, header->value));
	}
	list_free_deep(request->reply_headers);
	if (request->reply.data != NULL)
		pfree(request->reply.data);
	request->status = 0;
	request->reply_headers = NIL;
	request->reply = (StringInfoData){0};
}

StringInfo
reply_begin(Request *request, int status, const char *content_type)
{
	reply_clear(request);
	request->reply.data =
		MemoryContextAlloc(request->context, FIRST_REPLY_SIZE);
	request->reply.maxlen = FIRST_REPLY_SIZE;
	resetStringInfo(&request->reply);
	request->status = status;
	request->content_type = content_type;
	return &request->reply;
}

void
reply_header(Request *request, const char *name, const char *value)
{
	MemoryContext caller = MemoryContextSwitchTo(request->context);

	request->reply_headers =
		append_pair(request->reply_headers, pstrdup(name), pstrdup(value));
	MemoryContextSwitchTo(caller);
}
