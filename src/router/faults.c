/*
 * faults.c
 *	  Telling a shard that is out of reach from one that refuses.
 *
 * Calls that span shards leave out one that is out of reach, and fail for any
 * other error.  PL/Proxy reports a dead server, a wrong password and a shard's
 * own internal error all as XX000, and libpq has no SQLSTATE for a failed
 * login.  Only the text tells them apart.
 *
 * An outage keeps its code, since programs retry on that.  The start of its
 * message is what errand._is_outage() knows it by.
 */
#include "postgres.h"

#include "router/faults.h"

#define OUTAGE "shard \"%s\" is out of reach: %s"

/* The steps of PL/Proxy's that fail when a connection breaks. */
static const char *const transfers[] = {
	"] PQconsumeInput: ", "] PQflush: ", "] PQsendQuery: ",
	"] PQsendQueryParams: ", NULL};

static const char *const logins[] = {
	"] PQconnectStart: ", "] PQconnectPoll: ", NULL};

/* PL/Proxy's own limits, if the server's options set them. */
static const char *const timeouts[] = {"): query timeout", "): connect timeout",
									   NULL};

/*
 * A login that will fail until something is set right.  libpq puts two spaces
 * after the severity of what a server has said, in any language.
 */
static const char *const refusals[] = {
	":  ",		   "fe_sendauth",	  "authentication",
	"certificate", "not support SSL", "invalid ",
	"missing \"",  "of service",	  NULL};

/* What a server or a pooler says when the same login may work later. */
static const char *const delays[] = {
	"the database system is", "terminating connection", "too many",
	"connection slots",		  "no more connections",	"pgbouncer cannot",
	"login has been failing", "client_login_timeout",	NULL};

/* The text that follows one of the phrases, or NULL if it has none. */
static const char *
after_any(const char *text, const char *const *phrases)
{
	for (; *phrases; phrases++)
	{
		const char *found = strstr(text, *phrases);

		if (found)
			return found + strlen(*phrases);
	}
	return NULL;
}

/* Whether the shard's process has ended, as opposed to its statement. */
static bool
ends_connection(const ErrorData *error)
{
	switch (error->sqlerrcode)
	{
		case ERRCODE_ADMIN_SHUTDOWN:
		case ERRCODE_CRASH_SHUTDOWN:
		case ERRCODE_CANNOT_CONNECT_NOW:
		case ERRCODE_IDLE_SESSION_TIMEOUT:
			return true;
		case ERRCODE_INTERNAL_ERROR:
			/* An error that libpq made itself has no severity. */
			return strstr(error->message, "] REMOTE (null): (null)") != NULL;
		default:
			return ERRCODE_TO_CATEGORY(error->sqlerrcode) ==
				   ERRCODE_CONNECTION_EXCEPTION;
	}
}

bool
fault_explain(ErrorData *error, const char *shard)
{
	static const char own[] = "PL/Proxy function ";
	const char *cause = NULL;

	if (strncmp(error->message, own, strlen(own)) != 0)
	{
		if (ends_connection(error))
			cause = error->message;
	}
	else if (after_any(error->message, timeouts))
		cause = "its foreign server's timeout has passed";
	else if ((cause = after_any(error->message, logins)) == NULL)
		cause = after_any(error->message, transfers);
	else if (after_any(cause, refusals) && !after_any(cause, delays))
	{
		error->sqlerrcode = strstr(cause, "password")
								? ERRCODE_INVALID_PASSWORD
								: ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION;
		error->message = psprintf("could not log in to shard \"%s\": %s", shard,
								  pchomp(cause));
		error->hint = pstrdup("Check the foreign server's connection string, "
							  "and your user mapping for it.");
		return false;
	}

	if (cause)
		error->message = psprintf(OUTAGE, shard, pchomp(cause));
	return cause != NULL;
}

void
fault_timed_out(const char *shard, int timeout)
{
	ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
			errmsg(OUTAGE, shard, psprintf("no answer within %d ms", timeout)),
			errdetail("The call may have taken effect, or may yet."),
			errhint("If the call is merely long, raise errand_router.timeout, "
					"or for a change of layout errand_router.short_timeout."));
}

void
fault_skipped(const char *shard)
{
	ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
			errmsg(OUTAGE, shard, "it did not answer a recent call"),
			errhint("It is tried again after errand_router.skip_time."));
}
