/*
 * schema.h
 *	  The tables and indexes that the library reads and writes directly.
 *
 * These must agree with the tables in sql/errand.  layout.c checks that.
 */
#ifndef ERRAND_SCHEMA_H
#define ERRAND_SCHEMA_H

#include "errand.h"
#include "store/job_columns.h"

typedef enum TableId
{
	TABLE_ACTIVE,
	TABLE_WAITING,
	TABLE_FINISHED,
	TABLE_PAYLOAD,
	TABLE_KEY,
	TABLE_SLOT,
	TABLE_TURN,
	TABLE_TENANT,
	TABLE_RATE,
	TABLE_EDGE,
	TABLE_OUTCOME,
	TABLE_STEP,
	TABLE_FOLLOWUP,
	TABLE_CRON,
	TABLE_SUBSCRIPTION,
	TABLE_HANDLER,
	TABLE_HANDLER_ERROR,
	TABLE_SQS_QUEUE,
	TABLE_SQS_ATTEMPT,
	TABLE_SQS_MOVE,
	TABLE_QUEUE,
	TABLE_GRANT
} TableId;

#define NUM_TABLES (TABLE_GRANT + 1)

typedef enum IndexId
{
	/*
	 * With dead ranges: a queue, then one or two 8-byte columns.
	 *
	 * A walk of a queue's jobs meets the blocked ones first.  Removing a job
	 * that has a slot would make one of them ready, in a row that the walk's
	 * snapshot does not see.
	 */
	INDEX_BLOCKED,
	INDEX_AWAITING,
	INDEX_LINE,
	INDEX_TENANT_LINES,
	INDEX_LEASES,
	INDEX_DUE,
	INDEX_DONE,
	INDEX_DEAD,
	INDEX_FOLLOWUPS,
	INDEX_KEY_EXPIRY,
	INDEX_RATE_EXPIRY,
	INDEX_CRON_DUE,
	INDEX_SLOT_GROUPS,
	INDEX_TURNS,
	INDEX_PARKED,
	/* Without, unless for each value of the second column. */
	INDEX_ACTIVE_ID,
	INDEX_WAITING_ID,
	INDEX_FINISHED_ID,
	INDEX_ACTIVE_KEYS,
	INDEX_WAITING_KEYS,
	INDEX_PAYLOAD_ID,
	INDEX_KEY,
	INDEX_SLOT_ID,
	INDEX_TENANT_LEASES,
	INDEX_WAITING_TENANTS,
	INDEX_TURN_LINES,
	INDEX_TENANT,
	INDEX_RATE,
	INDEX_EDGE,
	INDEX_EDGE_RANKS,
	INDEX_EDGE_INPUTS,
	INDEX_OUTCOME,
	INDEX_STEP,
	INDEX_STEP_ORDER,
	INDEX_FOLLOWUP_TURN,
	INDEX_CRON,
	INDEX_CRON_QUEUE,
	INDEX_SUBSCRIPTION,
	INDEX_SUBSCRIPTION_QUEUE,
	INDEX_HANDLER,
	INDEX_HANDLER_ERROR,
	INDEX_SQS_QUEUE,
	INDEX_SQS_ATTEMPT,
	INDEX_SQS_MOVE_QUEUE,
	INDEX_QUEUE,
	INDEX_GRANT,
	INDEX_OTHER /* an administrator's, or one being rebuilt */
} IndexId;

#define NUM_HINTED_INDEXES INDEX_ACTIVE_ID
#define NUM_INDEXES INDEX_OTHER
#define MAX_INDEX_COLUMNS 4

#define COLUMN_CONSTANT(constant, ...) constant,

/* Columns of the three job tables. */
enum
{
	JOB_COLUMNS(COLUMN_CONSTANT, COLUMN_CONSTANT, COLUMN_CONSTANT)
	NUM_JOB_COLUMNS
};

/* No other table is wider. */
#define MAX_TABLE_COLUMNS NUM_JOB_COLUMNS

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
	KEY_HELD_UNTIL,
	KEY_TOPIC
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
	CRON_NAME,
	CRON_SPEC,
	CRON_TIMEZONE,
	CRON_QUEUE,
	CRON_PAYLOAD,
	CRON_PRIORITY,
	CRON_MISSED,
	CRON_OVERLAP,
	CRON_MAX_ATTEMPTS,
	CRON_NEXT_RUN_AT,
	CRON_LAST_RUN_AT,
	CRON_LAST_JOB_ID,
	CRON_LAST_ERROR,
	CRON_RETRY_AT,
	CRON_SCOPE,
	CRON_DUE_AT,
	CRON_NAME_HASH,
	CRON_TIMEOUT,
	CRON_TENANT
};

enum
{
	TURN_LINE,
	TURN_PRIORITY,
	TURN_NUMBER,
	TURN_TENANT_HASH,
	TURN_QUEUE,
	TURN_TENANT,
	TURN_STATE
};

