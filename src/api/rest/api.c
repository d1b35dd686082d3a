/*-------------------------------------------------------------------------
 *
 * api.c
 *	  The front end for errand's own routes, and their bearer tokens.
 *
 * openapi.json describes the routes, and a test compares it with this table.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn.h"

#include "api/rest/embedded.h"
#include "api/rest/json.h"
#include "api/rest/monitor.h"
#include "api/rest/routes.h"
#include "http/health.h"
#include "store/token.h"
#include "util/form.h"
#include "util/secret.h"

#define MAX_ROUTE_ARGS 2
#define CACHED_TOKENS 8

/* A route's flags. */
#define PUBLIC 1 /* needs no token */
#define QUERY 2	 /* its handler reads the query; otherwise one is refused */
#define BODY 4	 /* likewise for the body, which may otherwise only be {} */

typedef struct Route
{
	const char *method;
	const char *pattern;
	RouteHandler *handler;
	int flags;
} Route;

static RouteHandler route_health;
static RouteHandler route_openapi;

/* The busiest come first. */
static const Route routes[] = {
	{"POST", "/v1/queues/*/jobs", route_enqueue, BODY},
	{"POST", "/v1/queues/*/claim", route_claim, BODY},
	{"POST", "/v1/claim", route_claim_any, BODY},
	{"POST", "/v1/receipts/*/complete", route_complete, BODY},
	{"POST", "/v1/receipts/complete", route_complete_many, BODY},
	{"POST", "/v1/receipts/*/extend", route_extend, BODY},
	{"POST", "/v1/receipts/*/fail", route_fail, BODY},
	{"POST", "/v1/receipts/*/release", route_release, BODY},
	{"GET", "/v1/jobs/*", route_get_job, QUERY},
	{"PATCH", "/v1/jobs/*", route_reschedule, BODY},
	{"DELETE", "/v1/jobs/*", route_cancel, 0},
	{"POST", "/v1/jobs/*/retry", route_retry, 0},
	{"GET", "/v1/queues/*/jobs", route_list_jobs, QUERY},
	{"DELETE", "/v1/queues/*/keys/*", route_cancel_by_key, 0},
	{"GET", "/v1/queues", route_list_queues, 0},
	{"GET", "/v1/queues/*", route_get_queue, 0},
	{"PATCH", "/v1/queues/*", route_configure_queue, BODY},
	{"DELETE", "/v1/queues/*", route_drop_queue, QUERY | BODY},
	{"POST", "/v1/queues/*/pause", route_pause_queue, 0},
	{"POST", "/v1/queues/*/resume", route_resume_queue, 0},
	{"POST", "/v1/queues/*/purge", route_purge_queue, BODY},
	{"POST", "/v1/queues/*/retry-dead", route_retry_dead, 0},
	{"GET", "/v1/crons", route_list_crons, 0},
	{"PUT", "/v1/crons/*", route_set_cron, BODY},
	{"DELETE", "/v1/crons/*", route_drop_cron, 0},
	{"POST", "/v1/crons/*/pause", route_pause_cron, 0},
	{"POST", "/v1/crons/*/resume", route_resume_cron, 0},
	{"GET", "/v1/workers", route_list_workers, 0},
	{"GET", "/healthz", route_health, PUBLIC | QUERY},
	{"GET", "/openapi.json", route_openapi, PUBLIC | QUERY},
	{"GET", "/metrics", route_metrics, QUERY},
	{"GET", "/", route_ui_redirect, PUBLIC | QUERY},
	{"GET", "/ui", route_ui_redirect, PUBLIC | QUERY},
	{"GET", "/ui/data/overview", route_ui_overview, 0},
	{"GET", "/ui/data/queues/*/*", route_ui_queue, QUERY},
	{"GET", "/ui/**", route_ui_file, PUBLIC | QUERY},
};

/* A token that is known to be valid for the rest of one batch. */
typedef struct KnownToken
{
	uint64 batch;
	char token[TOKEN_LENGTH];
	char name[MAX_KEY_LENGTH + 1];
	Oid role;
	uint64 credential; /* for Request.credential */
} KnownToken;

static KnownToken known_tokens[CACHED_TOKENS];
static const KnownToken *current_token;

static void
route_health(Request *request, const char *const *args)
{
	health_check();
	appendStringInfoString(reply_object(request, 200), "\"status\": \"ok\"}");
}

static void
route_openapi(Request *request, const char *const *args)
{
	const EmbeddedFile *file = embedded_file("openapi.json");

	appendBinaryStringInfo(reply_begin(request, 200, JSON_TYPE), file->data,
						   file->size);
}

/* Also sets "args" to the decoded text of each "*", unless it is NULL. */
static bool
path_matches(const char *pattern, const char *path, const char **args)
{
	while (*pattern != '\0')
	{
		bool rest = pattern[0] == '*' && pattern[1] == '*';
		int length;

		if (*pattern != '*')
		{
			if (*pattern++ != *path++)
				return false;
			continue;
		}
		length = (int) strcspn(path, rest ? "" : "/");
		if (length == 0 && !rest)
			return false;
		if (args != NULL)
			*args++ = path_decode_text(path, length);
		path += length;
		pattern += rest ? 2 : 1;
	}
	return *path == '\0';
}

