/*-------------------------------------------------------------------------
 *
 * shard_map.c
 *	  This shard's copy of the layout: which shard has each queue and job.
 *
 * sql/errand/53-shard-map.sql has its form.  The rules are the router's, in
 * sql/router/08-routing.sql and 07-moved.sql, and the two must agree.
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "common/sha2.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "compat.h"
#include "errand.h"
#include "store/handler_row.h"
#include "store/shard_map.h"
#include "util/fields.h"

#define NUM_NODES 256
#define COLUMN_MAP 2

typedef struct MovedRange
{
	const Shard *shard;
	int64 first_id;
	int64 last_id;
} MovedRange;

/* A queue is moving from the one to the other. */
typedef struct Passage
{
	const Shard *source;
	const Shard *target;
} Passage;

typedef struct ShardMap
{
	Layout layout;
	const Shard *by_node[NUM_NODES];
	JsonbContainer *placed;
	JsonbContainer *moves;
	List *ranges;	/* of MovedRange */
	List *passages; /* of Passage */

	/* Requests for one queue come in runs, and its hashes are slow. */
	char hashed_queue[QUEUE_NAME_SIZE];
	const Shard *hashed_shard;
} ShardMap;

static ShardMap *cached; /* in a context of its own */
static uint64 changes = 1;
static uint64 cached_at; /* that count, when it was read */
static Oid watched_table;

static void
on_invalidation(Datum unused, Oid table)
{
	changes += table == watched_table || !OidIsValid(table);
}

uint64
layout_changes(void)
{
	return changes;
}

static Oid
table_oid(void)
{
	return get_relname_relid("_shard_map", LookupNamespaceNoError("errand"));
}

void
layout_announce(void)
{
	CacheInvalidateRelcacheByRelid(table_oid());
}

static JsonbValue *
member(JsonbContainer *object, const char *name)
{
	JsonbValue *value =
		getKeyJsonValueFromContainer(object, name, (int) strlen(name), NULL);

	return value != NULL && value->type != jbvNull ? value : NULL;
}

static JsonbValue *
required(JsonbContainer *object, const char *name)
{
	JsonbValue *value = member(object, name);

	if (value == NULL)
		elog(ERROR, "errand._shard_map lacks \"%s\"", name);
	return value;
}

static JsonbContainer *
container_of(const JsonbValue *value)
{
	if (value->type != jbvBinary)
		elog(ERROR, "errand._shard_map is malformed");
	return value->val.binary.data;
}

/* The elements of an array, or the values of an object, as JsonbValues. */
static List *
values_of(JsonbContainer *object, const char *name)
{
	JsonbIterator *iterator =
		JsonbIteratorInit(container_of(required(object, name)));
	JsonbIteratorToken token;
	JsonbValue value;
	List *values = NIL;

	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		if (token == WJB_ELEM || token == WJB_VALUE)
			values = lappend(
				values, memcpy(palloc(sizeof(value)), &value, sizeof(value)));
	}
	return values;
}

/* NULL for no name, and for that of a shard that has been removed. */
static const Shard *
shard_named(const Layout *layout, const JsonbValue *name)
{
	const char *text = name != NULL ? field_text("shard", name) : "";

	for (int i = 0; i < layout->nshards; i++)
	{
		if (strcmp(layout->shards[i].name, text) == 0)
			return &layout->shards[i];
	}
	return NULL;
}

static void
read_shards(ShardMap *map, List *entries)
{
	Layout *layout = &map->layout;

	layout->shards = palloc(list_length(entries) * sizeof(Shard));
	foreach_ptr (const JsonbValue, value, entries)
	{
		JsonbContainer *entry = container_of(value);
		const JsonbValue *url = member(entry, "url");
		Shard *shard = &layout->shards[layout->nshards++];

		*shard = (Shard){.name = field_text("shard", required(entry, "shard")),
						 .url = url != NULL ? field_text("url", url) : NULL,
						 .node = NUM_NODES - 1};
		foreach_ptr (const JsonbValue, number, values_of(entry, "nodes"))
		{
			int node = (int) ((uint32) field_int32("node", number) % NUM_NODES);

			map->by_node[node] = shard;
			shard->node = Min(shard->node, node);
		}
	}
}

