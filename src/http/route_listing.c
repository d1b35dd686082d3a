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
#include "utils/guc.h"

#include "http/json.h"
#include "http/routes.h"
#include "queue/access.h"
#include "queue/check.h"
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
static const int budgets[] = {2000, 20000, 200000};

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
} Listing;

static const char *
direction(const Listing *listing)
{
	return listing->descending ? "DESC" : "ASC";
}

/* Read-only, so all see one snapshot, and a moving job is found once. */
static void
run_query(const char *query, int count, Oid *types, Datum *values,
		  const char *nulls)
{
	if (SPI_execute_with_args(query, count, types, values, nulls, true, 0) < 0)
		elog(ERROR, "could not run \"%s\"", query);
}

static Datum
result_at(uint64 row, int column, bool *null)
{
	return SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column,
						 null);
}

/*
 * Visits so many rows, and keeps the first matches.  If the budget was not
 * enough it returns false, or if "final" records how far it came.
 */
static bool
search(Listing *listing, const Shelf *shelf, bool by_id, int budget, bool final)
{
	Oid types[] = {TEXTOID, TEXTOID, INT8OID};
	Datum values[] = {
		CStringGetTextDatum(listing->queue),
		CStringGetTextDatum(listing->unique_key ? listing->unique_key : ""),
		Int64GetDatum(listing->after)};
	const char *key = listing->unique_key ? " AND unique_key = $2" : "";
	char *beyond = psprintf("id %c $3", listing->descending ? '<' : '>');
	char *shelved = psprintf("queue = $1 AND %s%s", shelf->predicate,
							 shelf->has_key_index ? key : "");
	char *state =
		listing->state ? psprintf(" AND state = '%c'", listing->state) : "";
	char *order = psprintf("ORDER BY id %s", direction(listing));
	char *visit = by_id ? psprintf("%s %s", beyond, order) : shelved;
	bool null;
	bool enough;
	int hits = 0;

	/* Walking by id stops at a full page; the budget's last row is a marker. */
	run_query(
		psprintf(
			"SELECT id, hit, n = %d FROM ("
			" SELECT id, (%s AND %s%s%s) IS TRUE AS hit, row_number() OVER () AS n"
			" FROM (SELECT id, queue, state, unique_key FROM errand.%s WHERE %s LIMIT %d) v) s "
			"WHERE hit OR n = %d %s LIMIT %d",
			budget, shelved, beyond, state, key, shelf->table, visit, budget,
			budget,
			by_id ? ""
				  : psprintf("ORDER BY n = %d DESC, id %s", budget,
							 direction(listing)),
			listing->limit + 1),
		lengthof(types), types, values, NULL);

	enough = true;
	for (uint64 row = 0; row < SPI_processed; row++)
	{
		hits += DatumGetBool(result_at(row, 2, &null));
		enough &= !DatumGetBool(result_at(row, 3, &null));
	}
	enough |= by_id && hits > listing->limit;
	if (!enough && !final)
		return false;

	for (uint64 row = 0; row < SPI_processed; row++)
	{
		if (DatumGetBool(result_at(row, 2, &null)))
			accumArrayResult(listing->ids, result_at(row, 1, &null), false,
							 INT8OID, CurrentMemoryContext);
	}
	if (!enough)
	{
		int64 last = DatumGetInt64(result_at(SPI_processed - 1, 1, &null));

		if (listing->horizon == 0 ||
			(last > listing->horizon) == listing->descending)
			listing->horizon = last;
	}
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
	bool null;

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
		1, &type, &ids, NULL);
	found = SPI_processed;
	shown = put_rows(out, "jobs", Min(found, (uint64) listing->limit),
					 Min(reply_room(), MAX_PAGE_BYTES));
	if (shown < found)
		next = DatumGetInt64(result_at(shown - 1, 1, &null));
	put_id(out, "next", next);
	appendStringInfoChar(out, '}');
}

void
route_list_jobs(Request *request, const char *const *args)
{
	static const char *const unwanted[] = {"enable_seqscan",
										   "enable_bitmapscan", "jit"};
	Listing listing = {.queue = args[0]};
	SpiSession session;

	check_queue_name("queue", listing.queue);
	read_listing(request, &listing);
	access_require(listing.queue, ACCESS_READ);

	/* With these a query's cost would not be bounded by its LIMIT. */
	spi_begin(&session, NULL);
	for (size_t i = 0; i < lengthof(unwanted); i++)
		(void) set_config_option(unwanted[i], "off", PGC_USERSET, PGC_S_SESSION,
								 GUC_ACTION_SAVE, true, 0, false);

	listing.ids = initArrayResult(INT8OID, CurrentMemoryContext, false);
	for (size_t i = 0; i < lengthof(shelves); i++)
	{
		if (listing.state == JOB_NONE ||
			strchr(shelves[i].states, listing.state))
			search_shelf(&listing, &shelves[i]);
	}
	reply_page(request, &listing);
	spi_end(&session);
}