static const Route *
find_route(const Request *request)
{
	const char *method =
		strcmp(request->method, "HEAD") == 0 ? "GET" : request->method;

	for (size_t i = 0; i < lengthof(routes); i++)
	{
		if (strcmp(routes[i].method, method) == 0 &&
			path_matches(routes[i].pattern, request->path, NULL))
			return &routes[i];
	}
	return NULL;
}

/* NULL if it is not a token.  "token" has TOKEN_LENGTH bytes. */
static const KnownToken *
look_up(const char *token)
{
	static int next;
	KnownToken *known;
	char *name;
	Oid role;

	for (known = known_tokens; known < known_tokens + CACHED_TOKENS; known++)
	{
		if (known->batch == batch_number() &&
			secret_equal(known->token, token, TOKEN_LENGTH))
			return known;
	}

	role = token_find(pnstrdup(token, TOKEN_LENGTH), &name);
	if (!OidIsValid(role))
		return NULL;
	known = &known_tokens[next];
	next = (next + 1) % CACHED_TOKENS;
	known->batch = batch_number();
	known->role = role;
	known->credential = hash_bytes_extended((const unsigned char *) name,
											(int) strlen(name), 0);
	memcpy(known->token, token, TOKEN_LENGTH);
	strlcpy(known->name, name, sizeof(known->name));
	return known;
}

const char *
api_token_name(void)
{
	return current_token->name;
}

/* Sets current_token from the request's bearer token, or raises. */
static void
api_identify(Request *request)
{
	const char *header = request_header(request, "Authorization");
	size_t length;

	if (header == NULL ||
		pg_strncasecmp(header, "Bearer ", strlen("Bearer ")) != 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("request has no bearer token"),
			errhint(
				"Send \"Authorization: Bearer TOKEN\", with a token from errand.create_token()."));

	catalog_require();
	header += strlen("Bearer");
	header += strspn(header, " \t");
	length = strlen(header);
	while (length > 0 && isspace((unsigned char) header[length - 1]))
		length--;
	current_token = length == TOKEN_LENGTH ? look_up(header) : NULL;
	if (current_token == NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("bearer token is not valid"),
			errdetail("It has been dropped, or is not one of this database."));
	request->credential = current_token->credential;
}

/* Also finds the route, and leaves it or NULL in request->state. */
static Oid
api_authenticate(Request *request)
{
	const Route *route = find_route(request);

	request->state = unconstify(Route *, route);
	if (route != NULL && (route->flags & PUBLIC))
		return InvalidOid;
	api_identify(request);
	return current_token->role;
}

static void
api_render_error(Request *request, const ErrorData *error, int status)
{
	StringInfo out = reply_object(request, status);

	put_raw(out, "error", "{");
	put_text(out, "code",
			 unpack_sql_state(status == 401 ? ERRCODE_INSUFFICIENT_PRIVILEGE
											: error->sqlerrcode));
	if (error->context &&
		strncmp(error->context, "jobs[", strlen("jobs[")) == 0)
		put_text(out, "message",
				 psprintf("%s: %s", error->context, error->message));
	else
		put_text(out, "message", error->message);
	put_text(out, "detail", error->detail);
	put_text(out, "hint", error->hint);
	appendStringInfoString(out, "}}");
	if (status == 401)
		reply_header(request, "WWW-Authenticate", "Bearer realm=\"errand\"");
}

/* 405 if the path has routes for other methods, or else 404. */
static void
refuse_unrouted(Request *request)
{
	StringInfoData allowed;

	initStringInfo(&allowed);
	for (size_t i = 0; i < lengthof(routes); i++)
	{
		if (path_matches(routes[i].pattern, request->path, NULL))
			appendStringInfo(&allowed, "%s%s", allowed.len > 0 ? ", " : "",
							 routes[i].method);
	}
	if (allowed.len == 0)
		ereport(
			ERROR, errcode(ERRCODE_NO_DATA_FOUND),
			errmsg("there is no route \"%s\"", request->path),
			errhint(
				"/openapi.json lists the routes.  Write a \"/\" in a name as \"%%2F\"."));
	reply_refusal(
		request, 405, ERRCODE_FEATURE_NOT_SUPPORTED,
		psprintf("this route takes %s, not %s", allowed.data, request->method),
		NULL);
	reply_header(request, "Allow", allowed.data);
}

static void
api_handle(Request *request)
{
	const Route *route = request->state;
	const char *args[MAX_ROUTE_ARGS] = {0};

	if (route == NULL)
	{
		refuse_unrouted(request);
		return;
	}
	path_matches(route->pattern, request->path, args);
	if (!(route->flags & QUERY))
		query_read(request, NULL, 0, NULL);
	if (!(route->flags & (BODY | PUBLIC)) && request->body.len > 0)
		fields_read(body_object(request, false), NULL, 0, NULL);
	route->handler(request, args);
}

const FrontEnd api_front_end = {.identify = api_identify,
								.authenticate = api_authenticate,
								.handle = api_handle,
								.render_error = api_render_error};
