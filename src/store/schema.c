/*
 * schema.c
 *	  The tables and indexes that the library reads and writes directly.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "errand.h"
#include "store/schema.h"
#include "store/settings.h"

#define REQUIRED_COLUMN(constant, name, kind) \
	{#name, KIND_##kind(SQL_TYPE), true},
#define OPTIONAL_COLUMN(constant, name, kind, ...) \
	{#name, KIND_##kind(SQL_TYPE), false},
#define SETTING_COLUMN(constant, name, type, ...) {#name, type##OID, false},

#define NOT_NULL true
#define MAY_BE_NULL false
#define PLAIN_COLUMN(constant, name, type, not_null) \
	{#name, type##OID, not_null},

/* clang-format off */
static const ColumnDefinition job_columns[] = {
	JOB_COLUMNS(REQUIRED_COLUMN, OPTIONAL_COLUMN, OPTIONAL_COLUMN)
};

static const ColumnDefinition queue_columns[] = {
	{"queue", TEXTOID, true},
	QUEUE_SETTINGS(SETTING_COLUMN)
};

#define CHECK_WIDTH(constant, name, columns, ...) \
	StaticAssertDecl((int) NUM_##columns <= MAX_TABLE_COLUMNS, "a Row must hold a row of " name);
TABLES(CHECK_WIDTH, SKIP_COLUMN)
StaticAssertDecl(lengthof(queue_columns) <= MAX_TABLE_COLUMNS, "a Row must hold a queue's settings");

#define PLAIN_TABLE(constant, name, columns, ...) \
	{name, (const ColumnDefinition[]) {columns(PLAIN_COLUMN)}, NUM_##columns, {__VA_ARGS__}},
#define WIDE_TABLE(constant, name, columns, ...) {name, columns, lengthof(columns), {__VA_ARGS__}},

const TableDefinition table_definitions[NUM_TABLES] = {TABLES(PLAIN_TABLE, WIDE_TABLE)};

#define KEY(...) .ncolumns = lengthof(((int[]) {__VA_ARGS__})), .columns = {__VA_ARGS__}
#define INDEX(constant, ...) {__VA_ARGS__},

const IndexDefinition index_definitions[NUM_INDEXES] = {INDEXES(INDEX)};
/* clang-format on */