StaticAssertDecl((int) TURN_STATE == (int) COL_STATE,
				 "an IndexFilter finds the state in one column of any table");

typedef enum TurnState
{
	TURN_NEW = 'n', /* made for a job that arrived, or a slot that was freed */
	TURN_MOVED = 'm', /* put at the back by a claim */
	TURN_PARKED = 'p' /* out of the order, while its tenant has no room */
} TurnState;

enum
{
	TENANT_QUEUE,
	TENANT_NAME,
	TENANT_MAX_RUNNING,
	TENANT_RATE_LIMIT,
	TENANT_PAUSED,
	NUM_TENANT_COLUMNS
};

#define FIRST_TENANT_SETTING TENANT_MAX_RUNNING

enum
{
	RATE_QUEUE,
	RATE_TENANT,
	RATE_ID,
	RATE_COVERS,
	RATE_UNTIL,
	RATE_CLAIMS,
	RATE_MADE_BY
};

/* What the column "state" holds for a ready job that has a tenant. */
#define STORED_TENANT_READY 't'

/* And for a blocked job that has a wake_at. */
#define STORED_AWAITING 'w'

enum
{
	EDGE_ID,
	EDGE_AFTER_ID,
	EDGE_RANK
};

enum
{
	OUTCOME_ID,
	OUTCOME_STATE,
	OUTCOME_QUEUE,
	OUTCOME_RESULT,
	OUTCOME_LAST_ERROR
};

enum
{
	STEP_ID,
	STEP_IS_SIGNAL,
	STEP_NAME,
	STEP_ORDINAL,
	STEP_AT,
	STEP_VALUE
};

enum
{
	FOLLOWUP_ID,
	FOLLOWUP_TURN,
	FOLLOWUP_FIRST,
	FOLLOWUP_LAST,
	FOLLOWUP_KIND,
	FOLLOWUP_LIST,
	FOLLOWUP_FOR_QUEUE,
	FOLLOWUP_UNIQUE_KEY
};

enum
{
	SUBSCRIPTION_TOPIC,
	SUBSCRIPTION_QUEUE,
	SUBSCRIPTION_FILTER,
	SUBSCRIPTION_ROLE,
	SUBSCRIPTION_PATH,
	SUBSCRIPTION_FLAW
};

enum
{
	HANDLER_QUEUE,
	HANDLER_COMMAND,
	HANDLER_ROLE,
	HANDLER_CONCURRENCY,
	HANDLER_SIGNATURE,
	HANDLER_LAST_ERROR,
	HANDLER_NEEDS_LOGIN,
	HANDLER_NEEDS_ACCESS_OF,
	HANDLER_DOUBTED_WRITER
};

enum
{
	HANDLER_ERROR_QUEUE,
	HANDLER_ERROR_RANK,
	HANDLER_ERROR_TEXT
};

#define SQS_QUEUE_ATTRIBUTES 1
#define SQS_MOVE_QUEUE 1

enum
{
	GRANT_IS_PREFIX,
	GRANT_QUEUE,
	GRANT_ROLE,
	GRANT_ACCESS
};

typedef struct ColumnDefinition
{
	const char *name;
	Oid type;
	bool not_null;
} ColumnDefinition;

#define MAX_OWN_CHECKS 12

typedef struct TableDefinition
{
	const char *name;
	const ColumnDefinition *columns;
	int ncolumns;

	/* The extension's own CHECK constraints, which its writes need not run. */
	const char *checks[MAX_OWN_CHECKS];
} TableDefinition;

/* Which rows one of our own indexes holds. */
typedef enum IndexFilter
{
	FILTER_NONE,
	FILTER_STATE_IS,
	FILTER_STATE_IS_NOT,
	FILTER_NOT_NULL /* in its second column */
} IndexFilter;

typedef struct IndexDefinition
{
	const char *name;
	TableId table;
	int ncolumns;
	int columns[MAX_INDEX_COLUMNS]; /* of the table, from 0 */
	IndexFilter filter;
	char state; /* that the filter compares with */
	bool unique;

	/* Each value of the second column has dead ranges: see scan_begin_group().
	 */
	bool grouped;

	/* For an index of jobs by queue and state, the states that it holds. */
	StateSet states;
} IndexDefinition;

extern const TableDefinition table_definitions[NUM_TABLES];
extern const IndexDefinition index_definitions[NUM_INDEXES];

/* The first index, from this one on, that holds jobs in any of the states. */
static inline IndexId
job_index_from(int index, StateSet states)
{
	while (index < NUM_INDEXES && !(index_definitions[index].states & states))
		index++;
	return index;
}

#define for_each_job_index(index, states) \
	for (IndexId index = job_index_from(0, states); index < NUM_INDEXES; \
		 index = job_index_from(index + 1, states))

#endif /* ERRAND_SCHEMA_H */
