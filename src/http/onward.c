/*-------------------------------------------------------------------------
 *
 * onward.c
 *	  A client's request, as it is sent on to another shard.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "compat.h"
#include "http/onward.h"

bool
is_hop_header(const char *name)
{
	static const char *const names[] = {
		"Connection", "Keep-Alive", "Transfer-Encoding",
		"TE",		  "Trailer",	"Upgrade",
		"Expect",	  VIA_HEADER,	SECRET_HEADER,
		"Date",		  "Vary"};

	for (size_t i = 0; i < lengthof(names); i++)
	{
		if (pg_strcasecmp(name, names[i]) == 0)
			return true;
	}
	return pg_strncasecmp(name, "Access-Control-", strlen("Access-Control-")) ==
		   0;
}

/*
 * A signature may cover any header but those of the connection, so the rest go
 * as they came.  That includes Date and Host.  TLS is reported as any proxy
 * would report it, since that is the header that a load balancer guards.
 */
static List *
onward_headers(const Request *request, bool has_own_body)
{
	static Pair https = {"X-Forwarded-Proto", "https"};
	List *headers = NIL;

	foreach_ptr (Pair, header, request_headers(request))
	{
		if (is_hop_header(header->name) &&
			pg_strcasecmp(header->name, "Date") != 0)
			continue;
		if (has_own_body || pg_strcasecmp(header->name, "Content-Length") != 0)
			headers = lappend(headers, header);
	}
	if (request->tls && !request_via(request).present &&
		request_header(request, https.name) == NULL)
		headers = lappend(headers, &https);
	return headers;
}

ParcelItem
onward_request(const Request *request, const char *body)
{
	return (ParcelItem){{request->method, request->path, request->query},
						onward_headers(request, body == NULL),
						body != NULL ? body : request->body.data,
						body != NULL ? strlen(body)
									 : (size_t) request->body.len};
}

void
onward_add_header(ParcelItem *onward, const char *name, const char *value)
{
	Pair *header = palloc(sizeof(Pair));

	*header = (Pair){name, pstrdup(value)};
	onward->headers = lappend(onward->headers, header);
}

void
onward_start(Leg *leg, const char *url, const ParcelItem *onward)
{
	const char *method = onward->head[0];
	const char *path = onward->head[1];
	const char *query = onward->head[2];

	/* Our own library drops the body of a reply to HEAD. */
	if (strcmp(method, "HEAD") == 0)
		method = "GET";
	foreach_ptr (const Pair, header, onward->headers)
		transfer_add_header(&leg->transfer, header->name, header->value);
	leg->transfer.target =
		query[0] != '\0' ? psprintf("%s?%s", path, query) : path;
	leg_start(leg, url, method,
			  onward->length == 0 && strcmp(method, "GET") == 0 ? NULL
																: onward->body,
			  onward->length);
}
