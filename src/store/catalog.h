/*
 * catalog.h
 *	  The extension's tables and indexes, as the library knows them.
 */
#ifndef ERRAND_CATALOG_H
#define ERRAND_CATALOG_H

#include "utils/relcache.h"

typedef enum TableId
{
	TABLE_ACTIVE,
	TABLE_WAITING,
	TABLE_FINISHED,
	TABLE_PAYLOAD,
	TABLE_KEY,
	TABLE_SLOT,
	TABLE_QUEUE,
	TABLE_GRANT
} TableId;

#define NUM_TABLES (TABLE_GRANT + 1)

typedef enum IndexId
{
	/* With spent ranges: a queue, then one or two 8-byte columns. */
	INDEX_LINE,
	INDEX_LEASES,
	INDEX_DUE,
	INDEX_BLOCKED,
	INDEX_DONE,
	INDEX_DEAD,
	INDEX_KEY_EXPIRY,
	INDEX_SLOT_GROUPS,
	/* Without. */
	INDEX_ACTIVE_ID,
	INDEX_WAITING_ID,
	INDEX_FINISHED_ID,
	INDEX_ACTIVE_KEYS,
	INDEX_WAITING_KEYS,
	INDEX_PAYLOAD_ID,
	INDEX_KEY,
	INDEX_SLOT_ID,
	INDEX_QUEUE,
	INDEX_GRANT,
	INDEX_OTHER /* an administrator's, or one being rebuilt */
} IndexId;

#define NUM_HINTED_INDEXES INDEX_ACTIVE_ID
#define NUM_INDEXES INDEX_OTHER
#define MAX_INDEX_COLUMNS 4
#define MAX_TABLE_COLUMNS 27

/* Which rows one of our own indexes holds. */
typedef enum IndexFilter
{
	FILTER_NONE,
	FILTER_STATE_IS,
	FILTER_STATE_IS_NOT,
	FILTER_NOT_NULL /* in its last column */
} IndexFilter;

typedef struct IndexDefinition
{
	const char *name;
	TableId table;
	int ncolumns;
	int columns[MAX_INDEX_COLUMNS]; /* of the table, from 0 */
	IndexFilter filter;
	char state;
} IndexDefinition;

extern const IndexDefinition index_definitions[NUM_INDEXES];

/* Columns of the three job tables. */
enum
{
	COL_ID,
	COL_PRIORITY,
	COL_TURN,
	COL_RUN_AT,
	COL_QUEUE,
	COL_PAYLOAD,
	COL_STATE,
	COL_ATTEMPT,
	COL_LEASE_UNTIL,
	COL_TOKEN,
	COL_STARTED_AT,
	COL_WORKER,
	COL_FINISHED_AT,
	COL_ENQUEUED_AT,
	COL_FIRST_DUE_AT,
	COL_LEASE,
	COL_MAX_ATTEMPTS,
	COL_UNIQUE_KEY,
	COL_GROUP_KEY,
	COL_GROUP_HASH,
	COL_METADATA,
	COL_PROGRESS,
	COL_ERRORS,
	COL_RESULT,
	COL_SOURCE_QUEUE,
	COL_EARLIER_ATTEMPTS,
	COL_FIRST_STARTED_AT
};

enum
{
	PAYLOAD_ID,
	PAYLOAD_VALUE
};

enum
{
	KEY_QUEUE,
	KEY_NAME,
	KEY_ID,
	KEY_HELD_UNTIL
};

enum
{
	SLOT_ID,
	SLOT_TURN,
	SLOT_QUEUE,
	SLOT_GROUP_KEY,
	SLOT_GROUP_HASH,
	SLOT_FOLLOWER
};

enum
{
	GRANT_IS_PREFIX,
	GRANT_QUEUE,
	GRANT_ROLE,
	GRANT_ACCESS
};

/* Whether this database has the extension.  Raises 55000 if it mismatches. */
extern bool catalog_installed(void);
extern void catalog_require(void);

/* These follow catalog_require(). */
extern Oid catalog_table(TableId table);
extern Oid catalog_sequence(void);
extern Oid catalog_owner(void);
extern bool catalog_writable(void);
extern bool catalog_subscribed(void);

/* These follow catalog_inspect() of the locked table. */
extern void catalog_inspect(TableId table, Relation rel);
extern Oid catalog_index(IndexId index);
extern List *catalog_other_indexes(TableId table);
extern TupleDesc catalog_leading_columns(TableId table, Relation rel, int n);

#endif /* ERRAND_CATALOG_H */
