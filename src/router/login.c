/*
 * login.c
 *	  Finding out whether a shard lets the current role log in.
 *
 * PL/Proxy reports a dead server and a wrong password alike, as XX000, and
 * keeps its connection to itself.  So after such an error we make one of our
 * own, and see how far it gets.
 */
#include "postgres.h"

#include "commands/defrem.h"
#include "foreign/foreign.h"
#include "libpq-fe.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "compat.h"
#include "router/login.h"
#include "router/settings.h"
#include "util/clock.h"

#define NO_ANSWER ERRCODE_SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION
#define REFUSED ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION

/* Begins to connect, or returns NULL if the server's options are malformed. */
static PGconn *
start_connection(const char *shard)
{
	ForeignServer *server = GetForeignServerByName(shard, false);
	List *mapping = GetUserMapping(GetUserId(), server->serverid)->options;
	const char **names = palloc0((list_length(mapping) + 3) * sizeof(char *));
	const char **values = palloc0((list_length(mapping) + 3) * sizeof(char *));
	PQconninfoOption *parsed;
	int count = 2;

	/* Later values win, and "dbname" may be a whole connection string. */
	names[0] = "user";
	values[0] = GetUserNameFromId(GetUserId(), false);
	names[1] = "dbname";
	foreach_ptr (DefElem, option, server->options)
		if (strcmp(option->defname, "p0") == 0 ||
			strcmp(option->defname, "partition_0") == 0)
			values[1] = defGetString(option);
	parsed = values[1] ? PQconninfoParse(values[1], NULL) : NULL;
	if (parsed == NULL)
		return NULL;
	PQconninfoFree(parsed);

	/* PL/Proxy ignores the user mapping if the string names a user. */
	if (strstr(values[1], "user=") != NULL)
		mapping = NIL;
	foreach_ptr (DefElem, option, mapping)
	{
		names[count] = option->defname;
		values[count++] = defGetString(option);
	}
	return PQconnectStartParams(names, values, true);
}

/* Goes on until the login has ended, well or badly, or the time is up. */
static void
await_login(PGconn *connection)
{
	MonoTime deadline = monotonic_now() + router_short_timeout * USECS_PER_MSEC;
	PostgresPollingStatusType status = PGRES_POLLING_WRITING;

	while (PQstatus(connection) != CONNECTION_BAD &&
		   status != PGRES_POLLING_OK && monotonic_now() < deadline)
	{
		int ready = status == PGRES_POLLING_READING ? WL_SOCKET_READABLE
													: WL_SOCKET_WRITEABLE;

		if (WaitLatchOrSocket(MyLatch,
							  ready | WL_LATCH_SET | WL_TIMEOUT |
								  WL_EXIT_ON_PM_DEATH,
							  PQsocket(connection), monotonic_timeout(deadline),
							  PG_WAIT_EXTENSION) &
			ready)
			status = PQconnectPoll(connection);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * libpq has no field for the SQLSTATE of a failed login.  With the verbosity
 * that we set, a message that comes from a server is that code alone.
 */
static int
judge_login(PGconn *connection)
{
	const char *message = pchomp(PQerrorMessage(connection));
	const char *code = message + Max((int) strlen(message) - 5, 0);

	if (PQstatus(connection) == CONNECTION_OK)
		return 0;
	if (PQconnectionNeedsPassword(connection) || strcmp(code, "28P01") == 0)
		return ERRCODE_INVALID_PASSWORD;

	/* Not authorized, no such database, or no right to connect to it. */
	if (strcmp(code, "28000") == 0 || strcmp(code, "3D000") == 0 ||
		strcmp(code, "42501") == 0)
		return REFUSED;
	return NO_ANSWER;
}

int
login_try(const char *shard)
{
	PGconn *connection = start_connection(shard);
	volatile int code;

	if (connection == NULL)
		return REFUSED;
	PG_TRY();
	{
		PQsetErrorVerbosity(connection, PQERRORS_SQLSTATE);
		await_login(connection);
		code = judge_login(connection);
	}
	PG_FINALLY();
	{
		PQfinish(connection);
	}
	PG_END_TRY();
	return code;
}
