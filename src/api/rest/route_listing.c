/*-------------------------------------------------------------------------
 *
 * route_listing.c
 *	  Listing a queue's jobs in order of id, at a bounded cost.
 *
 * No index is ordered by queue and id, since every job would pay for it.  A
 * queue's jobs of one kind are found either from their own index, if they are
 * few, or by walking the primary key, if they are dense in it.  The planner
 * cannot know which will do, so both are tried, with a growing budget.  If
 * neither is enough the page ends where the walk did, and "next" goes on from
 * there.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "api/rest/json.h"
#include "api/rest/routes.h"
#include "policy/access.h"
#include "util/check.h"
#include "store/spi.h"

#define DEFAULT_PAGE 100
#define MAX_PAGE 1000
#define MAX_PAGE_BYTES ((int64) 16 * 1024 * 1024)

/* The jobs that one index keeps by queue. */
typedef struct Shelf
{
	const char *table;
	const char *predicate;
	const char *states;
	bool has_key_index;
} Shelf;

static const Shelf shelves[] = {
	{"_waiting", "state = 's'", "s", true},
	{"_waiting", "state = 'b'", "b", true},
	{"_active", "state = 'r'", "r", true},
	{"_active", "state = 'n'", "n", true},
	{"_finished", "state <> 'd'", "cx", false},
	{"_finished", "state = 'd'", "d", false},
};

/* Rows to visit in each way. */
static const int budgets[] = {2000, 20000, 100000};

typedef struct Listing
{
	const char *queue;
	const char *unique_key;
	JobState state;
	bool descending;
	int64 after;
	int limit;

	ArrayBuildState *ids; /* the candidates */
	int64 horizon;		  /* the last id that every search reached, or 0 */
	int64 bound;		  /* nothing past this id can be on the page */
} Listing;

static const char *
direction(const Listing *listing)
{
	return listing->descending ? "DESC" : "ASC";
}

/* Read-only, so all see one snapshot, and a moving job is found once. */
static void
run_query(const char *query, int count, Oid *types, Datum *values)
{
	if (SPI_execute_with_args(query, count, types, values, NULL, true, 0) < 0)
		elog(ERROR, "could not run \"%s\"", query);
}

static Datum
result_at(uint64 row, int column)
{
	bool null;

	return SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column,
						 &null);
}

/*
 * Visits so many rows of a shelf's table, and yields (id, hit, last) for the
 * first hits and for the budget's last row.  Each way of visiting has a
 * condition that only one index serves.
 */
static void
visit(const Listing *listing, const Shelf *shelf, bool by_id, int budget)
{
	Oid types[] = {TEXTOID, TEXTOID, INT8OID, INT8OID};
	Datum values[] = {
		CStringGetTextDatum(listing->queue),
		CStringGetTextDatum(listing->unique_key ? listing->unique_key : ""),
		Int64GetDatum(listing->after), Int64GetDatum(listing->bound)};
	const char *beyond =
		listing->descending ? "id < $3 AND id >= $4" : "id > $3 AND id <= $4";
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfo(&query,
					 "SELECT * FROM (SELECT id, (queue = $1 AND %s AND %s",
					 shelf->predicate, beyond);
	if (listing->state != JOB_NONE)
		appendStringInfo(&query, " AND state = '%c'", listing->state);
	if (listing->unique_key != NULL)
		appendStringInfoString(&query, " AND unique_key = $2");
	appendStringInfo(
		&query,
		") IS TRUE AS hit, row_number() OVER () = %d AS last FROM "
		"(SELECT id, queue, state, unique_key FROM errand.%s WHERE ",
		budget, shelf->table);
	if (by_id)
		appendStringInfo(&query, "%s ORDER BY id %s", beyond,
						 direction(listing));
	else if (listing->unique_key != NULL && shelf->has_key_index)
		appendStringInfoString(&query, "queue = $1 AND unique_key = $2");
	else
		appendStringInfo(&query, "queue = $1 AND %s", shelf->predicate);
	appendStringInfo(&query, " LIMIT %d) v) s WHERE hit OR last", budget);
	if (!by_id)
		appendStringInfo(&query, " ORDER BY last DESC, id %s",
						 direction(listing));
	appendStringInfo(&query, " LIMIT %d", listing->limit + 1);
	run_query(query.data, lengthof(types), types, values);
}

/*
 * Adds a shelf's first matches to the candidates.  If the budget is not enough
 * it returns false, or if "final" adds what it found and notes how far it came.
 */
