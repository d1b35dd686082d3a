/*
 * catalog.h
 *	  Finding the extension's tables and indexes in this database.
 */
#ifndef ERRAND_CATALOG_H
#define ERRAND_CATALOG_H

#include "store/layout.h"

/* Whether this database has the extension.  Raises 55000 if it mismatches. */
extern bool catalog_installed(void);
extern void catalog_require(void);

/* Call catalog_require() before this. */
extern Oid catalog_table(TableId table);

/*
 * For what must go on between a restart with a new library and the update.
 * Call this or catalog_require() before the other three.
 */
extern bool catalog_has_any_version(void);
extern Oid catalog_sequence(void);
extern Oid catalog_owner(void);
extern List *catalog_dumped_tables(void);

/* Lock the table and call catalog_inspect() before the other three. */
extern TableAdditions catalog_inspect(TableId table, Relation rel);
extern Oid catalog_index(IndexId index);
extern List *catalog_other_indexes(TableId table);
extern TupleDesc catalog_leading_columns(TableId table, Relation rel, int n);

#endif /* ERRAND_CATALOG_H */
