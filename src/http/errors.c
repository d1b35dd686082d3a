/*-------------------------------------------------------------------------
 *
 * errors.c
 *	  Turning an error into a reply.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "http/server.h"

#define MAX_ERROR_TEXT 2000

static int
status_of(int sqlstate)
{
	switch (sqlstate)
	{
		case ERRCODE_INSUFFICIENT_PRIVILEGE:
			return 403;
		case ERRCODE_NO_DATA_FOUND:
			return 404;
		case ERRCODE_UNIQUE_VIOLATION:
		case ERRCODE_OBJECT_IN_USE:
		case ERRCODE_RECEIPT_ENDED:
			return 409;
		default:
			break;
	}
	switch (ERRCODE_TO_CATEGORY(sqlstate))
	{
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_CONNECTION_EXCEPTION:
			return 400;
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
			return 401;
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
			return 413;
		case ERRCODE_INVALID_TRANSACTION_STATE:
		case ERRCODE_TRANSACTION_ROLLBACK:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_OPERATOR_INTERVENTION:
			return 503;
		default:
			return 500;
	}
}

/* A message may quote any amount of a request, and cut a character in two. */
static char *
presentable(const char *text)
{
	char *copy;
	int length;

	if (text == NULL)
		return NULL;
	length = (int) strnlen(text, MAX_ERROR_TEXT);
	copy = psprintf("%.*s%s", length, text, text[length] != '\0' ? "..." : "");
	length = (int) strlen(copy);
	for (int i = 0; i < length; i++)
	{
		i += pg_encoding_verifymbstr(PG_UTF8, copy + i, length - i);
		if (i < length)
			copy[i] = '?';
	}
	return copy;
}

static void
render(Exchange *exchange, const ErrorData *error, int status)
{
	ErrorData shown = *error;

	shown.message = presentable(error->message ? error->message : "");
	shown.detail = presentable(error->detail);
	shown.hint = presentable(error->hint);
	reply_clear(&exchange->request);
	front_end_for(exchange)->render_error(&exchange->request, &shown, status);
	if (exchange->request.status == 503)
		reply_header(&exchange->request, "Retry-After", "1");
	exchange_recharge(exchange);
}

void
exchange_fail(Exchange *exchange, const ErrorData *error)
{
	render(exchange, error, status_of(error->sqlerrcode));

	/* The others are the client's business, and could flood the log. */
	if (exchange->request.status == 500)
		ereport(LOG, (errcode(error->sqlerrcode),
					  errmsg("errand could not serve an HTTP request: %s",
							 presentable(error->message))));
}

void
exchange_refuse(Exchange *exchange, int status, int sqlstate,
				const char *message, const char *hint)
{
	ErrorData error = {.elevel = ERROR,
					   .sqlerrcode = sqlstate,
					   .message = unconstify(char *, message),
					   .hint = unconstify(char *, hint)};

	render(exchange, &error, status);
}
