/*
 * keyed_table.h
 *	  Finding one row of a small table by its key, without SQL.
 */
#ifndef ERRAND_KEYED_TABLE_H
#define ERRAND_KEYED_TABLE_H

#include "utils/snapshot.h"

#define MAX_KEYED_COLUMNS 5

/* A table of the extension whose first column, a text or bytea, is unique. */
typedef struct KeyedTable
{
	const char *name;
	const char *index; /* on the first column */
	int ncolumns;	   /* the leading columns that are read; none may be null */
	Oid types[MAX_KEYED_COLUMNS];
} KeyedTable;

/* InvalidOid if the table is missing.  Raises 55000 if the extension is. */
extern Oid keyed_table_oid(const KeyedTable *table);

/*
 * Sets values[] to detoasted copies of the columns of the row with that key,
 * or returns false.  The snapshot must be active or registered.  Raises 55000
 * if the table is not as described.  It checks no access, and keeps no lock.
 */
extern bool keyed_table_find(const KeyedTable *table, Datum key,
							 Snapshot snapshot, Datum *values);

#endif /* ERRAND_KEYED_TABLE_H */