static ShardMap *
parse_map(JsonbContainer *root)
{
	ShardMap *map = palloc0(sizeof(ShardMap));
	Layout *layout = &map->layout;
	const JsonbValue *secret = member(root, "secret");

	read_shards(map, values_of(root, "shards"));
	layout->version = field_int64("version", required(root, "version"));
	layout->self = shard_named(layout, member(root, "self"));
	layout->secret = secret != NULL ? field_text("secret", secret) : "";
	map->placed = container_of(required(root, "placed"));
	map->moves = container_of(required(root, "moves"));
	foreach_ptr (const JsonbValue, value, values_of(root, "moved"))
	{
		JsonbContainer *entry = container_of(value);
		MovedRange *range = palloc(sizeof(MovedRange));

		*range =
			(MovedRange){shard_named(layout, member(entry, "shard")),
						 field_int64("first_id", required(entry, "first_id")),
						 field_int64("last_id", required(entry, "last_id"))};
		if (range->shard != NULL)
			map->ranges = lappend(map->ranges, range);
	}
	foreach_ptr (const JsonbValue, value, values_of(root, "moves"))
	{
		JsonbContainer *entry = container_of(value);
		const JsonbValue *held = member(entry, "held");

		layout->has_move = true;
		layout->has_new_move |= held == NULL || !field_bool("held", held);
		foreach_ptr (const JsonbValue, source, values_of(entry, "sources"))
		{
			Passage *passage = palloc(sizeof(Passage));

			*passage = (Passage){shard_named(layout, source),
								 shard_named(layout, member(entry, "shard"))};
			if (passage->target != NULL)
				map->passages = lappend(map->passages, passage);
		}
	}
	return map;
}

/*
 * The copy that is stored now, or NULL.  It will be cached, so the
 * transaction's own snapshot may be too old.
 */
static Jsonb *
fetch_map(void)
{
	Relation table = table_open(watched_table, AccessShareLock);
	Jsonb *map = NULL;
	SysScanDesc scan;
	HeapTuple row;
	bool isnull;

	PushActiveSnapshot(GetLatestSnapshot());
	scan = systable_beginscan(table, InvalidOid, false, GetActiveSnapshot(), 0,
							  NULL);
	if (HeapTupleIsValid(row = systable_getnext(scan)))
		map = DatumGetJsonbPCopy(
			heap_getattr(row, COLUMN_MAP, RelationGetDescr(table), &isnull));
	systable_endscan(scan);
	PopActiveSnapshot();
	table_close(table, AccessShareLock);
	return map;
}

/* The map's context is the caller's child until it is whole. */
static ShardMap *
read_map(void)
{
	Jsonb *stored = fetch_map();
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context;
	ShardMap *map;

	if (stored == NULL || values_of(&stored->root, "shards") == NIL)
		return NULL;
	context =
		AllocSetContextCreate(caller, "errand shard map", ALLOCSET_SMALL_SIZES);
	MemoryContextSwitchTo(context);
	map = parse_map(&DatumGetJsonbPCopy(JsonbPGetDatum(stored))->root);
	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(context, TopMemoryContext);
	return map;
}

const Layout *
layout_get(void)
{
	static bool is_watching;
	uint64 before = changes;
	ShardMap *map;

	if (cached_at == changes)
		return (Layout *) cached;
	if (!is_watching)
		CacheRegisterRelcacheCallback(on_invalidation, 0);
	is_watching = true;
	watched_table = table_oid();
	map = read_map();
	if (cached != NULL)
		MemoryContextSetParent(GetMemoryChunkContext(cached),
							   TopTransactionContext);
	cached = map;
	cached_at = before;
	return (Layout *) cached;
}

