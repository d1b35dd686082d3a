/*
 * tables.h
 *	  The endpoint's own tables.  Nothing here checks access.
 */
#ifndef ERRAND_SQS_TABLES_H
#define ERRAND_SQS_TABLES_H

#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#define MAX_ACCESS_KEY_ID 128
#define MAX_SECRET 128

/* These two use no SQL, and read the newest committed row. */
extern bool table_find_key(const char *access_key_id, char **secret, Oid *role);
extern Jsonb *table_find_attributes(const char *queue); /* or NULL */

/*
 * Runs SQL as the extension's owner.  Every argument is a text or NULL, and so
 * is every value in the rows, each of which is a "char **".  writer is as for
 * store_open().
 */
#define table_query(writer, sql, ...) \
	table_query_array(writer, sql, (const char *[]){__VA_ARGS__}, \
					  lengthof(((const char *[]){__VA_ARGS__})))

extern List *table_query_array(const char *writer, const char *sql,
							   const char **args, int nargs);

/* The first row, or NULL. */
static inline char **
first_row(List *rows)
{
	return rows == NIL ? NULL : linitial(rows);
}

/* Times cross into SQL as text too: microseconds from PostgreSQL's epoch. */
#define SQL_USECS(time) \
	"(extract(epoch FROM " time \
	" - timestamptz '2000-01-01 00:00Z') * 1000000)::bigint"

#define int_text(value) psprintf(INT64_FORMAT, (int64) (value))
#define int_of(text) ((int64) strtoll(text, NULL, 10))

#endif /* ERRAND_SQS_TABLES_H */
