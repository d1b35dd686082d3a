/*-------------------------------------------------------------------------
 *
 * framing.c
 *	  Checking that a request's head says plainly where the request ends.
 *
 * If a proxy and this server disagree on that, one client's body can run as
 * another's request.  RFC 9112 therefore has a server refuse what is unclear.
 * libmicrohttpd does so from version 1.0, but earlier versions let much pass:
 *
 * - They keep white space before a colon as part of the field's name.
 * - They append a folded line to the name of the field before it.
 * - They cut a line short at a zero byte, and take a line that begins with a
 *   zero byte or a colon for the end of the head.
 *
 * The last two leave no trace in the names and values.  But the library parses
 * the head in place, so we can check that the pieces it hands us follow one
 * another in its buffer with nothing but line ends between them.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <microhttpd.h>

#include "http/framing.h"

/*
 * The library has one buffer for each connection (see CONNECTION_MEMORY).  It
 * must hold the head, a record for each field, cookie and query parameter, and
 * then the reply's head.
 */
#define MAX_HEAD_SIZE 8192
#define MAX_HEAD_WITH_RECORDS 10752
#define FIELD_RECORD_SIZE 64

#define CRLF_LENGTH 2

#define MALFORMED_LINE \
	"Each header is one line of a name, a colon and a value, with no space before the colon."
#define UNCLEAR_LENGTH \
	"Send either one Content-Length or, with HTTP/1.1, \"Transfer-Encoding: chunked\"."

/* A walk over the fields of a head. */
typedef struct Walk
{
	Framing framing;
	const char *parsed_to; /* the end of the last piece */
	const char *head_end;
	size_t record_bytes;
	int length_fields; /* how many say where the body ends */
} Walk;

/* Whether the text can be a method or a field's name: RFC 9110's "token". */
static bool
is_token(const char *text)
{
	for (const char *c = text; *c != '\0'; c++)
	{
		if (!((*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z') ||
			  *c == '-' || strchr("0123456789!#$%&'*+.^_`|~", *c) != NULL))
			return false;
	}
	return text[0] != '\0';
}

/*
 * Whether only that many line ends lie between the last piece and "next".
 *
 * Version 1.0 also trims blanks from the end of a value, which makes the gap
 * longer.  It leaves the line feed in place, whereas the versions that this
 * check is for overwrite every one.
 */
static bool
follows_directly(const Walk *walk, const char *next, int line_ends)
{
	ptrdiff_t gap = next - walk->parsed_to;

	if (gap < line_ends || next > walk->head_end)
		return false;
	return gap <= (ptrdiff_t) line_ends * CRLF_LENGTH ||
		   memchr(walk->parsed_to, '\n', gap) != NULL;
}

static enum MHD_Result
check_field(void *state, enum MHD_ValueKind kind, const char *name,
			const char *value)
{
	Walk *walk = state;
	Framing *framing = &walk->framing;

	walk->record_bytes += FIELD_RECORD_SIZE;
	if (kind != MHD_HEADER_KIND || framing->problem != NULL)
		return MHD_YES;
	if (value == NULL || value <= name || !follows_directly(walk, name, 1) ||
		!is_token(name) || strchr(value, '\r') != NULL)
	{
		framing->problem = MALFORMED_LINE;
		return MHD_YES;
	}
	walk->parsed_to = value + strlen(value);

	if (pg_strcasecmp(name, "Content-Length") == 0)
	{
		framing->length = strtou64(value, NULL, 10);
		if (++walk->length_fields > 1 || value[0] == '\0' ||
			value[strspn(value, "0123456789")] != '\0')
			framing->problem = UNCLEAR_LENGTH;
	}
	else if (pg_strcasecmp(name, "Transfer-Encoding") == 0)
	{
		framing->chunked = true;
		if (++walk->length_fields > 1 || pg_strcasecmp(value, "chunked") != 0)
			framing->problem = UNCLEAR_LENGTH;
	}
	else if (pg_strcasecmp(name, "Cookie") == 0)
		walk->record_bytes += strlen(value); /* the library copies it */
	return MHD_YES;
}

/* It must be a method, a target and a version, with one space between each. */
static bool
request_line_is_clear(const Exchange *exchange, const char *method,
					  const char *version)
{
	const Request *request = &exchange->request;

	return is_token(method) &&
		   version ==
			   method + strlen(method) + 1 + exchange->target_length + 1 &&
		   strchr(request->path, '\r') == NULL &&
		   strchr(request->query, '\r') == NULL;
}

Framing
framing_read(const Exchange *exchange, const char *method, const char *version)
{
	size_t size = MHD_get_connection_info(
					  exchange->handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
					  ->header_size;
	Walk walk = {.parsed_to = version + strlen(version),
				 .head_end = method + size};
	Framing *framing = &walk.framing;

	if (!request_line_is_clear(exchange, method, version))
		framing->problem =
			"The first line is a method, a target and a version, with one space between each.";
	MHD_get_connection_values(exchange->handle,
							  MHD_HEADER_KIND | MHD_COOKIE_KIND |
								  MHD_GET_ARGUMENT_KIND,
							  check_field, &walk);

	if (size > MAX_HEAD_SIZE ||
		size + walk.record_bytes > MAX_HEAD_WITH_RECORDS)
		framing->too_large = true;
	else if (framing->problem != NULL)
		return *framing;
	else if (!follows_directly(&walk, walk.head_end, 2))
		framing->problem = MALFORMED_LINE;
	else if (framing->chunked && strcmp(version, MHD_HTTP_VERSION_1_0) == 0)
		framing->problem = UNCLEAR_LENGTH;
	return *framing;
}

bool
framing_has_trailers(const Exchange *exchange)
{
	return MHD_get_connection_values(exchange->handle, MHD_FOOTER_KIND, NULL,
									 NULL) > 0;
}