const Layout *
layout_get_latest(void)
{
	AcceptInvalidationMessages();
	return layout_get();
}

/* The shard wins whose name, with the queue's, has the lowest hash. */
bool
layout_draw(ShardDraw *draw, const char *shard)
{
	char *key = psprintf("%s*%s", shard, draw->queue);
	Datum bytes =
		CStringGetTextDatum(pg_server_to_any(key, (int) strlen(key), PG_UTF8));
	const char *hash =
		VARDATA(DatumGetPointer(DirectFunctionCall1(sha256_bytea, bytes)));

	if (draw->winner != NULL &&
		memcmp(hash, draw->hash, PG_SHA256_DIGEST_LENGTH) >= 0)
		return false;
	draw->winner = shard;
	draw->hash = hash;
	return true;
}

static const Shard *
shard_by_hash(ShardMap *map, const char *queue)
{
	ShardDraw draw = {.queue = queue};

	if (map->hashed_shard != NULL && strcmp(map->hashed_queue, queue) == 0)
		return map->hashed_shard;
	map->hashed_queue[0] = '\0';
	for (int i = 0; i < map->layout.nshards; i++)
	{
		if (layout_draw(&draw, map->layout.shards[i].name))
			map->hashed_shard = &map->layout.shards[i];
	}
	if (strlen(queue) < sizeof(map->hashed_queue))
		strlcpy(map->hashed_queue, queue, sizeof(map->hashed_queue));
	return map->hashed_shard;
}

const Shard *
layout_shard_of_queue(const Layout *layout, const char *queue, bool *moving)
{
	ShardMap *map = (ShardMap *) layout;
	const Shard *placed = shard_named(layout, member(map->placed, queue));

	*moving = member(map->moves, queue) != NULL;
	return placed != NULL ? placed : shard_by_hash(map, queue);
}

const char *
layout_rightful_shard(const char *queue, const char *origin)
{
	const Layout *layout = layout_get();
	const Shard *home;
	bool moving;
	bool origin_moving;

	/*
	 * A cron's SQL acts on its own database, so each shard may have its queue.
	 */
	if (layout == NULL ||
		strncmp(queue, CRON_QUEUE_PREFIX, strlen(CRON_QUEUE_PREFIX)) == 0)
		return NULL;
	home = layout_shard_of_queue(layout, queue, &moving);
	if (home == layout->self)
		return NULL;
	if (moving && origin != NULL &&
		layout_shard_of_queue(layout, origin, &origin_moving) == home &&
		origin_moving)
		return NULL;
	return home->name;
}

void
layout_require_queue(const char *queue, const char *origin)
{
	const char *home =
		layout_get_latest() ? layout_rightful_shard(queue, origin) : NULL;

	if (home != NULL)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_SHARD),
			errmsg("queue \"%s\" lives on shard \"%s\"", queue, home),
			errhint(
				"Use that shard or the router.  On the router, errand.move_queue() gives a queue another shard."));
}

List *
layout_shards_of_id(const Layout *layout, int64 id, bool *moving)
{
	const ShardMap *map = (const ShardMap *) layout;
	uint64 node = (uint64) id >> NODE_SHIFT;
	List *settled = NIL;
	List *targets = NIL;

	foreach_ptr (const MovedRange, range, map->ranges)
	{
		if (id >= range->first_id && id <= range->last_id)
			settled = list_append_unique_ptr(settled, (void *) range->shard);
	}
	if (node < NUM_NODES && map->by_node[node] != NULL)
		settled = list_append_unique_ptr(settled, (void *) map->by_node[node]);
	foreach_ptr (const Passage, passage, map->passages)
	{
		if (list_member_ptr(settled, passage->source))
			targets = lappend(targets, (void *) passage->target);
	}
	*moving = targets != NIL;
	return list_concat_unique_ptr(settled, targets);
}