static bool
search(Listing *listing, const Shelf *shelf, bool by_id, int budget, bool final)
{
	bool enough = true;
	int hits = 0;

	visit(listing, shelf, by_id, budget);
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		hits += DatumGetBool(result_at(row, 2));
		enough &= !DatumGetBool(result_at(row, 3));
	}
	enough |= by_id && hits > listing->limit;
	if (!enough && !final)
		return false;

	for (uint64 row = 0; row < SPI_processed; row++)
	{
		if (DatumGetBool(result_at(row, 2)))
			accumArrayResult(listing->ids, result_at(row, 1), false, INT8OID,
							 CurrentMemoryContext);
	}
	if (!enough || hits > listing->limit)
		listing->bound = DatumGetInt64(result_at(SPI_processed - 1, 1));
	if (!enough)
		listing->horizon = listing->bound;
	return true;
}

static void
search_shelf(Listing *listing, const Shelf *shelf)
{
	for (size_t i = 0; i < lengthof(budgets); i++)
	{
		if (search(listing, shelf, false, budgets[i], false) ||
			search(listing, shelf, true, budgets[i],
				   i == lengthof(budgets) - 1))
			return;
	}
}

static void
read_listing(Request *request, Listing *listing)
{
	enum
	{
		STATE,
		UNIQUE_KEY,
		AFTER,
		LIMIT,
		ORDER
	};
	static const char *const names[] = {"state", "unique_key", "after", "limit",
										"order"};
	const char *values[lengthof(names)];
	int64 limit = DEFAULT_PAGE;

	query_read(request, names, lengthof(names), values);
	if (values[STATE] != NULL)
		listing->state = text_to_state("state", values[STATE]);
	listing->unique_key = values[UNIQUE_KEY];

	listing->descending =
		values[ORDER] != NULL && strcmp(values[ORDER], "desc") == 0;
	if (values[ORDER] != NULL && !listing->descending &&
		strcmp(values[ORDER], "asc") != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("order must be \"asc\" or \"desc\", not \"%s\"",
					   excerpt(values[ORDER])));
	listing->after = listing->descending ? PG_INT64_MAX : 0;
	listing->bound = listing->descending ? 0 : PG_INT64_MAX;
	if (values[AFTER] != NULL)
		listing->after = text_to_int64("after", values[AFTER]);

	if (values[LIMIT] != NULL)
		limit = text_to_int64("limit", values[LIMIT]);
	if (limit < 1 || limit > MAX_PAGE)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("limit must be 1 to %d, not %lld", MAX_PAGE,
					   (long long) limit));
	listing->limit = (int) limit;
}

static void
reply_page(Request *request, Listing *listing)
{
	Oid type = INT8ARRAYOID;
	Datum ids = makeArrayResult(listing->ids, CurrentMemoryContext);
	StringInfo out = reply_object(request, 200);
	int64 next = listing->horizon;
	uint64 found;
	uint64 shown;

	run_query(
		psprintf(
			"SELECT * FROM errand._jobs WHERE id = ANY (ARRAY("
			" SELECT id FROM unnest($1) id WHERE %s ORDER BY id %s LIMIT %d)) "
			"ORDER BY id %s",
			next == 0
				? "true"
				: psprintf("id %s %lld",
						   listing->descending ? ">=" : "<=", (long long) next),
			direction(listing), listing->limit + 1, direction(listing)),
		1, &type, &ids);
	found = SPI_processed;
	shown = put_rows(out, "jobs", Min(found, (uint64) listing->limit),
					 Min(reply_room(), MAX_PAGE_BYTES));
	if (shown < found)
		next = DatumGetInt64(result_at(shown - 1, 1));
	put_id(out, "next", next);
	appendStringInfoChar(out, '}');
}

void
route_list_jobs(Request *request, const char *const *args)
{
	Listing listing = {.queue = args[0]};
	SpiSession session;

	check_queue_name("queue", listing.queue);
	read_listing(request, &listing);
	access_require(listing.queue, ACCESS_READ);

	spi_begin(&session, NULL);
	listing.ids = initArrayResult(INT8OID, CurrentMemoryContext, false);
	for (size_t i = 0; i < lengthof(shelves); i++)
	{
		/* Those likely to fill the page first, as they bound the others. */
		const Shelf *shelf =
			&shelves[listing.descending ? i : lengthof(shelves) - 1 - i];

		if (listing.state == JOB_NONE || strchr(shelf->states, listing.state))
			search_shelf(&listing, shelf);
	}
	reply_page(request, &listing);
	spi_end(&session);
}
